"""Fit the encoder in a Ray Train job that reads the lake, and store the chosen checkpoint."""

import json
from dataclasses import asdict
from functools import partial

import polars as pl
from pyarrow.fs import FSSpecHandler, PyFileSystem

from bte_pipelines.admission import recipe_for
from bte_pipelines.cluster import WORKER_ENV, Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import Advance, bar
from bte_pipelines.reading import read_split
from bte_storage.study import STAGING

CHECKPOINT = "encoder.safetensors"


def run(job: Job, cluster: Cluster) -> None:
    recipe, workers = recipe_for(job.config, job.game), job.config.train.workers
    episodes = recipe.per_pair(job.config.episodes.train) * len(job.pairs)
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
    config, recipe = job.config, recipe_for(job.config, job.game)
    train = read_split(job, "train", recipe.per_pair(config.episodes.train), recipe.max_steps)
    val = read_split(job, "val", config.episodes.val, recipe.max_steps)
    encoder = build_encoder(recipe, job.game, len(config.names))
    best, curves = None, []
    for epoch in fit(encoder, train, val, config.seed, advance if leader else lambda _: None):
        best = better(recipe, best, epoch)
        curves.append(epoch.scores)
    if leader and best:
        result = job.result("train")
        chosen = pl.col("epoch") == best.scores.epoch
        result.publish_table("curves", pl.DataFrame(curves).with_columns(chosen=chosen))
        result.folder.publish(CHECKPOINT, weights_to_bytes(best.weights))
        about = {"recipe": asdict(recipe), "game": config.game, "teammates": config.names}
        result.folder.publish("encoder.json", json.dumps(about, indent=1).encode())
