"""Some recorded episodes, few enough to hold. Every importer gives a stream of these."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
from jaxtyping import Int, Num

from bte_pipelines.sources.importers.origin import Origin
from bte_schemas.errors import InputError

T = TypeVar("T")

MAX_WIDTH = 100_000
PART_BYTES = 32 << 20
ORDER = "_order"
"""A column by which episodes are put back in the source's order, if they come in another."""


@dataclass(frozen=True)
class Part:
    origin: Origin
    frames: Num[np.ndarray, "steps width"]
    lengths: Int[np.ndarray, "episodes"]
    columns: pl.DataFrame
    """A row for each episode, or no columns. `actions` and `rewards` are lists by step."""
    final: Num[np.ndarray, "episodes width"] | None = None
    """What was seen after the last step. A row of NaN is an episode that lacks it."""
    names: Sequence[str] | None = None

    @classmethod
    def of(
        cls,
        origin: Origin,
        episodes: Sequence[np.ndarray],
        columns: pl.DataFrame,
        names: Sequence[str] | None = None,
    ) -> "Part":
        """From each episode as an array of (steps, width)."""
        width = episodes[0].shape[-1]
        for number, obs in enumerate(episodes):
            if not obs.size:
                raise InputError(f"{origin.episode(number)} is empty. Remove it.")
            if obs.ndim != 2 or obs.dtype.kind not in "biuf" or obs.shape[1] > MAX_WIDTH:
                raise InputError(
                    f"{origin.episode(number)} must be numbers of shape (steps, width), with a "
                    f"width of at most {MAX_WIDTH:,}. It is {obs.dtype} of shape {obs.shape}."
                )
            require_width(origin, number, obs.shape[1], width)
        if any(obs.dtype.kind == "f" for obs in episodes):
            for number, obs in enumerate(episodes):
                if obs.dtype.kind != "f" and obs.itemsize == 8 and abs(obs).max() > 2**53:
                    raise mixed_types(origin, number)
        return cls(
            origin,
            np.concatenate(episodes),
            np.array(list(map(len, episodes))),
            columns,
            None,
            names,
        )

    @property
    def offsets(self) -> Int[np.ndarray, "episodes+1"]:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def episode_at(self, step: int) -> int:
        return int(np.searchsorted(self.offsets, step, "right")) - 1

    def with_last_as_final(self) -> "Part":
        last = self.offsets[1:] - 1
        self.origin.refuse_any(pl.Series(self.lengths < 2), "has no step")
        frames = np.delete(self.frames, last, axis=0)
        return replace(self, frames=frames, lengths=self.lengths - 1, final=self.frames[last])


def require_width(origin: Origin, number: int, width: int, before: int) -> None:
    if width != before:
        raise InputError(
            f"{origin.episode(number)} has observations of width {width}, and those before it "
            f"have {before}. Import each width as its own study."
        )


def mixed_types(origin: Origin, number: int) -> InputError:
    return InputError(
        f"{origin.episode(number)} has fractions where others have whole numbers too large for a "
        "float, or the reverse. Save all in one type."
    )


def by_episode(steps: pl.Series | np.ndarray, lengths: np.ndarray) -> pl.Series:
    """Values that are laid end to end, as a list for each episode. An array's axes nest."""
    if isinstance(steps, np.ndarray):
        values = pa.array(np.ascontiguousarray(steps).ravel())
        for size in steps.shape[:0:-1]:
            values = pa.LargeListArray.from_arrays(np.arange(0, len(values) + 1, size), values)
    else:
        values = steps.rechunk().to_arrow()
    edges = np.concatenate([[0], np.cumsum(lengths)])
    return pl.Series(pa.LargeListArray.from_arrays(edges, values))


def in_batches(items: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Runs of items, each of which comes with its size in bytes, that make up about one part."""
    batch: list[T] = []
    held = 0
    for item, size in items:
        batch.append(item)
        # Python's objects for an episode take as much as a short one's numbers.
        if (held := held + size + 2048) >= PART_BYTES:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch
