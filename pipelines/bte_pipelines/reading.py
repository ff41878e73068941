"""Reading the episodes that the present settings select, for the encoder."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from bte.encoder.corpus import Corpus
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


def read_selected(job: Job, shard: Shard, columns: Sequence[str]) -> pa.Table:
    """A shard can hold more episodes than the settings ask for."""
    asked = job.config.episodes.of(shard.split)
    return job.study.read_shard(shard, columns).slice(0, asked - shard.first)


def in_parts(shards: Iterable[Shard], most: int) -> Iterator[list[Shard]]:
    """Runs of shards with up to `most` episodes, which bounds what a task holds."""
    part: list[Shard] = []
    size = 0
    for shard in shards:
        if part and size + len(shard.indices) > most:
            yield part
            part, size = [], 0
        part.append(shard)
        size += len(shard.indices)
    if part:
        yield part


def read_split(job: Job, split: Split, spool: Path) -> Corpus:
    """In order of pair and index, so that the way episodes are sharded cannot affect training."""
    return _spooled(job, _parts(job, split), split, spool / split)


def read_for_training(job: Job, spool: Path) -> tuple[Corpus, Corpus]:
    """Train and validation. Without a `val` split, that is a seeded tenth of each train shard."""
    if job.record.count("val"):
        return read_split(job, "train", spool), read_split(job, "val", spool)

    def side(which: int) -> Corpus:
        rng = np.random.default_rng(stream(job.config.seed, "holdout"))
        parts = (part.holding_out(0.1, rng)[which] for part in _parts(job, "train"))
        return _spooled(job, parts, "train", spool / str(which))

    return side(0), side(1)


def _spooled(job: Job, parts: Iterable[Sequences], split: Split, folder: Path) -> Corpus:
    frame = len(job.task.compact.places) * np.dtype(job.record.obs.dtype).itemsize
    episodes = sum(min(count, _per_pair(job, split)) for count in job.record.counts(split))
    folder.mkdir()
    return Corpus.spooled(parts, episodes * job.recipe.max_steps * frame, folder)


def _per_pair(job: Job, split: Split) -> int:
    asked = job.config.episodes.of(split)
    return job.recipe.per_pair(asked) if split == "train" else asked


def _parts(job: Job, split: Split) -> Iterator[Sequences]:
    shards = [shard for shard in job.study.selected_shards(job.record) if shard.split == split]
    read = read_shards(job, shards, _per_pair(job, split), job.recipe.max_steps)
    return (part for _, part in read)
