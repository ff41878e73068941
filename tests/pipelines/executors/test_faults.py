"""Faults in real processes. Each ends with what a clean run gives.

The quick form of each runs without Ray, unless Ray is what fails. `make soak` runs the long ones.
"""

import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bte.encoder.checkpoint import Checkpoint
from bte_pipelines import run
from bte_storage import Lake
from nodes import loopback_nodes
from processes import finishes, kill_worker, running, stop, wait_for
from support import BTE, SMALL, TINY, assignments, rows, user_environment

LONG = SMALL | {"train.epochs": 40, "episodes.train": 400}
ALONE = {"BTE_EXECUTOR": "in-process"}


class Form(NamedTuple):
    overrides: dict
    quick: bool
    clean: pl.DataFrame
    """The episodes of a run without a fault."""

    @property
    def env(self):
        """Made at each use, as a later fixture names the S3 server."""
        return user_environment(**ALONE if self.quick else {})


@pytest.fixture(scope="module", params=["quick", pytest.param("long", marks=pytest.mark.soak)])
def form(request, tmp_path_factory):
    quick = request.param == "quick"
    overrides = TINY | {"episodes.train": 9000 if quick else 40_000}
    lake = run("demo", lake=tmp_path_factory.mktemp("c"), overrides=overrides, until="collect").lake
    return Form(overrides, quick, rows(lake))


def test_a_killed_rollout_worker_and_a_killed_training_worker(lake, form):
    with running(lake, form.overrides, "train") as process:
        for title in ("ray::_run_task", "ray::RayTrainWorker"):
            wait_for(
                process,
                lake,
                *(("results", "worker_0") if "Train" in title else ("episodes", "train/", 2)),
            )
            while not kill_worker(process, title):
                assert process.poll() is None
        assert any("starting the workers again" in line for line in process.stderr)
        stop(process, signal.SIGINT)
        assert (process.returncode, "Traceback" in process.stderr.read()) == (130, False)

    assert_frame_equal(rows(lake, table="stored_episodes"), form.clean)


@pytest.mark.parametrize("gpus", [0, pytest.param(1, marks=pytest.mark.soak)])
def test_a_removed_node(lake, form, gpus):
    with loopback_nodes(user_environment(BTE_PRETEND_GPUS="1")) as nodes:
        nodes.add(num_cpus=1, num_gpus=gpus, include_dashboard=False)
        doomed = nodes.add(num_cpus=1, num_gpus=gpus)
        with running(
            lake, form.overrides, "collect", "--address", nodes.address, env=nodes.env
        ) as process:
            wait_for(process, lake, "episodes", "train/", 3)
            nodes.remove(doomed)
            finishes(process)

    assert_frame_equal(rows(lake, table="stored_episodes"), form.clean)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=lambda how: how.name)
def test_a_stopped_driver(lake, form, how):
    with running(lake, form.overrides, "collect", env=form.env) as process:
        wait_for(process, lake, "episodes", "train/", 2)
        stop(process, how)
        assert process.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[how]
        assert "Traceback" not in process.stderr.read()
    left = rows(lake, table="stored_episodes")

    run("demo", lake=lake, overrides=form.overrides, until="collect")

    assert 0 < len(left) < len(form.clean)
    assert_frame_equal(rows(lake, table="stored_episodes"), form.clean)


def test_a_full_disk(lake, form, tmp_path):
    """A real one: a small tmpfs that only the run's own mount namespace has."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("this machine gives no private mount namespaces")
    (small := tmp_path / "small").mkdir()
    command = shlex.join([BTE, "run", "demo", "--lake", str(small), *assignments(form.overrides)])
    script = f'mount -t tmpfs -o size=1m none "$0" && {command}; echo $?; cp -r "$0" "$1"'

    done = subprocess.run(
        [*private, "bash", "-c", script, small, lake.url],
        env=form.env,
        capture_output=True,
        text=True,
    )
    left = rows(lake, table="stored_episodes")
    run("demo", lake=lake, overrides=form.overrides, until="collect")

    assert (done.stdout, "Traceback" in done.stderr) == ("1\n", False)
    assert "No space left on device" in done.stderr
    assert 0 < len(left) < len(form.clean)
    assert_frame_equal(rows(lake, table="stored_episodes"), form.clean)


@pytest.mark.soak
def test_a_second_run_on_s3_is_refused(bucket):
    lake, many = Lake(f"{bucket}/second"), TINY | {"episodes.train": 400_000}
    with running(lake, many, "stats") as process:
        wait_for(process, lake, "", "study.json")
        with running(lake, many, "stats") as second:
            assert "Another run is writing" in second.communicate()[1]
            assert second.returncode == 2


def test_an_s3_outage(s3_server, bucket, form):
    lake = Lake(f"{bucket}/outage{len(form.clean)}")
    with running(lake, form.overrides, "stats", env=form.env) as process:
        wait_for(process, lake, "episodes", "train/", 2)
        with s3_server.stopped():
            assert any("Waiting up to" in line for line in process.stderr)
        finishes(process)

    assert_frame_equal(rows(lake, table="stored_episodes"), form.clean)


def checkpoint_after_an_epoch(process, lake):
    """On a busy machine, one is saved by the clock before any epoch ends."""
    while True:
        wait_for(process, lake, "results", "progress")
        saved = Checkpoint.from_bytes(next(Path(lake.url).rglob("progress.msgpack")).read_bytes())
        if saved.epochs:
            return saved
        time.sleep(0.05)


def test_training_resumes_after_its_driver_is_killed(lake, finished):
    with running(lake, SMALL, "train", env=user_environment(**ALONE)) as process:
        saved = checkpoint_after_an_epoch(process, lake)
        stop(process, signal.SIGKILL)

    resumed = run("demo", lake=lake, overrides=SMALL, until="train")

    # Starting over would give the same losses, but never the same time on the clock.
    assert resumed.table("curves").collect()["seconds"][0] == saved.epochs[0].seconds
    assert_frame_equal(*(o.table("updates").collect() for o in (resumed, finished)))


@pytest.mark.soak
def test_training_resumes_after_its_worker_and_then_its_driver_are_killed(
    ray_executor, lake, tmp_path
):
    def progress():
        return [path.stat().st_mtime_ns for path in Path(lake.url).rglob("progress.msgpack")]

    with running(lake, LONG, "train") as process:
        first = checkpoint_after_an_epoch(process, lake)
        assert kill_worker(process, "ray::RayTrainWorker")
        time.sleep(1)
        before = progress()
        while progress() == before:
            assert process.poll() is None
            time.sleep(0.05)
        stop(process, signal.SIGKILL)
        assert "resuming from the last checkpoint" in process.stderr.read()
    resumed = run("demo", lake=lake, overrides=LONG, until="train")
    unbroken = run("demo", lake=tmp_path / "clean", overrides=LONG, until="train")

    assert (resumed.computed, progress()) == (["train"], [])
    # Starting over would give the same losses, but never the same time on the clock.
    assert resumed.table("curves").collect()["seconds"][0] == first.epochs[0].seconds
    assert_frame_equal(
        *(o.table("updates").collect() for o in (resumed, unbroken)), check_exact=True
    )
