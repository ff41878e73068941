"""A study's selected episodes, a shard at a time, as every exporter reads them."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.progress import bar
from bte_schemas.config import SPLITS
from bte_storage import Shard


def shard_rows(inputs: Inputs, columns: Sequence[str] | None) -> Iterator[tuple[Shard, pa.Table]]:
    """By teammate, then partner, split and index."""
    with bar("export", sum(map(inputs.record.count, SPLITS)), "episodes") as advance:
        for shard in sorted(inputs.shards()):
            rows = inputs.read(shard, columns).combine_chunks()
            yield shard, rows
            advance(len(rows))
