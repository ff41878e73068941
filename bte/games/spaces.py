"""What each seat of a game sees and can do, and how both become rows of numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from bte_schemas.errors import InputError

Observation = Any
"""An array, or dicts and tuples of arrays."""


class Part(NamedTuple):
    """One array of an observation."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class ObsSpace:
    parts: tuple[Part, ...]
    tree: Any = field(default_factory=lambda: jax.tree.structure(0))

    @classmethod
    def flat(cls, width: int, dtype: str) -> "ObsSpace":
        return cls((Part("obs", (width,), dtype),))

    @classmethod
    def of(cls, example: Observation) -> "ObsSpace":
        found, tree = jax.tree.flatten_with_path(example, is_leaf=_is_list)
        parts = []
        for path, leaf in found:
            name = jax.tree_util.keystr(path, simple=True, separator="_")
            array = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
            if array.dtype.kind not in "biuf":
                raise InputError(f"observations must be numbers, and {name or 'one'} is not")
            name = name if name[:1].isalpha() else f"obs_{name}".rstrip("_")
            parts.append(Part(name, tuple(array.shape), array.dtype.name))
        return cls(tuple(parts), tree)

    @cached_property
    def spans(self) -> list[slice]:
        edges = accumulate((math.prod(part.shape) for part in self.parts), initial=0)
        return [slice(*edge) for edge in pairwise(edges)]

    @cached_property
    def width(self) -> int:
        return self.spans[-1].stop if self.spans else 0

    @property
    def names(self) -> list[str]:
        return [f"{p.name}_{at}" for p in self.parts for at in range(math.prod(p.shape))]

    def arrays(self, obs: Observation) -> list[Any]:
        return [obs] if self.is_array else self.tree.flatten_up_to(obs)

    @cached_property
    def is_array(self) -> bool:
        return jax.tree_util.treedef_is_leaf(self.tree)

    def restore(self, rows: Any) -> Observation:
        """The observation as its game gave it, in 32 bits, so that arithmetic cannot wrap round."""
        return self.tree.unflatten(
            rows[..., span].reshape((*rows.shape[:-1], *part.shape)).astype(widened(part.dtype))
            for part, span in zip(self.parts, self.spans, strict=True)
        )


def widened(dtype: str) -> type:
    return np.float32 if np.issubdtype(dtype, np.floating) else np.int32


def _is_list(value: object) -> bool:
    return isinstance(value, list)


def without_mask(obs: Observation) -> tuple[Observation, Any]:
    """An observation, and the `action_mask` that it came with, if any."""
    if not isinstance(obs, Mapping):
        return obs, None
    rest = {key: value for key, value in obs.items() if key != "action_mask"}
    return rest["observation"] if list(rest) == ["observation"] else rest, obs.get("action_mask")


@dataclass(frozen=True)
class ActionSpace:
    size: int
    """How many choices there are, or how many numbers a continuous action has."""
    shape: tuple[int, ...] = ()
    """Of a continuous action."""
    bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """None if it is discrete."""
    first: int = 0
    """What the game calls the first choice."""
    factors: tuple[int, ...] = ()
    """Of several choices that are made at once, which count as one choice among all their mixes."""

    @classmethod
    def of(cls, space: Any) -> "ActionSpace":
        """From a space of Gymnasium's or JaxMARL's."""
        kinds = {kind.__name__ for kind in type(space).__mro__}
        if "Discrete" in kinds:
            return cls(int(space.n), first=int(getattr(space, "start", 0)))
        if "MultiBinary" in kinds and len(space.shape) == 1:
            return cls.joint([2] * space.shape[0])
        if "MultiDiscrete" in kinds and not np.any(getattr(space, "start", 0)):
            return cls.joint(space.nvec if hasattr(space, "nvec") else space.num_categories)
        if "Box" in kinds and np.issubdtype(space.dtype, np.floating):
            return cls.box(space.low, space.high, space.shape)
        raise InputError(
            f"actions must be Discrete, MultiDiscrete or a Box of floats, and not {space!s:.80}"
        )

    @classmethod
    def joint(cls, factors: Any) -> "ActionSpace":
        counts = tuple(np.ravel(factors).tolist())
        return cls(math.prod(counts), factors=counts)

    @classmethod
    def box(cls, low: Any, high: Any, shape: tuple[int, ...]) -> "ActionSpace":
        low, high = (tuple(np.broadcast_to(end, shape).ravel().tolist()) for end in (low, high))
        return cls(len(low), tuple(shape), (low, high))

    @property
    def continuous(self) -> bool:
        return self.bounds is not None

    def for_game(self, action: Any, xp: Any = np) -> Any:
        """An action as the game takes it. Beside a continuous seat, a choice is a row's first."""
        if self.bounds:
            return action[: self.size].reshape(self.shape)
        choice = action[0].astype(xp.int32) if getattr(action, "ndim", 0) else action
        if self.factors:
            return xp.stack(xp.unravel_index(choice, self.factors))
        return choice + self.first if self.first else choice


@dataclass(frozen=True)
class Seat:
    obs: ObsSpace
    action: ActionSpace
    name: str = field(default="", compare=False)
    place: int = field(default=0, compare=False)
    """Its number in the game's own order. In `bte`'s, the teammate comes first."""


def teammate_first(names: list[str], seat: int | str) -> list[int]:
    """The places of a game's seats, with the one that the `seat` key names moved to the front."""
    place = names.index(seat) if isinstance(seat, str) and seat in names else seat
    if not isinstance(place, int) or place >= len(names):
        known = ", ".join(n if n == str(at) else f"{at} ({n})" for at, n in enumerate(names))
        raise InputError(f"seat is {seat!r}, but the game's seats are {known}")
    return [place, *(other for other in range(len(names)) if other != place)]
