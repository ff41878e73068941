"""What an encoder reads, and what it chooses between."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from bte.games import Game
from bte.games.compact import Compact


@dataclass(frozen=True)
class Task:
    pairs: tuple[tuple[str, str], ...]
    """Each class as (teammate, partner). Labels that form no pairs have the partner ""."""
    compact: Compact
    longest: int
    game: Game | None
    """None for episodes that were recorded elsewhere."""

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
    def places(self) -> Int[np.ndarray, "2 classes"]:
        """Each class's place in `teammates` and in `partners`."""
        return np.array(
            [(self.teammates.index(t), self.partners.index(p)) for t, p in self.pairs]
        ).T

    @cached_property
    def owned(self) -> Bool[np.ndarray, "teammates partners"]:
        """Marks each teammate's own partner."""
        return np.array(self.teammates)[:, None] == np.array(self.partners)
