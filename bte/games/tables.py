"""Episodes side by side that Python steps one turn at a time, whatever their game is written in."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, Num, UInt32

from bte_schemas.errors import UserCodeError

Rows = Int[np.ndarray, "rows"]


class Views(NamedTuple):
    obs: Num[np.ndarray, "tables seats obs"]
    legal: Bool[np.ndarray, "tables seats actions"]
    acting: Bool[np.ndarray, "tables seats"]


class Stepped(NamedTuple):
    reward: Float[np.ndarray, "rows"]
    terminated: Bool[np.ndarray, "rows"]
    """The task is done."""
    expired: Bool[np.ndarray, "rows"]
    """The game's own clock has run out."""


class Tables(Protocol):
    def queue(
        self, keys: UInt32[np.ndarray, "episodes 2"]
    ) -> tuple[UInt32[np.ndarray, "episodes 2"], UInt32[np.ndarray, "episodes seats"]]:
        """Take the episodes to come, and give each one's action key and bits for hidden draws."""

    def start(self, rows: Rows, episodes: Rows) -> None: ...

    def look(self) -> Views:
        """Every table's, which hold until the next `start` or `step`."""

    def step(self, rows: Rows, actions: Num[np.ndarray, "tables seats *values"]) -> Stepped: ...


class PlayError(UserCodeError):
    """A fault of the user's, found where the names of the policy and the episode are not known."""

    def __init__(self, fault: str, episode: int = 0, seat: int | None = None) -> None:
        super().__init__(fault)
        self.fault, self.episode, self.seat = fault, episode, seat
        self.candidate = 0
        """Which of the policies that were being scored."""

    def of_candidate(self, names: Sequence[str]) -> UserCodeError:
        return UserCodeError(
            f"Asked what it would have done, {names[self.candidate]} {self.fault}."
        )

    def named(self, who: str, episode: str) -> UserCodeError:
        return UserCodeError(f"In episode {episode}, {who} {self.fault}. Mend it, and run again.")
