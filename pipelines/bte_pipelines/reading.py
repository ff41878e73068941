"""Reading the episodes that the present settings select, for the encoder."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from bte.encoder.sequences import Sequences
from bte_pipelines.episode_tables import sequences
from bte_pipelines.job import Job
from bte_schemas.config import Split
from bte_storage import Shard


def read_shards(
    job: Job, shards: Iterable[Shard], per_pair: int, max_steps: int, columns: Sequence[str] = ()
) -> Iterator[tuple[pa.Table, Sequences]]:
    """Each shard's episodes with an index below `per_pair`, as `columns` and as sequences."""
    labels = {pair: label for label, pair in enumerate(job.pairs)}
    for shard in shards:
        if shard.first < per_pair:
            rows = job.study.read_shard(shard, [*columns, "obs"]).slice(0, per_pair - shard.first)
            label = labels[shard.teammate, shard.partner]
            yield rows.select(columns), sequences(rows, job.record.obs, label, max_steps)


def read_split(job: Job, split: Split, per_pair: int, max_steps: int) -> Sequences:
    """In order of pair and index, so that the way episodes are sharded cannot affect training."""
    shards = [shard for shard in job.study.selected_shards(job.record) if shard.split == split]
    return Sequences.join([part for _, part in read_shards(job, shards, per_pair, max_steps)])
