"""How far a newcomer is from each teammate of a roster, from both sides' episodes."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from jaxtyping import Bool

from bte.analysis import likeness
from bte.analysis.likelihood import score
from bte.games.base import Game
from bte.policies.policy import Policy
from bte.rollout.replay import Logged


class Placement:
    """The newcomer is the last of the `teammates`, and has no partner of its own."""

    def __init__(self, game: Game, teammates: Sequence[Policy], partners: int) -> None:
        self._game, self._teammates, n = game, teammates, len(teammates)
        self._sums, self._counts = np.zeros((2, n, partners, n)), np.zeros((n, partners), int)

    def add(self, teammate: int, partner: int, episodes: Logged) -> None:
        who, cuts = np.full(len(episodes.lengths), teammate), [self._game.time_limit]
        (seat,), gaps = score(self._game, [self._teammates], episodes, who, cuts)
        self._sums[:, teammate, partner] += gaps.sum(0), likeness.certainty(seat[:, -1], who).sum(0)
        self._counts[teammate, partner] += len(who)

    def borrowed(self) -> int:
        """The teammate that it acts most like in its own episodes, whose partner it takes."""
        return int(self._sums[0, -1, :, :-1].sum(0).argmin())

    def neighbours(self, owned: Bool[np.ndarray, "n partners"]) -> pl.DataFrame:
        owned = np.vstack([owned, owned[self.borrowed()]])
        found = likeness.exact_likeness(self._sums, self._counts, owned)
        distance, separability = (square[-1, :-1] for square in found)
        return pl.DataFrame({"distance": distance, "separability": separability}).with_columns(
            alike=likeness.unlikeness(distance, separability) <= 1,
            near_copy=distance <= likeness.ALIKE_DISTANCE,
        )
