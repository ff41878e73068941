"""The second pass of an import: from the spool to each shard's table."""

from collections.abc import Generator, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from bte_pipelines.engine.writer import Batch
from bte_pipelines.progress import bar
from bte_pipelines.sources.importers import actions
from bte_pipelines.sources.importers.columns import giving_way
from bte_pipelines.sources.importers.gathering import Gathered
from bte_pipelines.sources.importers.part import PART_BYTES, in_batches
from bte_pipelines.sources.importers.spool import Spool
from bte_pipelines.tables.episodes import frames_column, identity_columns
from bte_schemas.tables import ACTION_NAMES, EPISODES, FINAL_OBS
from bte_storage import Shard

_WIDE = ("actions", "rewards", "episode_return")
"""These keep the width that their numbers need."""


def shard_tables(rows: pl.DataFrame, found: Gathered, spool: Spool) -> Generator[Batch]:
    layout, schema = found.obs.layout, spool.schema
    width = len(layout.names)
    # Actions and rewards count too, where an observation is narrow.
    step_bytes = width * np.dtype(layout.dtype).itemsize + 16
    shards = (
        (each, int(each[1]["length"].cast(pl.Int64).sum()) * step_bytes)
        for each in _shards(rows, step_bytes)
    )
    with bar("import", len(rows), "episodes") as advance:
        # Small shards are read together, as each reading opens every file of the spool.
        for batch in in_batches(shards):
            wanted = pl.concat(part for _, part in batch)
            frames, finals, large = spool.take(
                wanted["_row"].to_numpy(), schema, layout.dtype, width
            )
            given = wanted.drop("_row", "teammate", "partner", "split")
            given = given.hstack(_as_stored(large, found, given.columns)).to_arrow()
            offsets = np.append(0, np.cumsum(wanted["length"].to_numpy(), dtype=np.int64))
            last = [None if row is None else row.astype(layout.dtype).tobytes() for row in finals]
            done = 0
            for shard, part in batch:
                own = slice(done, done := done + len(part))
                edges = offsets[own.start : done + 1]
                obs = frames_column(frames[edges[0] : edges[-1]], edges - edges[0])
                yield shard, _table(shard, given[own], obs, last[own])
                advance(len(part))


def _shards(rows: pl.DataFrame, step_bytes: int) -> Iterator[tuple[Shard, pl.DataFrame]]:
    for _, series in rows.group_by("teammate", "partner", "split", maintain_order=True):
        teammate, partner, split = series.select("teammate", "partner", "split").row(0)
        before = (
            np.cumsum(series["length"].to_numpy(), dtype=np.int64) - series["length"].to_numpy()
        )
        firsts = np.flatnonzero(np.diff(before * step_bytes // PART_BYTES, prepend=-1)).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(series)], strict=True):
            yield Shard(teammate, partner, split, first, stop), series[first:stop]


def _as_stored(large: pl.DataFrame, found: Gathered, taken: list[str]) -> list[pl.Series]:
    columns = [survey.stored(large[survey.name]) for survey in found.actions]
    for names in filter(None, (survey.names for survey in found.actions)):
        columns.append(pl.Series(ACTION_NAMES, [names]).new_from_index(0, len(large)))
    ours = {*EPISODES.names, FINAL_OBS.name, *taken, *(column.name for column in columns)}
    for column in (column for column in large if column.name not in actions.COLUMNS):
        if column.name == "rewards":
            columns.append(column.cast(pl.List(pl.Float32)) if found.single_rewards else column)
        else:
            clashes = column.name in ours
            columns.append(
                column.alias(giving_way(column.name, [*ours, *large.columns]))
                if clashes
                else column
            )
    return columns


def _table(shard: Shard, given: pa.Table, obs: pa.Array, finals: list[bytes | None]) -> pa.Table:
    columns = {
        **{known.name: pa.nulls(len(given), known.type) for known in EPISODES},
        **identity_columns(shard),
        "obs": obs,
        FINAL_OBS.name: pa.array(finals, FINAL_OBS.type),
        **dict(zip(given.column_names, given.columns, strict=True)),
    }
    ours = {known.name: known for known in [*EPISODES, FINAL_OBS]}
    theirs = {c.name: c for c in given.schema if c.name in _WIDE or c.name not in ours}
    return pa.table(columns, pa.schema((ours | theirs).values()))
