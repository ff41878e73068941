"""Running a pipeline: check everything, then do what the lake lacks."""

import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from bte_pipelines import settings
from bte_pipelines.admission import admit, find_game, readmit_import
from bte_pipelines.cluster import Cluster
from bte_pipelines.gpus import driver_on_cpu
from bte_pipelines.job import Job
from bte_pipelines.outages import patiently
from bte_pipelines.progress import say
from bte_pipelines.roster import duplicates, resolve
from bte_schemas.errors import InputError, suggest
from bte_storage import Lake
from bte_storage.locks import Confirm
from bte_storage.study import REPORT

STAGES = ["population", "collect", "stats", "train", "encode", "embed", "report"]


@dataclass(frozen=True)
class Outcome:
    lake: Lake
    study: str
    stages: list[str]
    """Those that were asked for, all of which are now finished."""
    computed: list[str]
    """Those that had work to do."""
    report: str | None
    """Where the report is, unless the run stopped short of it."""

    def table(self, name: str) -> pl.LazyFrame:
        return self.lake.table(self.study, name)


@driver_on_cpu()
def run(
    pipeline: str | os.PathLike[str],
    *,
    name: str | None = None,
    lake: Lake | str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    until: str = STAGES[-1],
    address: str | None = None,
    replace: bool = False,
) -> Outcome:
    """Do what `bte run` does. `overrides` maps dotted keys to values, as `--set` does."""
    if until not in STAGES:
        raise InputError(f"There is no stage {until!r}. {suggest(until, STAGES)}")
    stages = STAGES[: STAGES.index(until) + 1]
    lake = Lake.of(lake)
    request = settings.load(pipeline, overrides or {}, lake)
    config = request.config
    study = lake.place(request.default_name if name is None else name)
    update: Callable[[], None]
    if request.origin and request.origin.record().imported:
        if replace or study.name != request.origin.name:
            raise InputError(
                f"Study {request.origin.name!r} was imported, so --name and --replace could not "
                "make its episodes again. Use them with `bte import`."
            )
        update = partial(readmit_import, study, config)
    else:
        game = find_game(config)
        update = partial(admit, study, config, game, resolve(request, game), replace)
    with Cluster(address, config.gpus) as cluster:
        if cluster.foreign or config.gpus or config.train.workers > 1:
            (capacity := cluster.capacity()).check()
            if "train" in stages:
                capacity.for_training(config.train.workers)
        with study.writing() as confirm, cluster.working_on(study, config.code):
            before = study.record().config if study.exists and not replace else config
            update()
            if changes := settings.changes(before, config):
                say("note", f"Study {study.name!r} changes {changes}. Nothing is deleted.")
            job = Job(study, study.record())
            for sentence in duplicates(job.record):
                say("note", sentence)
            computed = [
                stage
                for stage in stages
                if patiently(study, partial(_bring_up_to_date, stage, job, cluster, confirm))
            ]
            if "report" in stages:
                study.show_report(job.result("report").folder.read(REPORT))
    report = study.folder.url(REPORT) if "report" in stages else None
    return Outcome(lake, study.name, stages, computed, report)


def _bring_up_to_date(stage: str, job: Job, cluster: Cluster, confirm: Confirm) -> bool:
    """Return whether the stage had work to do."""
    confirm()

    def run_stage() -> Any:
        # On demand, so that a finished run skips the imports too.
        return importlib.import_module(f"bte_pipelines.stages.{stage}").run(job, cluster)

    if stage == "collect":
        worked = bool(run_stage())
    elif stage == "population":
        if worked := bool(job.untrained):
            say(stage, f"no best response yet, so training for: {', '.join(job.untrained)}")
            run_stage()
    else:
        result = job.result(stage)
        if worked := not result.sealed or bool(result.damaged()):
            result.reopen()
            run_stage()
            confirm()
            result.seal()
    if not worked:
        say(stage, "nothing to train" if stage == "population" else "up to date")
    return worked
