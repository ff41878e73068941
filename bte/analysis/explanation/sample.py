"""The episodes of some sides, and what can be asked of their steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from bte.games.vocabulary import Situation, Vocabulary, Watched

STEP = "step"
MOST_COLUMNS = 2000

Kind = Literal["choices", "values", "changes"]


@dataclass(frozen=True)
class Sample:
    watched: Watched
    columns: Sequence[str]
    """The names of the observed numbers."""
    places: Int[np.ndarray, "n"]
    """Those of them that vary, without repeats."""
    vocabulary: Vocabulary
    kind: Kind
    """What `watched.taken` holds. Without actions, it is how the observations changed."""
    side: Int[np.ndarray, "episodes"]
    unit: Int[np.ndarray, "episodes"]
    """Episodes of one unit are not independent."""
    held_out: Bool[np.ndarray, "episodes"]
    outcomes: Mapping[str, Float[np.ndarray, "episodes"]]
    partner: Int[np.ndarray, "episodes"] | None = None

    @cached_property
    def situations(self) -> list[Situation]:
        gaps = np.isnan(self.observed)
        lacking = {self.columns[self.places[at]]: gaps[:, at] for at in np.flatnonzero(gaps.any(0))}
        return [
            *self.vocabulary.situations(self.watched),
            *(Situation(n, f"{n} is missing", f"{n} is known", gap) for n, gap in lacking.items()),
        ]

    @cached_property
    def observed(self) -> Float[np.ndarray, "steps n"]:
        return np.take(self.watched.obs, self.places, axis=1)

    @cached_property
    def feature_names(self) -> list[str]:
        named = (self.columns[place] for place in self.places)
        return [*(situation.name for situation in self.situations), STEP, *named]

    def features(self, steps: Int[np.ndarray, "kept"]) -> Float[np.ndarray, "kept features"]:
        """Of equally good ones the first is taken, so the game's own words come first."""
        flags = (situation.flags[steps] for situation in self.situations)
        kind = np.result_type(self.observed, np.float32)
        return np.column_stack([*flags, self.watched.t[steps].astype(kind), self.observed[steps]])


def varying_places(obs: np.ndarray, candidates: Int[np.ndarray, "n"]) -> Int[np.ndarray, "kept"]:
    """Of very many, those that change most often."""
    some = np.take(obs, candidates, axis=1)
    changes = ((some[1:] != some[:-1]) & (some[1:] == some[1:])).sum(0)
    most = np.sort(np.argsort(-changes, kind="stable")[:MOST_COLUMNS])
    return candidates[most[changes[most] > 0]]
