"""A game's own words for what the teammate sees and does, in which explanations are written."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Num


@dataclass(frozen=True)
class Watched:
    """The teammate's episodes, with their steps laid end to end."""

    obs: Num[np.ndarray, "steps obs"]
    lengths: Int[np.ndarray, "episodes"]
    taken: Float[np.ndarray, "steps choices"]
    """1 for the action that it took, or else its numbers. NaN where it did not act."""

    @cached_property
    def starts(self) -> Int[np.ndarray, "episodes"]:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def episode(self) -> Int[np.ndarray, "steps"]:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def t(self) -> Int[np.ndarray, "steps"]:
        return np.arange(len(self.obs)) - self.starts[self.episode]

    def totals(self, by_step: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_step, self.starts, dtype=float)

    def means(self, by_step: np.ndarray) -> np.ndarray:
        """Each episode's, of what is not NaN."""
        known = self.totals(~np.isnan(by_step))
        return np.asarray(self.totals(np.nan_to_num(by_step)) / np.where(known, known, np.nan))


class Situation(NamedTuple):
    name: str
    holds: str
    fails: str
    """Both complete "When"."""
    flags: Bool[np.ndarray, "steps"]


class Trait(NamedTuple):
    """A number for each episode. It reads as: the teammate, `phrase`, the number, and `unit`."""

    name: str
    phrase: str
    values: Float[np.ndarray, "episodes"]
    unit: str = ""
    form: Literal["share", "amount"] = "amount"
    family: str = ""
    """Shared by alternatives, such as which food it goes for first."""


@dataclass(frozen=True)
class Vocabulary:
    actions: Sequence[str]
    """Each completes "The teammate"."""
    situations: Callable[[Watched], Iterable[Situation]] = lambda watched: ()
    traits: Callable[[Watched], Iterable[Trait]] = lambda watched: ()
    moves: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """For each action that is a step, how far it goes down and to the right."""
    amounts: Sequence[str] = ()
    """The names of the numbers in a continuous action."""

    @classmethod
    def of_amounts(cls, names: Sequence[str]) -> "Vocabulary":
        return cls([f"sets {name} to a mean of" for name in names], amounts=names)
