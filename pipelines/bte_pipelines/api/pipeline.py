"""Running a pipeline: check everything, then do what the lake lacks."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from bte_pipelines.config import settings
from bte_pipelines.engine.inputs import Job
from bte_pipelines.engine.outages import retry_during_outage
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import say
from bte_pipelines.report.page import show_report
from bte_pipelines.sources.rollouts.compatibility import Admit, prepare
from bte_pipelines.sources.rollouts.policies import duplicates
from bte_pipelines.sources.trials.playing import aborted_trials, about_aborted
from bte_pipelines.sources.trials.sentence_model import model_checksum, usable_model
from bte_schemas.config import BOXNET, PipelineConfig
from bte_schemas.errors import InputError, UnfinishedError
from bte_schemas.stages import stages_until
from bte_storage import Lake, Study
from bte_storage.locks import Confirm
from bte_storage.replacement import discard_successor, successor, swap_in_successor, writing
from bte_storage.results import Result
from bte_storage.study import SHARD_LISTING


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
    aborted: list[str]
    """The cause of each trial that a language model did not finish."""

    def table(self, name: str) -> pl.LazyFrame:
        return self.lake.table(self.study, name)


@driver_on_cpu()
def run(
    pipeline: str | os.PathLike[str],
    *,
    name: str | None = None,
    lake: Lake | str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    until: str = "report",
    address: str | None = None,
    replace: bool = False,
) -> Outcome:
    """Do what `bte run` does. `overrides` maps dotted keys to values, as `--set` does."""
    lake = Lake.of(lake)
    request = settings.load(pipeline, overrides or {}, lake, name)
    config = request.config
    stages = stages_until(until, config.game == BOXNET, request.imported)
    study = lake.place(request.default_name if name is None else name)
    admit = prepare(request, study, replace, until)
    sentence_model = usable_model(config.similarity) if "spies" in stages else None
    with Cluster(address, config.gpus) as cluster:
        if cluster.foreign or config.gpus or config.train.workers > 1:
            (capacity := cluster.capacity()).check()
            if "train" in stages:
                capacity.for_training(config.train.workers)
        with writing(study, replace) as confirm:
            replacing = replace and (study.exists or study.folder.has(SHARD_LISTING))
            target = successor(study) if replacing else study
            with cluster.working_on(study, config.code):
                if replacing:
                    _admit_successor(study, admit, config)
                else:
                    _admit(study, admit, config)
                job = Job(target, target.record())
                stages = job.stages_until(until)
                if "spies" in stages:
                    checksum = sentence_model and model_checksum(sentence_model)
                    job.amend(sentence_model=sentence_model, sentence_model_checksum=checksum)
                for sentence in duplicates(job.record):
                    say("note", sentence)
                computed = [s for s in stages if bring_up_to_date(s, job, cluster, confirm)]
            aborted = list(aborted_trials(target, job.record).values())
            if replacing and aborted:
                raise UnfinishedError(
                    f"Study {study.name!r} is unchanged, as its replacement is unfinished. "
                    + about_aborted(aborted)
                )
            if replacing:
                swap_in_successor(study)
            report = show_report(Job(study, job.record)) if "report" in stages else None
    return Outcome(lake, study.name, stages, computed, report, aborted)


def _admit(study: Study, admit: Admit, config: PipelineConfig) -> None:
    before = study.record().config if study.exists else config
    admit(study)
    if changes := settings.changes(before, config):
        say("note", f"Study {study.name!r} changes {changes}. Nothing is deleted.")


def _admit_successor(study: Study, admit: Admit, config: PipelineConfig) -> None:
    """Go on with a replacement that was interrupted, if it is the one that is asked for."""
    say("note", f"Study {study.name!r} stays as it is until its replacement is finished.")
    with suppress(FileNotFoundError, InputError):
        begun = successor(study).record().config
        # Trials that were paid for are worth keeping, even if fewer are now asked for.
        if config.llm or (begun.names, begun.episodes) == (config.names, config.episodes):
            admit(successor(study))
            return
    discard_successor(study)
    admit(successor(study))


def bring_up_to_date(stage: str, job: Job, cluster: Cluster, confirm: Confirm) -> bool:
    """Return whether the stage had work to do."""

    def run_stage(*arguments: Any) -> Any:
        # On demand, so that a finished run skips the imports too.
        return importlib.import_module(f"bte_pipelines.stages.{stage}").run(job, *arguments)

    def attempt() -> bool:
        confirm()
        if stage == "collect":
            return bool(run_stage(cluster))
        if stage == "population":
            if worked := bool(job.untrained):
                say(stage, f"no best response yet, so training for: {', '.join(job.untrained)}")
                run_stage(cluster)
            return worked
        if stage != "compare":
            return compute_unless_sealed(job.result(stage), partial(run_stage, cluster), confirm)
        results = {asked: job.result(f"compare/{asked.by}") for asked in job.record.all_comparisons}
        return bool(
            sum(
                compute_unless_sealed(r, partial(run_stage, asked, r), confirm)
                for asked, r in results.items()
            )
        )

    worked = retry_during_outage(job.study, attempt)
    if not worked and (stage != "compare" or job.record.all_comparisons):
        say(stage, "nothing to train" if stage == "population" else "up to date")
    return worked


def compute_unless_sealed(result: Result, work: Callable[[], None], confirm: Confirm) -> bool:
    """Do the work and seal its result, unless that is there and whole."""
    if result.sealed and not result.damaged():
        return False
    result.reopen()
    work()
    confirm()
    result.seal()
    return True
