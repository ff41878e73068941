"""Reading the episodes that the present settings select, for the encoder."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from bte.encoder.sequences import Sequences
from bte.seeding import stream
from bte_pipelines.episode_tables import sequences
from bte_pipelines.job import Job
from bte_schemas.config import Split
from bte_storage import Shard


def read_shards(
    job: Job, shards: Iterable[Shard], per_pair: int, max_steps: int, columns: Sequence[str] = ()
) -> Iterator[tuple[pa.Table, Sequences]]:
    """Each shard's episodes with an index below `per_pair`, as `columns` and as sequences."""
    labels = {pair: label for label, pair in enumerate(job.task.pairs)}
    for shard in shards:
        if shard.first < per_pair:
            rows = job.study.read_shard(shard, [*columns, "obs"]).slice(0, per_pair - shard.first)
            label = labels[shard.teammate, shard.partner]
            yield (
                rows.select(columns),
                sequences(rows, job.record.obs, job.task.compact, label, max_steps),
            )


def read_split(job: Job, split: Split) -> Sequences:
    """In order of pair and index, so that the way episodes are sharded cannot affect training."""
    return Sequences.join(list(_parts(job, split)))


def read_for_training(job: Job) -> tuple[Sequences, Sequences]:
    """Train and validation. Without a `val` split, that is a seeded tenth of each train shard."""
    if job.record.count("val"):
        return read_split(job, "train"), read_split(job, "val")
    rng = np.random.default_rng(stream(job.config.seed, "holdout"))
    train, val = zip(*(part.holding_out(0.1, rng) for part in _parts(job, "train")), strict=True)
    return Sequences.join(train), Sequences.join(val)


def _parts(job: Job, split: Split) -> Iterator[Sequences]:
    per_pair, recipe = job.config.episodes.of(split), job.recipe
    per_pair = recipe.per_pair(per_pair) if split == "train" else per_pair
    shards = [shard for shard in job.study.selected_shards(job.record) if shard.split == split]
    return (part for _, part in read_shards(job, shards, per_pair, recipe.max_steps))
