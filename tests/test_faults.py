"""Faults in real processes. Each ends with what a clean run gives. `make soak` runs these."""

import contextlib
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from polars.testing import assert_frame_equal

from bte.encoder.checkpoint import Checkpoint
from bte_pipelines import run
from bte_storage import Lake
from nodes import loopback_nodes
from support import BTE, SMALL, TINY, assignments, rows, user_environment

pytestmark = pytest.mark.soak

MANY = TINY | {"episodes.train": 40_000}
LONG = SMALL | {"train.epochs": 40, "episodes.train": 400}


@pytest.fixture(scope="module")
def clean(cluster, tmp_path_factory):
    return rows(
        run("demo", lake=tmp_path_factory.mktemp("c"), overrides=MANY, until="collect").lake
    )


@contextlib.contextmanager
def running(lake, overrides, until, *more, env=None):
    command = [BTE, "run", "demo", "--lake", lake.url, "--until", until, *assignments(overrides)]
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    process = psutil.Popen([*command, *more], env=env or user_environment(), **pipes)
    try:
        yield process
    finally:
        if process.poll() is None:
            stop(process, signal.SIGKILL)


def stop(process, how):
    started = process.children(recursive=True)
    process.send_signal(how)
    process.wait(60)
    for survivor in psutil.wait_procs(started, timeout=2)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            survivor.kill()


def wait_for(process, lake, folder, name, count=1):
    while sum(name in f for f in (lake.place("demo").folder / folder).files()) < count:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.05)


def kill_worker(process, title):
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if title in " ".join(child.cmdline()):
                child.kill()
                return True
    return False


def finishes(process):
    said = process.communicate(timeout=400)[1]
    assert (process.returncode, "Traceback" in said) == (0, False), said
    return said


def test_a_killed_rollout_worker(lake, clean):
    with running(lake, MANY, "collect") as process:
        wait_for(process, lake, "episodes", "train/", 2)
        while not kill_worker(process, "ray::_run_task"):
            assert process.poll() is None
        finishes(process)

    assert_frame_equal(rows(lake, table="stored_episodes"), clean)


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_removed_node(lake, clean, gpus):
    with loopback_nodes(user_environment(BTE_PRETEND_GPUS="1")) as nodes:
        nodes.add(num_cpus=1, num_gpus=gpus, include_dashboard=False)
        doomed = nodes.add(num_cpus=1, num_gpus=gpus)
        with running(lake, MANY, "collect", "--address", nodes.address, env=nodes.env) as process:
            wait_for(process, lake, "episodes", "train/", 8)
            nodes.remove(doomed)
            finishes(process)

    assert_frame_equal(rows(lake, table="stored_episodes"), clean)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=lambda how: how.name)
def test_a_stopped_driver(lake, clean, how):
    with running(lake, MANY, "collect") as process:
        wait_for(process, lake, "episodes", "train/", 2)
        stop(process, how)
        assert process.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[how]
        assert "Traceback" not in process.stderr.read()
    left = rows(lake, table="stored_episodes")

    run("demo", lake=lake, overrides=MANY, until="collect")

    assert 0 < len(left) < len(clean)
    assert_frame_equal(rows(lake, table="stored_episodes"), clean)


def test_a_full_disk(lake, clean, tmp_path):
    """A real one: a small tmpfs that only the run's own mount namespace has."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("this machine gives no private mount namespaces")
    (small := tmp_path / "small").mkdir()
    command = shlex.join([BTE, "run", "demo", "--lake", str(small), *assignments(MANY)])
    script = f'mount -t tmpfs -o size=3m none "$0" && {command}; echo $?; cp -r "$0" "$1"'

    done = subprocess.run(
        [*private, "bash", "-c", script, small, lake.url],
        env=user_environment(),
        capture_output=True,
        text=True,
    )
    left = rows(lake, table="stored_episodes")
    run("demo", lake=lake, overrides=MANY, until="collect")

    assert (done.stdout, "Traceback" in done.stderr) == ("1\n", False)
    assert "No space left on device" in done.stderr
    assert 0 < len(left) < len(clean)
    assert_frame_equal(rows(lake, table="stored_episodes"), clean)


def test_an_s3_outage_and_a_second_run_meanwhile(s3_server, bucket, clean):
    lake = Lake(f"{bucket}/outage")
    with running(lake, MANY, "stats") as process:
        wait_for(process, lake, "", "study.json")
        with running(lake, MANY, "stats") as second:
            assert "Another run is writing" in second.communicate()[1]
            assert second.returncode == 2
        wait_for(process, lake, "episodes", "train/", 2)
        with s3_server.stopped():
            time.sleep(45)
        assert "Waiting up to" in finishes(process)

    assert_frame_equal(rows(lake, table="stored_episodes"), clean)


def test_training_resumes_after_its_worker_and_then_its_driver_are_killed(cluster, lake, tmp_path):
    def progress():
        return [path.stat().st_mtime_ns for path in Path(lake.url).rglob("progress.msgpack")]

    with running(lake, LONG, "train") as process:
        wait_for(process, lake, "results", "progress")
        first = Checkpoint.from_bytes(next(Path(lake.url).rglob("progress.msgpack")).read_bytes())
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
