"""A study's selected episodes, a shard at a time, as every exporter reads them."""

from collections.abc import Iterator

import pyarrow as pa

from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.progress import bar
from bte_storage import Shard


def shard_rows(inputs: Inputs) -> Iterator[tuple[Shard, pa.Table]]:
    """By teammate, then partner, split and index."""
    with bar("export", inputs.record.total, "episodes") as advance:
        for shard in sorted(inputs.shards()):
            rows = inputs.read(shard, None).combine_chunks()
            yield shard, rows
            advance(len(rows))
