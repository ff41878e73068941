"""Labelled observation sequences, kept unpadded until a batch is cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int, Num


class Batch(NamedTuple):
    obs: Num[np.ndarray | Array, "batch time obs"]
    lengths: Int[np.ndarray | Array, "batch"]
    labels: Int[np.ndarray | Array, "batch"]
    weights: Float[np.ndarray | Array, "batch"]
    """0 for a row that only fills the batch."""


@dataclass(frozen=True)
class Sequences:
    frames: Num[np.ndarray, "steps obs"]
    lengths: Int[np.ndarray, "episodes"]
    labels: Int[np.ndarray, "episodes"]

    def __len__(self) -> int:
        return len(self.lengths)

    @classmethod
    def join(cls, parts: Sequence["Sequences"]) -> "Sequences":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.frames for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )

    @cached_property
    def _starts(self) -> Int[np.ndarray, "episodes"]:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    def batch(self, rows: Int[np.ndarray, "n"], size: int, steps: int) -> Batch:
        """The first `steps` frames of these episodes, padded to `size` rows."""
        weights = (np.arange(size) < len(rows)).astype(np.float32)
        rows = np.resize(rows, size)
        lengths = np.minimum(self.lengths[rows], steps).astype(np.int32)
        at = self._starts[rows, None] + np.minimum(np.arange(steps), lengths[:, None] - 1)
        return Batch(np.take(self.frames, at, axis=0), lengths, self.labels[rows], weights)

    def take(self, rows: Int[np.ndarray, "n"]) -> "Sequences":
        rows = np.sort(rows)
        lengths = self.lengths[rows]
        shifts = self._starts[rows] - (np.cumsum(lengths) - lengths)
        steps = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return Sequences(np.take(self.frames, steps, axis=0), lengths, self.labels[rows])

    def holding_out(
        self, share: float, rng: np.random.Generator
    ) -> tuple["Sequences", "Sequences"]:
        """The rest, and a random share. Of two or more episodes, at least one is held out."""
        held = max(round(share * len(self)), 1) if len(self) > 1 else 0
        order = rng.permutation(len(self))
        return self.take(order[held:]), self.take(order[:held])

    def scaling(self) -> Float[np.ndarray, "3 obs"]:
        """The mean, the spread and the size of a step's change, from a sample of the steps."""
        at = np.unique(np.linspace(0, len(self.frames) - 1, 20_000).astype(int))
        sample = self.frames[at].astype(float)
        last = np.isin(at + 1, np.cumsum(self.lengths))
        change = self.frames[at + ~last] - sample
        # A rare event would otherwise be scaled into a huge input.
        floors = [np.ptp(sample, axis=0) / 10, abs(change).max(0) / 10]
        sizes = np.maximum([sample.std(0), change.std(0)], floors)
        return np.vstack([sample.mean(0), np.where(sizes > 0, sizes, 1)]).astype(np.float32)
