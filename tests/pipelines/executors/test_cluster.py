"""A real Ray cluster of two nodes, one of which pretends to have two GPUs."""

import dataclasses
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from polars.testing import assert_frame_equal
from ruamel.yaml import YAML

from bte_pipelines import InputError
from bte_pipelines.executors.autoscaling import workers_in
from bte_pipelines.executors.capacity import Capacity
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_pipelines.executors.worker_setup import package_folders
from bte_storage import Lake
from nodes import autoscaling_head, loopback_nodes
from support import BTE, ROOT, TINY, addresses, assignments, rows, user_environment, written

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
    with (edited / "bte" / "seeding.py").open("a") as source:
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


@pytest.mark.soak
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


def test_a_worker_with_other_code_refuses(ray_executor, lake):
    with RayExecutor() as ours, ours.working_on(lake.place("s"), "."):
        other = dataclasses.replace(ours.setup, token="new")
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


@pytest.mark.soak
def test_the_real_autoscaler_gives_gpus_and_replaces_its_only_gpu_node(lake):
    workers = {"resources": {"CPU": 1, "GPU": 1}, "max_workers": 1}
    with autoscaling_head(user_environment(BTE_PRETEND_GPUS="1"), workers) as nodes:
        command = [BTE, "run", "demo", "--lake", lake.url, "--address", nodes.address]
        command += ["--until=collect", *assignments(TINY | {"episodes.train": 20_000})]
        pipes = {"env": nodes.env, "stderr": subprocess.PIPE, "text": True}
        refused = subprocess.run([*command, "--set=gpus=2"], timeout=100, **pipes)
        assert "gpus is 2, but Ray has 1" in refused.stderr

        with subprocess.Popen(["timeout", "200", *command], **pipes) as driver:
            while driver.poll() is None and not written(lake, "demo/episodes/*/*"):
                time.sleep(0.05)
            assert driver.poll() is None, driver.stderr.read()
            (raylet,) = (
                member
                for member in nodes.process.children(recursive=True)
                if member.name() == "raylet" and "GPU,1" in " ".join(member.cmdline())
            )
            for member in [*raylet.children(recursive=True), raylet]:
                member.kill()
            seen, said = addresses(nodes.process), driver.communicate()[1]

    assert (driver.returncode, "start a GPU node" in said) == (0, True), said
    assert lake.views("demo").uncollected() == 0
    assert {address.is_loopback for address in seen} == {True}


def test_both_shipped_set_ups_can_grow_to_four_gpus(started_ray):
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    launch, job = (
        YAML(typ="safe").load(ROOT / name) for name in ("ray_cluster.yaml", "deploy/rayjob.yaml")
    )
    resource = {
        "metadata": {"name": "bte", "namespace": "n"},
        "spec": job["spec"]["rayClusterSpec"],
    }

    for config in (launch, _derive_autoscaling_config_from_ray_cr(resource)):
        assert Capacity(workers_in(config)).gpus == 4


def test_the_slurm_script_ends_when_a_node_fails_to_start(tmp_path):
    for name, script in {"srun": 'echo "$@"; exit 1', "ray": "true"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    env = {"SLURMD_NODENAME": "n1", "SLURM_CPUS_PER_TASK": "8", "SLURM_JOB_NUM_NODES": "2"}
    env["PATH"] = f"{tmp_path}:/usr/bin:/bin"

    done = subprocess.run(
        ["bash", ROOT / "deploy/slurm.sh"], env=env, capture_output=True, text=True, timeout=30
    )

    assert (done.returncode, done.stderr) == (1, "Ray failed to start on a node.\n")
    assert {"--cpus-per-task=8", "--nodelist=n1"} < set(done.stdout.split())


def test_the_launch_files_fit_rays_schema_and_this_version_of_ray(started_ray):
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
