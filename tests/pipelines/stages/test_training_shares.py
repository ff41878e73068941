"""Which episodes each training worker reads, and how many it keeps on its disk."""

from collections import Counter

import numpy as np
import pytest

from bte_pipelines import import_episodes
from bte_pipelines.engine import Inputs
from bte_pipelines.tables import training_data
from bte_pipelines.tables.training_data import Share, read_for_training
from bte_storage import Study

SIZES = {"a": 900, "b": 300, "c": 60, "d": 540}


@pytest.fixture
def inputs(lake):
    """An episode's observations are its number."""
    teams = np.repeat([*SIZES], [*SIZES.values()])
    obs = np.arange(len(teams), dtype="f4")[:, None, None] + np.zeros((4, 1), "f4")
    import_episodes({"obs": obs, "team": teams}, name="s", lake=lake)
    return Inputs.of(lake.study("s"))


def numbers(windows):
    return [int(n) for window in windows for n in window.frames[window.starts, 0]]


def test_workers_read_equal_shares_that_make_up_the_whole(inputs, tmp_path, monkeypatch):
    whole, reads, read_shard = read_for_training(inputs, tmp_path), [], Study.read_shard
    monkeypatch.setattr(Study, "read_shard", lambda *a: reads.append(a[1]) or read_shard(*a))

    shares = [read_for_training(inputs, tmp_path, Share(rank, 3)) for rank in range(3)]

    for side in ("train", "val"):
        each = [numbers(getattr(share, side)) for share in shares]
        assert np.ptp(list(map(len, each))) <= 1
        assert sorted(np.concatenate(each)) == sorted(numbers(getattr(whole, side)))
    # A shard is read twice only where one worker's share ends and the next begins.
    assert sum(shard.split == "train" for shard in reads) <= len(SIZES) + 2


def test_rounds_hold_every_episode_once_and_every_class_each(inputs, tmp_path, monkeypatch):
    whole = read_for_training(inputs, tmp_path).train
    monkeypatch.setattr(training_data, "ROUND_BYTES", len(whole) * 4 * 4 // 3)

    train = read_for_training(inputs, tmp_path).train

    rounds = [train.spool(number).window(0) for number in range(train.rounds)]
    assert (len(rounds), len(train)) == (3, len(whole))
    assert sorted(numbers(rounds)) == sorted(numbers(whole))
    counts = [Counter(own.labels.tolist()) for own in rounds]
    assert all(abs(one[label] - counts[0][label]) <= 1 for one in counts for label in range(4))
    drawn = [window.take(rows) for window, rows in train.filled(1, np.random.default_rng(0))]
    assert sorted(numbers(drawn)) == sorted(numbers(whole))
