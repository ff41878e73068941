"""A real Ray cluster of two nodes, one of which pretends to have two GPUs."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from polars.testing import assert_frame_equal
from ruamel.yaml import YAML

from bte_pipelines import InputError
from bte_pipelines.briefing import package_folders
from bte_pipelines.capacity import Capacity
from bte_pipelines.cluster import Cluster
from bte_storage import Lake
from nodes import loopback_nodes
from support import BTE, ROOT, addresses, rows, user_environment

PIPELINE = {
    "teammates": [
        {"name": "mine", "policy": "mine:act", "best_response": "br_for_seq_agent_lexi"},
        {"name": "net", "policy": "br_for_seq_agent_col", "best_response": "br_for_seq_agent_col"},
    ],
    "episodes": {"train": 37, "val": 3, "test": 5},
    "train": {"epochs": 2, "workers": 2, "max_steps": 4, "recipe": "paper"},
}
POLICY = """
import os, helper
def act(obs, legal):
    with open(helper.LOG, "a") as log:
        print(os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
    return legal * 1.0
"""


@pytest.fixture(scope="module")
def nodes():
    with loopback_nodes(user_environment()) as started:
        ports = {"dashboard_port": 0, "dashboard_agent_listen_port": 0}
        started.add(num_cpus=1, include_dashboard=True, dashboard_host="127.0.0.1", **ports)
        started.gpu_node = started.add(num_cpus=1, num_gpus=2)
        yield started


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster") / "project"
    folder.mkdir()
    (folder / "p.yaml").write_text(json.dumps(PIPELINE))
    (folder / "mine.py").write_text(POLICY)
    (folder / "helper.py").write_text(f"LOG = {str(folder.parent / 'traced')!r}")
    return folder


def join(nodes, project, *arguments, **env):
    command = [BTE, "run", "p.yaml", "--address", nodes.address, "--lake=../lake", *arguments]
    return subprocess.run(command, cwd=project, env=nodes.env | env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def trained(nodes, project):
    """From a driver whose bte differs from the nodes', and whose plug-in they cannot see."""
    edited = project.parent / "edited"
    for package in package_folders():
        shutil.copytree(package, edited / package.name)
    with (edited / "bte" / "play.py").open("a") as source:
        source.write("# Edited.\n")
    options = ["--until=train", "--set=code=/proc/self/cwd"]
    done = join(nodes, project, *options, BTE_PRETEND_GPUS="1", PYTHONPATH=str(edited))
    assert done.returncode == 0, done.stderr
    return Lake(project.parent / "lake"), (project.parent / "traced").read_text()


def test_each_gpu_gets_one_rollout_worker_and_the_driver_gets_none(trained):
    traces = [tuple(line.split()) for line in trained[1].splitlines()]

    gpus = dict(traces)

    assert gpus.pop(traces[0][0]) == "None"
    assert len(gpus) == len(set(gpus.values())) >= 1
    assert set(gpus.values()) <= {"0", "1"}


def test_two_training_workers_on_one_node_get_different_gpus(nodes, trained):
    files = Path(trained[0].url).glob("p/results/train/*/worker_*.json")

    workers = [json.loads(file.read_text()) for file in files]

    assert sorted((w["node"], w["gpus"]) for w in workers) == [(nodes.gpu_node, g) for g in "01"]


def test_a_submitted_job_makes_the_same_episodes_and_all_stays_on_loopback(nodes, project, trained):
    lake = trained[0]
    submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", nodes.dashboard]
    job = [
        BTE,
        "run",
        "p.yaml",
        "--name=job",
        "--lake",
        lake.url,
        "--until=collect",
        "--set=gpus=0",
    ]

    done = subprocess.run(
        [*submit, "--working-dir", project, "--", *job],
        env=nodes.env,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert_frame_equal(rows(lake, "job"), rows(lake, "p"))
    assert {address.is_loopback for address in addresses(psutil.Process(nodes.process.pid))} == {
        True
    }


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--lake=memory://lake", "Give a --lake that all nodes share"),
        ("--name=cpu-only", "its JAX sees only the CPU"),
    ],
)
def test_what_the_nodes_cannot_do_is_refused_by_name(nodes, project, argument, cause):
    done = join(nodes, project, argument)

    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert cause in done.stderr


def test_a_worker_with_other_code_refuses(cluster, lake):
    with Cluster() as ours, ours.working_on(lake.place("s"), "."):
        other = dataclasses.replace(ours.briefing, token="new")
        other = dataclasses.replace(other, versions={**other.versions, "jax": "0.1"})

        with pytest.raises(InputError, match=r"Ray node .* has jax .*the driver has 0\.1"):
            list(ours.map(other.accept, [()]))


@pytest.mark.parametrize(
    ("gpus", "workers", "outcome"),
    [
        (None, 2, {"GPU": 1, "CPU": 0}),
        (0, 2, {"CPU": 4}),
        (0, 3, {"CPU": 3}),
        (None, 3, "train.workers is 3, but there are 2 GPUs"),
        (0, 11, "train.workers is 11, but Ray has 10 CPUs"),
        (3, 1, "gpus is 3, but Ray has 2"),
    ],
)
def test_a_request_is_sized_to_the_cluster_or_refused(gpus, workers, outcome):
    capacity = Capacity([{"CPU": 6}, {"CPU": 4, "GPU": 2}], gpus)

    try:
        capacity.check()
        given = capacity.for_training(workers)
    except InputError as error:
        given = str(error)[: len(outcome)]

    assert given == outcome


def test_an_autoscaling_cluster_counts_the_gpu_nodes_that_it_could_start(cluster, monkeypatch):
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    scaling, ray = ClusterConfig(), cluster.ray()
    scaling.node_group_configs.add(resources={"CPU": 4, "GPU": 1}, max_count=3)
    assert cluster.capacity().gpus == 0

    monkeypatch.setattr(ray._private.state.state, "get_cluster_config", lambda: scaling)

    assert cluster.capacity().gpus == 3


def test_the_launch_files_fit_rays_schema_and_this_version_of_ray(cluster):
    from ray.autoscaler._private.util import prepare_config, validate_config

    launch, job = (
        YAML(typ="safe").load(ROOT / name) for name in ("ray_cluster.yaml", "deploy/rayjob.yaml")
    )

    validate_config(whole := prepare_config(launch))

    commands = json.dumps({key: whole[key] for key in whole if key.endswith("commands")})
    assert "-c constraints.txt '.[cluster,cuda,s3]'" in commands
    assert "0.0.0.0" not in commands
    assert "ray-wheels" not in commands
    version = job["spec"]["rayClusterSpec"]["rayVersion"]
    assert f"\nray=={version}\n" in (ROOT / "constraints.txt").read_text()
