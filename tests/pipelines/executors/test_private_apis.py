"""Ray's and JAX's private names stay in one module, under bounds that admit only what is tested."""

import inspect
import pkgutil
import re
import subprocess
import sys
import tomllib
from importlib.metadata import version

import jax
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from bte_pipelines.executors import private_apis
from bte_pipelines.executors.worker_setup import package_folders
from support import ROOT, user_environment

PRIVATE = re.compile(
    r"\b(jax|ray)[\w.]*\.(_(?!_)|v2\b)|from (jax|ray)\S* import _|__internal_|unittest"
)


def test_no_other_module_names_one():
    sources = [file for folder in package_folders() for file in folder.rglob("*.py")]

    assert [file.name for file in sources if PRIVATE.search(file.read_text())] == [
        "private_apis.py"
    ]


@pytest.mark.parametrize("name", ["jax", "ray"])
def test_the_next_minor_version_is_not_admitted_untested(name):
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (bounds,) = (each.specifier for each in map(Requirement, wanted) if each.name == name)
    tested = Version(version(name))

    around = [f"{tested.major}.{tested.minor + step}.99" for step in (-1, 0, 1)]
    assert [number in bounds for number in around] == [False, True, False]


def test_those_that_only_a_gpu_or_kubernetes_would_reach_exist(started_ray):
    jax.devices()

    assert private_apis.jax_has_started()
    assert all(isinstance(error, str) for error in private_apis.jax_backend_errors())
    assert list(
        inspect.signature(pkgutil.resolve_name(private_apis.KUBERAY_SETTINGS)).parameters
    ) == ["ray_cluster_name", "ray_cluster_namespace"]


def test_after_ctrl_c_no_thread_can_start_a_ray_of_rays_own_making():
    script = """
import contextlib
from bte_pipelines.executors.ray_executor import RayExecutor
with contextlib.suppress(KeyboardInterrupt), RayExecutor("local") as executor:
    ray = executor.ray()
    raise KeyboardInterrupt
ray.init = lambda *_, **__: print("started")
with contextlib.suppress(Exception):
    ray.put(1)
print("done")
"""
    said = subprocess.check_output([sys.executable, "-c", script], env=user_environment())

    assert said == b"done\n"
