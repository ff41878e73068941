"""The episodes that a training worker reads from the lake."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bte.encoder.corpus import Corpus
from bte.encoder.sequences import Sequences
from bte.encoder.training import TrainingData
from bte.seeding import stream
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.sequences import read_sequences
from bte_schemas.config import Split
from bte_storage import Shard

_READERS = 2
_FEWEST_SURVEYED_STEPS = 200_000
_MOST_SURVEYED = 2400
_HELD_OUT = 0.1


def read_for_training(inputs: Inputs, spool: Path) -> TrainingData:
    """Training's episodes in order of pair and index, so that sharding cannot affect it."""
    recipe, task, fast = inputs.recipe, inputs.task, inputs.recipe.name == "fast"
    episodes = sum(map(recipe.per_pair, inputs.record.counts("train")))
    # Checking must stay cheap beside training, so the two grow together.
    steps = max(recipe.rows(episodes) * recipe.chunk // 8, _FEWEST_SURVEYED_STEPS)
    share = math.ceil(steps / recipe.max_steps / len(task.pairs))
    # Distances rest on a teammate's own pair, which is one of many.
    own_share = share * (1 + len(task.partners)) if recipe.labels else share
    # Rows will visit only a few of a long episode's chunks, so the rest need not be kept.
    visited, survey = math.ceil(1.5 * recipe.rows(episodes) / episodes), []

    def train_parts() -> Iterator[Sequences]:
        for shard, part in _side(inputs, "train", recipe.per_pair(inputs.config.episodes.train)):
            wanted = min(own_share if shard.teammate == shard.partner else share, _MOST_SURVEYED)
            if wanted > shard.first:
                survey.append(part.take(np.arange(min(wanted - shard.first, len(part)))))
            yield part.thinned(recipe.chunk, visited, shard.first) if fast else part

    kept = min((visited + 2) * recipe.chunk, recipe.max_steps) if fast else recipe.max_steps
    train = _spooled(inputs, train_parts(), episodes * kept, spool / "train")
    counts = inputs.record.counts("val")
    if not any(counts):
        counts = [math.ceil(_HELD_OUT * recipe.per_pair(n)) for n in inputs.record.counts("train")]
    most = min(share, max(counts)) if fast and inputs.record.count("val") else max(counts)
    parts = (part for _, part in _side(inputs, "val", most))
    val = _spooled(
        inputs, parts, sum(min(n, most) for n in counts) * recipe.max_steps, spool / "val"
    )
    return TrainingData(train, val, Sequences.join(survey))


def _side(inputs: Inputs, split: Split, per_pair: int) -> Iterator[tuple[Shard, Sequences]]:
    """A split's episodes. Without a stored `val`, that is a seeded tenth of each train shard."""
    if inputs.record.count("val"):
        yield from _read(inputs, split, per_pair)
        return
    rng = np.random.default_rng(stream(inputs.config.seed, "holdout"))
    for shard, part in _read(inputs, "train", inputs.recipe.per_pair(inputs.config.episodes.train)):
        yield shard, part.holding_out(_HELD_OUT, rng)[split == "val"]


def _spooled(inputs: Inputs, parts: Iterator[Sequences], most_steps: int, folder: Path) -> Corpus:
    frame = len(inputs.task.compact.places) * np.dtype(inputs.record.obs.dtype).itemsize
    frame *= 1 + inputs.recipe.partner_view
    folder.mkdir()
    return Corpus.spooled(parts, most_steps * frame, folder)


def _read(inputs: Inputs, split: Split, per_pair: int) -> Iterator[tuple[Shard, Sequences]]:
    """A few shards ahead, and no more, so that memory stays bounded."""
    shards = inputs.shards()
    ahead: deque[Future[tuple[Shard, Sequences]]] = deque()
    with ThreadPoolExecutor(_READERS) as pool:
        for shard in (s for s in shards if s.split == split and s.first < per_pair):
            ahead.append(pool.submit(lambda s: (s, read_sequences(inputs, s, per_pair)[1]), shard))
            if len(ahead) > _READERS:
                yield ahead.popleft().result()
        yield from (waiting.result() for waiting in ahead)
