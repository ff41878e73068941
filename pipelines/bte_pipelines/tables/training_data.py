"""The share of the episodes that a training worker reads from the lake."""

import math
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bte.encoder.corpus import Corpus, Rounds
from bte.encoder.sequences import Sequences
from bte.encoder.training import TrainingData
from bte.encoder.workers import gathered
from bte.seeding import stream
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.sequences import read_sequences
from bte_schemas.config import Split
from bte_storage import Shard

ROUND_BYTES = 1 << 30
"""Of frames on a worker's disk at once."""
_READERS = 2
_FEWEST_SURVEYED_STEPS = 200_000
_MOST_SURVEYED = 2400
_MOST_CHECKED_ROWS = 1_200_000
_HELD_OUT = 0.1
_FEWEST_SHARED = 16
"""With fewer episodes for each worker, all take them all."""


class Share(NamedTuple):
    rank: int = 0
    workers: int = 1


_ALONE = Share()


class _Slice(NamedTuple):
    shard: Shard
    indices: range


def read_for_training(inputs: Inputs, spool: Path, share: Share = _ALONE) -> TrainingData:
    """Training's episodes in order of pair and index, so that sharding cannot affect it."""
    recipe, task, fast = inputs.recipe, inputs.task, inputs.recipe.name == "fast"
    episodes = sum(map(recipe.per_pair, inputs.record.counts("train")))
    # Checking must stay cheap beside training, so the two grow together, up to a point.
    rows = min(recipe.rows(episodes), _MOST_CHECKED_ROWS)
    steps = max(rows * recipe.chunk // 8, _FEWEST_SURVEYED_STEPS)
    checked = math.ceil(steps / recipe.max_steps / len(task.pairs))
    # Distances rest on a teammate's own pair, which is one of many.
    own_checked = checked * (1 + len(task.partners)) if recipe.labels else checked
    # Rows will visit only a few of a long episode's chunks, so the rest need not be kept.
    visited = math.ceil(1.5 * recipe.rows(episodes) / episodes)
    kept = min((visited + 2) * recipe.chunk, recipe.max_steps) if fast else recipe.max_steps
    surveyed: dict[Shard, Sequences] = {}

    def train_parts(slices: list[_Slice]) -> Iterator[Sequences]:
        for (shard, indices), part in _read(inputs, "train", slices):
            wanted = own_checked if shard.teammate == shard.partner else checked
            if (count := min(wanted, _MOST_SURVEYED) - indices.start) > 0:
                surveyed[shard] = part.take(np.arange(min(count, len(part))))
            yield part.thinned(recipe.chunk, visited, indices.start) if fast else part

    size = episodes * kept * _frame_bytes(inputs) / share.workers
    every = _slices(inputs, "train", recipe.per_pair(inputs.config.episodes.train))
    rounds = [_own(some, share) for some in _in_rounds(every, size if fast else 1)]

    @lru_cache(1)
    def spooled(number: int) -> Corpus:
        most_steps = _count(rounds[number]) * kept
        return _spooled(inputs, train_parts(rounds[number]), most_steps, spool / "train")

    train = spooled(0)
    if rounds[1:]:
        train = Rounds(train.windows, sum(map(_count, rounds)), spooled, len(rounds))
    survey = Sequences.join([part for own in gathered([*surveyed.values()]) for part in own])
    return TrainingData(train, _validation(inputs, checked, spool / "val", share), survey)


def _validation(inputs: Inputs, checked: int, folder: Path, share: Share) -> Corpus:
    """Episodes are dealt round, as each worker fits the weights of evidence to every class."""
    recipe, counts = inputs.recipe, inputs.record.counts("val")
    if any(counts):
        most = min(checked, max(counts)) if recipe.name == "fast" else max(counts)
        slices = _slices(inputs, "val", most)
        count = _count(slices)
    else:
        slices = _slices(inputs, "train", recipe.per_pair(inputs.config.episodes.train))
        count = sum(math.ceil(_HELD_OUT * len(each.indices)) for each in slices)
    rank, workers = share if count >= _FEWEST_SHARED * share.workers else _ALONE

    def parts(dealt: int = 0) -> Iterator[Sequences]:
        for _, part in _read(inputs, "val", slices):
            yield part.take(np.arange((rank - dealt) % workers, len(part), workers))
            dealt += len(part)

    return _spooled(inputs, parts(), math.ceil(count / workers) * recipe.max_steps, folder)


def _slices(inputs: Inputs, split: Split, per_pair: int) -> list[_Slice]:
    shards = (s for s in inputs.shards() if s.split == split and s.first < per_pair)
    return [_Slice(shard, range(shard.first, min(shard.stop, per_pair))) for shard in shards]


def _count(slices: list[_Slice]) -> int:
    return sum(len(each.indices) for each in slices)


def _in_rounds(slices: list[_Slice], size: float) -> Iterator[list[_Slice]]:
    """Each has the same share of every class, so that training forgets none."""
    count, totals = math.ceil(size / ROUND_BYTES), {s.series: own.stop for s, own in slices}
    for number in range(count):
        some = []
        for shard, indices in slices:
            first, stop = (-(-totals[shard.series] * n // count) for n in (number, number + 1))
            some.append(_Slice(shard, range(max(first, indices.start), min(stop, indices.stop))))
        if some := [each for each in some if each.indices]:
            yield some


def _own(slices: list[_Slice], share: Share) -> list[_Slice]:
    """An equal run of the episodes, so that only the shard at each end is another worker's too."""
    total, own, before = _count(slices), [], 0
    if total < _FEWEST_SHARED * share.workers:
        return slices
    first, stop = (total * rank // share.workers for rank in (share.rank, share.rank + 1))
    for shard, indices in slices:
        own.append(_Slice(shard, indices[max(first - before, 0) : max(stop - before, 0)]))
        before += len(indices)
    return [each for each in own if each.indices]


def _frame_bytes(inputs: Inputs) -> int:
    frame = len(inputs.task.compact.places) * np.dtype(inputs.record.obs.dtype).itemsize
    return max(frame * (1 + inputs.recipe.partner_view), 1)


def _spooled(inputs: Inputs, parts: Iterator[Sequences], most_steps: int, folder: Path) -> Corpus:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return Corpus.spooled(parts, most_steps * _frame_bytes(inputs), folder)


def _read(inputs: Inputs, side: Split, slices: list[_Slice]) -> Iterator[tuple[_Slice, Sequences]]:
    return zip(slices, _ahead(partial(_read_slice, inputs, side), slices), strict=True)


def _read_slice(inputs: Inputs, side: Split, wanted: _Slice) -> Sequences:
    """Without a stored `val`, that side is a seeded tenth of each train shard."""
    shard, indices = wanted
    per_pair = inputs.recipe.per_pair(inputs.config.episodes.train)
    stored_val = inputs.record.count("val")
    whole = read_sequences(inputs, shard, indices.stop if stored_val else per_pair)[1]
    rows = np.array(indices) - shard.first
    if stored_val:
        return whole.between(rows[0], rows[-1] + 1)
    rng = np.random.default_rng(stream(inputs.config.seed, "holdout", shard.path))
    held = rng.permutation(len(whole)) < max(round(_HELD_OUT * len(whole)), len(whole) > 1)
    return whole.take(rows[held[rows] == (side == "val")])


def _ahead(read: Callable[[_Slice], Sequences], slices: Iterable[_Slice]) -> Iterator[Sequences]:
    """A few shards ahead, and no more, so that memory stays bounded."""
    ahead: deque[Future[Sequences]] = deque()
    with ThreadPoolExecutor(_READERS) as pool:
        for each in slices:
            ahead.append(pool.submit(read, each))
            if len(ahead) > _READERS:
                yield ahead.popleft().result()
        yield from (waiting.result() for waiting in ahead)
