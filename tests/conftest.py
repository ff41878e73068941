import gc
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from bte_pipelines import import_episodes, run
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_pipelines.memory import RARE_COLLECTIONS
from bte_storage import Lake
from s3 import S3Server
from support import SECRET, SMALL, copy_study

QUICK_COMPILER = (
    "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1 "
    "--xla_llvm_disable_expensive_passes=true"
)
SHARED_RAY = RayExecutor("local")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Let the many processes that the tests start share what they compile."""
    gc.set_threshold(*RARE_COLLECTIONS)
    cache = tempfile.TemporaryDirectory(prefix="bte-jax-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache.name)
    # A test that is about Ray asks for `ray_executor`, or starts the command as a process.
    os.environ["BTE_EXECUTOR"] = "in-process"
    # Two processes share two cores, where threads that spin while they wait can stall both.
    os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    # The tests run each program so briefly that optimising it takes longer than it saves.
    if config.option.markexpr != "soak":
        os.environ.setdefault("XLA_FLAGS", QUICK_COMPILER)
    # Before any Ray starts, so that its workers have them too, and none looks for real ones.
    os.environ.update(
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY=SECRET,
        # Until `bucket` names the tests' server, so that no slip can reach Amazon's.
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture run in one process, and the rest beside them."""
    # The longest go first, so that neither process is left waiting for the other at the end.
    # Those that share a Ray come next, in a row.
    items.sort(
        key=lambda item: (
            1 if "started_ray" in item.fixturenames else 0 if "executors" in item.path.parts else 2
        )
    )
    for item in items:
        costly = ("scripted", "walkers", "installed", "nodes", "started_ray")
        shared = next((name for name in costly if name in item.fixturenames), None)
        item.add_marker(pytest.mark.xdist_group(shared or item.path.stem))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """An idle Ray keeps polling, so it stops once the tests that share it have run."""
    if "started_ray" not in getattr(nextitem, "fixturenames", ()):
        # It puts back the environment that it started in, which may not name the S3 server.
        kept = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        SHARED_RAY.close()
        os.environ.update(kept)


@pytest.fixture(scope="session")
def reference():
    root = os.environ.get("BTE_REFERENCE_DATA")
    if not root:
        pytest.skip("BTE_REFERENCE_DATA does not name a folder of JaxAHT's and RPLH's recordings")
    return Path(root, "jaxaht")


@pytest.fixture
def started_ray():
    return SHARED_RAY.ray()


@pytest.fixture
def ray_executor(started_ray, monkeypatch):
    """Runs in this process go to one Ray, which these tests share."""
    monkeypatch.setenv("BTE_EXECUTOR", "ray")
    return started_ray


@pytest.fixture
def lake(tmp_path):
    # Characters that a glob, SQL or a hive partition would read as syntax.
    return Lake(tmp_path / "it's [a] split=lake")


@pytest.fixture(scope="session")
def s3_server():
    server = S3Server()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def bucket(s3_server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3_server.url)
        yield "s3://bucket"


@pytest.fixture(scope="session")
def finished(request, tmp_path_factory, worker_id):
    """A small study named `demo`, run to its report on S3 and copied to a disk.

    The processes of a test run share it, so tests that write take `copied` instead.
    """
    shared = tmp_path_factory.getbasetemp()
    shared = shared if worker_id == "master" else shared.parent
    lake = Lake(shared / "finished" / "lake")
    with FileLock(shared / "finished.lock"):
        if not lake.studies():
            bucket = request.getfixturevalue("bucket")
            copy_study(run("demo", lake=f"{bucket}/first", overrides=SMALL).lake, lake)
        return run("demo", lake=lake, overrides=SMALL)


@pytest.fixture(scope="session")
def on_s3(finished, bucket):
    copy_study(finished.lake, lake := Lake(f"{bucket}/lake"))
    return run("demo", lake=lake, overrides=SMALL)


@pytest.fixture
def copied(finished, lake):
    shutil.copytree(finished.lake.url, lake.url)
    return lake


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """The `boxnet` preset, on three seeds."""
    overrides = {"episodes.test": 3, "similarity.model": None}
    return run("boxnet", lake=tmp_path_factory.mktemp("scripted") / "lake", overrides=overrides)


@pytest.fixture(scope="session")
def walkers(tmp_path_factory):
    """Three kinds of random walk, imported without labels as `s` and run to the report."""
    rng, robot = np.random.default_rng(0), np.arange(450) % 3
    obs = [rng.normal(drift - 1, 1, (rng.integers(20, 40), 2)).cumsum(0) for drift in robot]
    ids = [f"walk-{number}-x" for number in range(len(obs))]
    columns = {"obs": obs, "robot": robot, "episode_id": ids, "episode_return": robot * 1.0}
    lake = tmp_path_factory.mktemp("walkers") / "lake"
    import_episodes(columns, name="s", lake=lake, no_labels=True)
    return run("s", lake=lake, overrides={"train.epochs": 4})
