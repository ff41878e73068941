"""Fit the encoder in a Ray Train job that streams the lake, and store the chosen weights."""

import json
import os
import tempfile
import uuid
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import polars as pl

from bte.encoder.weights import Weights, weights_from_bytes, weights_to_bytes
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.gpus import gpu_env, require_gpu
from bte_pipelines.executors.ray_executor import WORKER_ENV, Cluster
from bte_pipelines.executors.worker_setup import WorkerSetup
from bte_pipelines.progress import Advance, bar, say
from bte_schemas.errors import InputError
from bte_storage.folder import Folder
from bte_storage.results import PROGRESS
from bte_storage.study import IMPORTED_CHECKPOINT, STAGING

CHECKPOINT = "encoder.safetensors"
_ATTEMPTS = 4
_QUICK_CONTROLLER = {
    # By default it notices the end up to 2 s late, and starts a watcher that nothing here asks.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.3",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


def run(job: Job, cluster: Cluster) -> None:
    recipe, folder = job.recipe, job.result("train").folder
    about = {"recipe": asdict(recipe), "game": job.config.game, "classes": job.task.pairs}
    folder.publish("encoder.json", json.dumps(about).encode())
    if recipe.name == "imported":
        say("train", "using the imported classifier; set any train key to train anew")
        if not (weights := job.study.imported_classifier(job.record)):
            lost = job.study.folder.url(IMPORTED_CHECKPOINT)
            raise InputError(f"{lost} is damaged or missing. {job.record.remedy}")
        folder.publish(CHECKPOINT, weights)
        return
    episodes = sum(map(recipe.per_pair, job.record.counts("train")))
    cluster.ray()
    # Not at the top: Ray must not be imported before the cluster has set it up.
    from ray.train.v2.api.exceptions import WorkerGroupError

    # Ray Train's own retries would repeat a user's error, and its checkpoints can be lost.
    for attempt in range(1, _ATTEMPTS + 1):
        if folder.has(PROGRESS):
            say("train", "resuming from the last checkpoint")
        try:
            with bar("train", recipe.epochs * recipe.updates_per_epoch(episodes), "updates") as on:
                cluster.watch(partial(_launch, job, cluster), on)
            break
        except WorkerGroupError as error:
            for failure in error.worker_failures.values():
                if isinstance(failure, InputError | OSError):
                    raise failure from None
            if attempt == _ATTEMPTS:
                raise
            say("train", "a worker failed, so starting the workers again")
    _scratch(job).clear()


def trained_weights(job: Job) -> Weights:
    return weights_from_bytes(job.result("train").folder.read(CHECKPOINT))


def _scratch(job: Job) -> Folder:
    return job.study.folder / STAGING / "train"


def _launch(job: Job, cluster: Cluster, advance: Advance) -> None:
    from ray.train.v2.api.config import RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    workers, scratch = job.config.train.workers, _scratch(job)
    resources = cluster.capacity().for_training(workers)
    on_gpu, cpus = "GPU" in resources, resources["CPU"]
    # XLA cannot spread an LSTM's small products over cores, but it can run two half-batches.
    threads = {"PJRT_NPROC": str(cpus), "JAX_NUM_CPU_DEVICES": str(min(cpus, 2))}
    threads["MALLOC_ARENA_MAX"] = "8"  # With one, those threads would queue for its lock.
    for name, value in _QUICK_CONTROLLER.items():
        os.environ.setdefault(name, value)
    # Not JaxTrainer, which gives every worker on a node the same GPU and joins none on CPUs.
    DataParallelTrainer(
        partial(_loop, cluster.setup, job, advance),
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=on_gpu, resources_per_worker=resources
        ),
        run_config=RunConfig(  # type: ignore[arg-type]
            name=uuid.uuid4().hex,
            storage_path=scratch.root,
            storage_filesystem=scratch.for_arrow(),
            worker_runtime_env={"env_vars": WORKER_ENV | (gpu_env() if on_gpu else threads)},
        ),
    ).fit()


def _loop(setup: WorkerSetup, job: Job, advance: Advance) -> None:
    # Only workers need these, and they take the driver seconds to import.
    import ray.train

    from bte.encoder.base import build_encoder
    from bte.encoder.checkpoint import Checkpoint
    from bte.encoder.training import Learner, chosen, fit
    from bte_pipelines.executors.data_parallel import join_workers
    from bte_pipelines.tables.training_data import read_for_training

    setup.accept()
    rank, result, saved = ray.train.get_context().get_world_rank(), job.result("train"), None
    join_workers()
    if ray.get_gpu_ids():
        require_gpu()
    where = {"node": ray.get_runtime_context().get_node_id(), "gpus": _visible_gpus()}
    result.folder.publish(f"worker_{rank}.json", json.dumps(where).encode())
    with suppress(FileNotFoundError):
        saved = Checkpoint.from_bytes(result.folder.read(PROGRESS))
    report: Advance = advance if rank == 0 else lambda _: None
    report(len(saved.updates) if saved else 0)
    with tempfile.TemporaryDirectory(prefix="bte-train-") as spool:
        data, encoder = read_for_training(job, Path(spool)), build_encoder(job.recipe, job.task)
        for latest in fit(Learner(encoder, len(data.train)), data, job.config.seed, saved, report):
            saved = latest
            if rank == 0:
                result.folder.publish(PROGRESS, saved.to_bytes())
        if rank != 0 or not saved:
            return
        weights = encoder.finished(saved.kept, data.survey, data.val)
    kept = pl.col("epoch") == chosen(saved.epochs)
    result.publish_table("curves", pl.DataFrame(saved.epochs).with_columns(chosen=kept))
    updates = pl.DataFrame({"loss": saved.updates})
    result.publish_table("updates", updates.with_row_index("update", 1))
    result.folder.publish(CHECKPOINT, weights_to_bytes(weights))


def _visible_gpus() -> str:
    import ray

    return os.environ.get("CUDA_VISIBLE_DEVICES", "") if ray.get_gpu_ids() else ""
