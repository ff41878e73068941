"""Fit the encoder on workers that stream the lake, and store the chosen weights."""

import json
import tempfile
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import polars as pl

from bte.encoder.weights import weights_to_bytes
from bte_pipelines.engine import TEAMMATES, Executor, Inputs, Output, Stage, Table
from bte_pipelines.engine.stage import Facts
from bte_pipelines.executors.base import Placement, WorkerLostError
from bte_pipelines.memory import release_memory
from bte_pipelines.progress import Advance, bar, say
from bte_pipelines.tables.encoder import CHECKPOINT
from bte_pipelines.tables.sequences import replays_partner
from bte_schemas import tables
from bte_schemas.config import PipelineConfig
from bte_storage.results import PROGRESS

_ATTEMPTS = 4


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    recipe, folder = inputs.recipe, output.folder
    about = {"recipe": asdict(recipe), "game": inputs.config.game, "classes": inputs.task.pairs}
    folder.publish("encoder.json", json.dumps(about).encode())
    if recipe.name == "imported":
        say("train", "using the imported classifier; set any train key to train anew")
        folder.publish(CHECKPOINT, inputs.imported_classifier())
        return
    episodes = sum(map(recipe.per_pair, inputs.record.counts("train")))
    for attempt in range(1, _ATTEMPTS + 1):
        if folder.has(PROGRESS):
            say("train", "resuming from the last checkpoint")
        try:
            with bar("train", recipe.epochs * recipe.updates_per_epoch(episodes), "updates") as on:
                executor.watch(partial(_launch, inputs, output, executor), on)
            return
        except WorkerLostError:
            if attempt == _ATTEMPTS:
                raise
            say("train", "a worker failed, so starting the workers again")


def _check_workers(config: PipelineConfig, executor: Executor) -> Facts:
    executor.check(config.train.workers)
    return {}


def _launch(inputs: Inputs, output: Output, executor: Executor, advance: Advance) -> None:
    executor.train(partial(_loop, inputs, output, advance), inputs.config.train.workers)


def _loop(inputs: Inputs, output: Output, advance: Advance, placement: Placement) -> None:
    # Only workers need these, and they take the driver seconds to import.
    from bte.encoder.building import build_encoder
    from bte.encoder.checkpoint import Checkpoint
    from bte.encoder.training import Learner, chosen, fit
    from bte.encoder.workers import gathered
    from bte_pipelines.tables.training_data import Share, read_for_training

    rank, saved, where = placement.rank, None, {"node": placement.node, "gpus": placement.gpus}
    output.folder.publish(f"worker_{rank}.json", json.dumps(where).encode())
    with suppress(FileNotFoundError):
        saved = Checkpoint.from_bytes(output.folder.read(PROGRESS))

    def report(updates: int) -> None:
        release_memory()
        if rank == 0:
            advance(updates)

    report(len(saved.updates) if saved else 0)
    with tempfile.TemporaryDirectory(prefix="bte-train-") as spool:
        data = read_for_training(inputs, Path(spool), Share(rank, inputs.config.train.workers))
        encoder = build_encoder(inputs.recipe, inputs.task)
        release_memory()
        learner = Learner(encoder, sum(gathered(len(data.train))))
        for latest in fit(learner, data, inputs.config.seed, saved, report):
            saved = latest
            if rank == 0:
                output.folder.publish(PROGRESS, saved.to_bytes())
        if rank != 0 or not saved:
            return
        weights = encoder.finished(saved.kept, data.survey, data.val)
    kept = pl.col("epoch") == chosen(saved.epochs)
    output.publish_table("curves", pl.DataFrame(saved.epochs).with_columns(chosen=kept))
    updates = pl.DataFrame({"loss": saved.updates})
    output.publish_table("updates", updates.with_row_index("update", 1))
    output.folder.publish(CHECKPOINT, weights_to_bytes(weights))


train = Stage(
    "train",
    _run,
    version=3,
    needs=["episodes"],
    reads=["episodes.train", "episodes.val", "recipe", "train.workers"],
    writes={"curves": Table(tables.CURVES), "updates": Table(tables.UPDATES)},
    requires=[TEAMMATES],
    learns=True,
    slow_to_start=True,
    plays=replays_partner,
    prepare=_check_workers,
)
