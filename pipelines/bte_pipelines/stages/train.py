"""Fit the encoder in a Ray Train job that reads the lake, and store the chosen checkpoint."""

import json
from dataclasses import asdict
from functools import partial

import polars as pl
from pyarrow.fs import FSSpecHandler, PyFileSystem

from bte_pipelines.cluster import WORKER_ENV, Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import Advance, bar, say
from bte_pipelines.reading import read_for_training
from bte_storage.study import IMPORTED_CHECKPOINT, STAGING

CHECKPOINT = "encoder.safetensors"


def run(job: Job, cluster: Cluster) -> None:
    recipe, workers = job.recipe, job.config.train.workers
    about = {"recipe": asdict(recipe), "game": job.config.game, "classes": job.task.pairs}
    folder = job.result("train").folder
    folder.publish("encoder.json", json.dumps(about).encode())
    if recipe.name == "imported":
        say("train", "using the imported classifier; set any train key to train anew")
        folder.publish(CHECKPOINT, job.study.folder.read(IMPORTED_CHECKPOINT))
        return
    episodes = sum(map(recipe.per_pair, job.record.counts("train")))
    scratch = job.study.folder / STAGING

    def fit(advance: Advance) -> None:
        # Not at the top: Ray must not be imported before the cluster has set it up.
        from ray.train.v2.api.config import RunConfig, ScalingConfig
        from ray.train.v2.jax import JaxTrainer

        cpus = cluster.cpus_each(workers)
        # XLA cannot spread an LSTM's small products over cores, but it can run two half-batches.
        threads = {"PJRT_NPROC": str(cpus), "JAX_NUM_CPU_DEVICES": str(min(cpus, 2))}
        JaxTrainer(
            partial(_loop, job, advance),
            scaling_config=ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cpus}),
            run_config=RunConfig(
                name="train",
                storage_path=scratch.root,
                storage_filesystem=PyFileSystem(FSSpecHandler(scratch.fs)),
                worker_runtime_env={"env_vars": WORKER_ENV | threads},
            ),
        ).fit()

    with bar("train", recipe.epochs * recipe.updates_per_epoch(episodes), "updates") as advance:
        cluster.watch(fit, advance)
    scratch.clear()


def _loop(job: Job, advance: Advance) -> None:
    # Only workers need these, and they take the driver seconds to import.
    import ray.train

    from bte.encoder.inference import weights_to_bytes
    from bte.encoder.model import build_encoder
    from bte.encoder.training import better, fit
    from bte_pipelines.data_parallel import join_workers

    join_workers()
    leader = ray.train.get_context().get_world_rank() == 0
    config, recipe = job.config, job.recipe
    train, val = read_for_training(job)
    encoder = build_encoder(recipe, job.task)
    best, curves = None, []
    for epoch in fit(encoder, train, val, config.seed, advance if leader else lambda _: None):
        best = better(recipe, best, epoch)
        curves.append(epoch.scores)
    if leader and best:
        result = job.result("train")
        chosen = pl.col("epoch") == best.scores.epoch
        result.publish_table("curves", pl.DataFrame(curves).with_columns(chosen=chosen))
        result.folder.publish(CHECKPOINT, weights_to_bytes(best.weights))
