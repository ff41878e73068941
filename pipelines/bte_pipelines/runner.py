"""Running a pipeline: check everything, then do what the lake lacks."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from bte.games import GAMES
from bte_pipelines import settings
from bte_pipelines.admission import admit
from bte_pipelines.cluster import Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import say
from bte_pipelines.roster import resolve
from bte_schemas.errors import InputError, suggest
from bte_storage import Lake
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
    lake = lake if isinstance(lake, Lake) else Lake(lake)
    request = settings.load(pipeline, overrides or {}, lake)
    config = request.config
    study = lake.place(request.default_name if name is None else name)
    if config.game not in GAMES:
        raise InputError(f"Unknown game {config.game[:100]!r}. {suggest(config.game, GAMES)}")
    roster = resolve(request, GAMES[config.game])
    with Cluster(address) as cluster:
        if "train" in stages and config.train.workers > 1:
            cluster.cpus_each(config.train.workers)
        with study.writing():
            admit(study, config, GAMES[config.game], roster, replace)
            job = Job(study, study.record())
            computed = [stage for stage in stages if _bring_up_to_date(stage, job, cluster)]
            if "report" in stages:
                study.show_report(job.result("report").folder.read(REPORT))
    report = study.folder.url(REPORT) if "report" in stages else None
    return Outcome(lake, study.name, stages, computed, report)


def _bring_up_to_date(stage: str, job: Job, cluster: Cluster) -> bool:
    """Return whether the stage had work to do."""

    def run_stage() -> Any:
        # On demand, so that a finished run skips the imports too.
        return importlib.import_module(f"bte_pipelines.stages.{stage}").run(job, cluster)

    if stage == "collect":
        worked = bool(run_stage())
    elif stage == "population":
        if worked := bool(job.lacking_a_best_response):
            say(stage, f"training best responses to {', '.join(job.lacking_a_best_response)}")
            run_stage()
    else:
        result = job.result(stage)
        if worked := not result.sealed or bool(result.damaged()):
            result.clear()
            run_stage()
            result.seal()
    if not worked:
        say(stage, "up to date")
    return worked
