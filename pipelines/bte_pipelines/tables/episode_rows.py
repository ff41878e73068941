"""Reading some chosen episodes, and only the shards that hold them."""

from collections.abc import Iterable

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from bte_pipelines.engine.inputs import Inputs
from bte_storage import Shard
from bte_storage.folder import in_threads


def rows_of(inputs: Inputs, episodes: pl.DataFrame, columns: Iterable[str]) -> pa.Table:
    """In the order of `episodes`, which has their `episode_id`, `episode_index` and `split`."""
    whose = ["condition"] if "condition" in episodes.columns else ["teammate", "partner"]
    series = episodes.group_by(pl.col(whose).fill_null(""), "split").agg("episode_index")
    wanted = {(*[*names, ""][:2], split): found for *names, split, found in series.rows()}
    ids, read = (
        episodes["episode_id"].to_arrow().cast(pa.string()),
        sorted({"episode_id", *columns}),
    )

    def part(shard: Shard) -> pa.Table:
        rows = inputs.read(shard, read)
        return rows.take([at - shard.first for at in wanted[shard.series] if at in shard.indices])

    holding = [
        s for s in inputs.shards() if any(at in s.indices for at in wanted.get(s.series, ()))
    ]
    table = pa.concat_tables(in_threads(part, holding))
    # Not `take`, which copies everything once more to join the parts.
    places = pc.index_in(ids, table["episode_id"]).to_pylist()
    return pa.concat_tables(table.slice(at, 1) for at in places).combine_chunks()
