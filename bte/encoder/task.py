"""What an encoder reads, and what it chooses between."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from bte.games.base import Game
from bte.games.compact import Compact
from bte_schemas.record import UNLABELLED, ActionLayout


@dataclass(frozen=True)
class Task:
    pairs: tuple[tuple[str, str], ...]
    """Each class as (teammate, partner). Labels that form no pairs have the partner ""."""
    compact: Compact
    longest: int
    actions: ActionLayout
    game: Game | None = None
    """None for episodes that were recorded elsewhere."""
    sizes: tuple[int, ...] = ()
    """Each class's training episodes, where those differ."""

    @classmethod
    def of_game(cls, game: Game, pairs: tuple[tuple[str, str], ...]) -> "Task":
        actions = ActionLayout(seats=game.seats, choices=tuple(range(game.actions)))
        if game.continuous:
            actions = ActionLayout(seats=game.seats, values=game.actions)
        return cls(pairs, game.compact, game.time_limit, actions, game)

    def without_labels(self) -> "Task":
        return Task(((UNLABELLED, ""),), self.compact, self.longest, self.actions, self.game)

    @cached_property
    def teammates(self) -> list[str]:
        return sorted({teammate for teammate, _ in self.pairs})

    @cached_property
    def partners(self) -> list[str]:
        return sorted({partner for _, partner in self.pairs})

    @property
    def paired(self) -> bool:
        return self.partners != [""]

    @property
    def own_pairs(self) -> int:
        return sum(teammate == partner for teammate, partner in self.pairs)

    @cached_property
    def shares(self) -> Float[np.ndarray, "classes"]:
        """The prior. A class with no training episodes can hardly be named."""
        sizes = np.maximum(self.sizes or np.ones(len(self.pairs)), 1e-9)
        return np.asarray(sizes / sizes.sum())

    @cached_property
    def classes(self) -> dict[tuple[str, str], int]:
        return {pair: place for place, pair in enumerate(self.pairs)}

    @cached_property
    def places(self) -> Int[np.ndarray, "2 classes"]:
        """Each class's place in `teammates` and in `partners`."""
        return np.array(
            [(self.teammates.index(t), self.partners.index(p)) for t, p in self.pairs]
        ).T

    @cached_property
    def owned(self) -> Bool[np.ndarray, "teammates partners"]:
        """Marks each teammate's own partner."""
        return np.array(self.teammates)[:, None] == np.array(self.partners)
