"""Labelled episodes, kept unpadded until a batch is cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int, Num

MISSING = -1
"""In place of a discrete action that a seat did not take. A continuous one is NaN."""


@dataclass(frozen=True)
class Sequences:
    frames: Num[np.ndarray, "steps obs"]
    actions: Num[np.ndarray, "steps actions"]
    """Each seat's place among the choices, or the seats' numbers side by side."""
    times: Int[np.ndarray, "steps"]
    """Each step's number in its episode. They have gaps once episodes are thinned."""
    lengths: Int[np.ndarray, "episodes"]
    labels: Int[np.ndarray, "episodes"]

    def __len__(self) -> int:
        return len(self.lengths)

    @classmethod
    def of(
        cls,
        frames: np.ndarray,
        lengths: np.ndarray,
        labels: np.ndarray | int = 0,
        actions: np.ndarray | None = None,
    ) -> "Sequences":
        times = places_within(lengths).astype(np.min_scalar_type(-int(lengths.max(initial=0)) - 1))
        actions = np.empty((len(frames), 0), np.int8) if actions is None else actions
        return cls(frames, actions, times, lengths, np.full(len(lengths), labels, np.int32))

    @classmethod
    def join(cls, parts: Sequence["Sequences"]) -> "Sequences":
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))

    @property
    def arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    @cached_property
    def starts(self) -> Int[np.ndarray, "episodes"]:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    def take(self, rows: Int[np.ndarray, "n"]) -> "Sequences":
        rows = np.sort(rows)
        lengths = self.lengths[rows]
        steps = np.repeat(self.starts[rows], lengths) + places_within(lengths)
        return self._at(steps, lengths, self.labels[rows])

    def between(self, first: int, stop: int) -> "Sequences":
        """These episodes, not copied."""
        steps = slice(self.starts[first], self.starts[stop - 1] + self.lengths[stop - 1])
        frames, actions, times = (array[steps] for array in self.arrays[:3])
        return Sequences(frames, actions, times, self.lengths[first:stop], self.labels[first:stop])

    def sample(self, most: int) -> "Sequences":
        return self.take(np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int))

    def widened(self, frames: Num[np.ndarray, "steps more"]) -> "Sequences":
        return replace(self, frames=np.hstack([self.frames, frames.astype(self.frames.dtype)]))

    def opening(self, steps: int) -> "Sequences":
        if self.lengths.max(initial=0) <= steps:
            return self
        return self._at(
            np.flatnonzero(self.times < steps), self.lengths.clip(0, steps), self.labels
        )

    def thinned(self, chunk: int, most: int, first_index: int) -> "Sequences":
        """Each episode's first two chunks of steps, and up to `most` others spread over the rest.

        Which those are turns with the episode's index, so that together they cover every time.
        """
        counts = -(-self.lengths // chunk)
        episode, place = np.repeat(np.arange(len(self)), counts), places_within(counts)
        stride = np.maximum(-(-(counts - 2) // most), 1)[episode]
        kept = (place < 2) | ((place + episode + first_index) % stride == 0)
        if kept.all():
            return self
        episode, first = episode[kept], place[kept] * chunk
        sizes = np.minimum(self.lengths[episode] - first, chunk)
        steps = np.repeat(self.starts[episode] + first, sizes) + places_within(sizes)
        return self._at(steps, np.bincount(episode, sizes).astype(np.int32), self.labels)

    def _at(self, steps: np.ndarray, lengths: np.ndarray, labels: np.ndarray) -> "Sequences":
        frames, actions, times = (np.take(array, steps, axis=0) for array in self.arrays[:3])
        return Sequences(frames, actions, times, lengths, labels)


def places_within(sizes: Int[np.ndarray, "groups"]) -> Int[np.ndarray, "members"]:
    """0, 1, 2 and so on, starting again with each group."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
