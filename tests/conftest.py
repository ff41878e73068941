import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from bte_pipelines import run
from bte_pipelines.cluster import Cluster
from bte_storage import Lake
from support import SMALL

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Let the many processes that the tests start share what they compile."""
    cache = tempfile.TemporaryDirectory(prefix="bte-jax-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name


@pytest.fixture(scope="session")
def reference():
    root = os.environ.get("BTE_REFERENCE_DATA")
    if not root:
        pytest.skip("BTE_REFERENCE_DATA does not name a folder of JaxAHT's recorded traces")
    return Path(root, "jaxaht")


@pytest.fixture(scope="session")
def cluster():
    """One Ray for every test that runs stages in this process."""
    with Cluster("local") as shared:
        shared.ray()
        yield shared


@pytest.fixture
def lake(tmp_path):
    # Characters that a glob, SQL or a hive partition would read as syntax.
    return Lake(tmp_path / "it's [a] split=lake")


@pytest.fixture(scope="session")
def finished(cluster, tmp_path_factory):
    """A small study named `demo`, run to its report. Tests that write take `copied` instead."""
    return run("demo", lake=tmp_path_factory.mktemp("finished") / "lake", overrides=SMALL)


@pytest.fixture
def copied(finished, lake):
    shutil.copytree(finished.lake.url, lake.url)
    return lake
