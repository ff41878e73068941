"""An import's episodes on a scratch disk, while their classes and splits are not yet known."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from bte_pipelines.sources.importers.part import Part

_OBS, _FINAL = "\x1fobs", "\x1ffinal"


class Spool:
    """A file for each part, with its observations and its columns that are not single values."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._ends = folder, [0]
        self._schemas: list[pl.DataFrame] = []

    def add(self, part: Part) -> None:
        width, count = part.frames.shape[1], len(part.lengths)
        arrays = {_OBS: pa.LargeListArray.from_arrays(part.offsets * width, part.frames.ravel())}
        if part.final is not None:
            arrays[_FINAL] = pa.LargeListArray.from_arrays(
                np.arange(count + 1) * width, part.final.ravel()
            )
        kept = part.columns.to_arrow()
        table = pa.table(arrays | dict(zip(kept.column_names, kept.columns, strict=True)))
        with pa.ipc.new_file(str(self._file(len(self._schemas))), table.schema) as file:
            file.write_table(table)
        self._schemas.append(part.columns.clear())
        self._ends.append(self._ends[-1] + count)

    @property
    def schema(self) -> pl.Schema:
        """That holds every part's columns."""
        return pl.concat(self._schemas, how="diagonal_relaxed").schema

    def take(
        self, episodes: Int[np.ndarray, "n"], schema: pl.Schema, dtype: str, width: int
    ) -> tuple[np.ndarray, list[np.ndarray | None], pl.DataFrame]:
        """Their frames end to end, each one's final frame, and their columns."""
        files = np.searchsorted(self._ends, episodes, "right") - 1
        by_file = np.argsort(files, kind="stable")
        pieces: list[np.ndarray] = []
        finals: list[np.ndarray | None] = []
        columns = []
        for number in np.unique(files):
            # Mapped anew each time, or all that was ever read would count as the process's memory.
            with pa.memory_map(str(self._file(number))) as file:
                table = pa.ipc.open_file(file).read_all()
                table = table.take(episodes[files == number] - self._ends[number])
            obs = table[_OBS].chunk(0)
            frames, edges = _numbers(obs, width), (obs.offsets.to_numpy() // width).tolist()
            pieces += [frames[first:stop] for first, stop in pairwise(edges)]
            given = (
                _numbers(table[_FINAL].chunk(0), width) if _FINAL in table.column_names else None
            )
            lacking = [True] * len(table) if given is None else np.isnan(given).all(1).tolist()
            finals += [
                None if given is None or lacks else given[at] for at, lacks in enumerate(lacking)
            ]
            if schema:
                rest = pl.DataFrame(table.select([n for n in schema if n in table.column_names]))
                own = pl.DataFrame({"\x1f": range(len(table))} | rest.to_dict())
                columns.append(
                    pl.concat([schema.to_frame(), own], how="diagonal_relaxed").drop("\x1f")
                )
        places = np.argsort(by_file).tolist()
        frames = np.concatenate([pieces[at] for at in places], dtype=dtype, casting="unsafe")
        rows = pl.concat(columns)[places] if columns else pl.DataFrame()
        return frames, [finals[at] for at in places], rows

    def _file(self, number: int) -> Path:
        return self._folder / f"{number}.arrow"


def _numbers(column: pa.Array, width: int) -> np.ndarray:
    return np.asarray(pc.list_flatten(column).to_numpy(zero_copy_only=False)).reshape(-1, width)
