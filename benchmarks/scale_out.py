"""Two one-core training workers against one, and a finished run of a study of many shards.

python -m benchmarks.scale_out [SHARDS]
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import polars as pl

from benchmarks.verdicts import at_least, verdict
from bte_pipelines import run
from bte_pipelines.engine import Inputs
from bte_pipelines.executors.capacity import Capacity
from bte_storage import Lake, Shard
from bte_storage.folder import Folder

LARGE = {"episodes.train": 3200, "train.epochs": 2}


def workers(lake: Lake) -> None:
    """The second epoch is timed, with its validation, as the first also compiles."""
    found = []
    for count in (1, 2):
        with patch.object(Capacity, "for_training", lambda *_: {"CPU": 1}):
            overrides = LARGE | {"train.workers": count}
            curves = run("demo", lake=lake, overrides=overrides, until="train").table("curves")
        last = curves.select(pl.col("seconds").diff(), "val_accuracy").collect().row(-1)
        print(f"{count} workers: {last[0]:.1f} s an epoch, validation accuracy {last[1]:.3f}")
        found.append(last[0])
    at_least("two training workers over one", found[0] / found[1], 1.6)


def many_shards(lake: Lake, count: int) -> None:
    """A shard for each episode of one pair."""
    overrides = {"teammates": ["seq_agent_col"], "episodes.train": count}
    study = run("demo", name="s", lake=lake, overrides=overrides, until="collect").lake.study("s")
    inputs = Inputs.of(study)
    for shard in inputs.shards():
        rows = study.read_shard(shard, None)
        study.folder.remove(shard.path)
        for at, index in enumerate(shard.indices):
            one = Shard(*shard.series, index, index + 1)
            study.publish_shard(one, rows.slice(at, 1), inputs.record.obs)
    Path(study.folder.path("shards.txt")).unlink()
    for turn in ("first", "next"):
        with patch.object(Folder, "read", autospec=True, side_effect=Folder.read) as read:
            began = time.perf_counter()
            run("s", lake=lake, until="collect")
        reads = sum(call.args[1].endswith(".parquet") for call in read.call_args_list)
        print(f"The {turn} run: {time.perf_counter() - began:.1f} s, {reads:,} shards read")
    verdict(f"a finished run of {count:,} shards", f"{reads} read", "0", not reads)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        many_shards(Lake(scratch), int(sys.argv[1]) if sys.argv[1:] else 100_000)
        workers(Lake(scratch))
