"""Played episodes, as both engines give them."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int, Num, UInt32


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, with their steps laid end to end."""

    start_keys: UInt32[np.ndarray, "episodes 2"]
    lengths: Int[np.ndarray, "episodes"]
    terminated: Bool[np.ndarray, "episodes"]
    obs: Num[np.ndarray, "steps obs"]
    actions: Num[np.ndarray, "steps seats *values"]
    rewards: Float[np.ndarray, "steps"]
    final_obs: Num[np.ndarray, "episodes obs"] | None = None
    others: Num[np.ndarray, "steps seats-1 obs"] | None = None
    """What the other seats saw. A compiled loop can replay, and keeps neither this nor `legal`."""
    legal: Bool[np.ndarray, "steps seats actions"] | None = None

    @property
    def offsets(self) -> Int[np.ndarray, "episodes+1"]:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @property
    def returns(self) -> Float[np.ndarray, "episodes"]:
        sums = np.add.reduceat(self.rewards, self.offsets[:-1], dtype=np.float64)
        return sums.astype(np.float32)

    def between(self, first: int, stop: int) -> "Episodes":
        rows, steps = slice(first, stop), slice(*self.offsets[[first, stop]])
        spans = dict.fromkeys(vars(self), steps)
        spans |= dict.fromkeys(["start_keys", "lengths", "terminated", "final_obs"], rows)
        return replace(self, **{n: v[spans[n]] for n, v in vars(self).items() if v is not None})

    def episode_at(self, step: int) -> int:
        return int(np.searchsorted(self.offsets, step, "right")) - 1


def episode_order(
    episode: Int[np.ndarray, "steps"], t: Int[np.ndarray, "steps"], count: int
) -> tuple[Int[np.ndarray, "kept"], Int[np.ndarray, "count"]]:
    """The order that lays the first `count` episodes end to end, and their lengths."""
    real = np.flatnonzero(episode < count)
    episode = episode[real]
    lengths = np.bincount(episode, minlength=count)
    order = np.empty_like(real)
    order[(np.cumsum(lengths) - lengths)[episode] + t[real]] = real
    return order, lengths


def acted(actions: Num[np.ndarray, "steps seats *values"]) -> Bool[np.ndarray, "steps seats"]:
    return ~np.isnan(actions[..., 0]) if actions.dtype.kind == "f" else actions >= 0
