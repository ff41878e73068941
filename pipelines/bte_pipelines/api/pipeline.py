"""Running a pipeline: check everything, then do what the lake lacks."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from bte_pipelines.api.studies import OpenStudy
from bte_pipelines.config import settings
from bte_pipelines.config.relocation import modules_named
from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.plan import Plan, keyed
from bte_pipelines.engine.runner import run_stages
from bte_pipelines.engine.source import Admit, source_of
from bte_pipelines.executors.choice import executor_for
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.progress import say
from bte_pipelines.report.headlines import duplicates
from bte_pipelines.report.page import show_report
from bte_pipelines.sources.trials.playing import about_aborted
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import InputError, UnfinishedError, UserCodeError
from bte_storage import Lake, Study
from bte_storage.replacement import discard_successor, successor, swap_in_successor, writing
from bte_storage.study import SHARD_LISTING

_FEW_STEPS, _USUAL_WIDTH = 1_000_000, 100


@dataclass(frozen=True)
class Outcome(OpenStudy):
    stages: list[str]
    """The stages that were asked for, all of which are now finished."""
    computed: list[str]
    """The stages that computed something in this run."""
    report: str | None
    """Where the report is, unless the run stopped short of it."""
    aborted: list[str]
    """The cause of each trial that a language model did not finish."""


@driver_on_cpu()
def run(
    pipeline: settings.Pipeline,
    *,
    name: str | None = None,
    lake: Lake | str | os.PathLike[str] | None = None,
    overrides: Mapping[str, object] | None = None,
    until: str = "report",
    address: str | None = None,
    replace: bool = False,
) -> Outcome:
    """Do what `bte run` does. `overrides` maps dotted keys to values, as `--set` does.

    A pipeline can also be a dict of a file's keys, in which the game and policies can be objects.
    """
    lake = Lake.of(lake)
    request = settings.load(pipeline, overrides or {}, lake, name)
    config = request.config
    source = source_of(config, request.imported)
    # Whether it has labels is known only from its record, and no early check depends on that.
    expected = Plan(source.capabilities).until(until)
    study = lake.place(request.default_name if name is None else name)
    admit = source.admission(request, study, replace, until)
    with executor_for(address, config.gpus) as executor:
        executor.check()
        facts = {k: v for stage in expected for k, v in stage.prepare(config, executor).items()}
        with writing(study, replace) as confirm:
            replacing = replace and (study.exists or study.folder.has(SHARD_LISTING))
            target = successor(study) if replacing else study
            with executor.working_on(study, config.code, *_guest_folders(study, replace)):
                (_admit_successor if replacing else _admit)(study, admit, config)
                record = keyed(target, target.record().model_copy(update=facts))
                target.save(record)
                for sentence in duplicates(record):
                    say("note", sentence)
                inputs = Inputs.of(target, record)
                stages = Plan(inputs.capabilities).until(until)
                with _noting_user_faults(target):
                    runner = executor.for_little_work() if _is_small(inputs) else executor
                    computed = run_stages(stages, target, inputs, runner, confirm)
            aborted = list(source.unfinished(target, record).values())
            if replacing and aborted:
                raise UnfinishedError(
                    f"Study {study.name!r} is unchanged, as its replacement is unfinished. "
                    + about_aborted(aborted)
                )
            if replacing:
                swap_in_successor(study)
            names = [stage.name for stage in stages]
            report = show_report(study, record) if "report" in names else None
    return Outcome(lake, study.name, names, computed, report, aborted)


def _is_small(inputs: Inputs) -> bool:
    """A user's code and the training of policies can be slow at any size."""
    if not inputs.has(TEAMMATES) or inputs.untrained or modules_named(inputs.config):
        return False
    steps = inputs.record.total * inputs.task.longest
    return steps * max(len(inputs.record.obs.names), _USUAL_WIDTH) <= _FEW_STEPS * _USUAL_WIDTH


def _guest_folders(study: Study, replace: bool) -> set[str]:
    return {run.folder for run in study.record().guests} if study.exists and not replace else set()


@contextmanager
def _noting_user_faults(study: Study) -> Iterator[None]:
    """So that the next run can go on with mended code, which would otherwise be another policy."""
    try:
        yield
    except UserCodeError:
        study.save(study.record().model_copy(update={"failed_in_user_code": True}))
        raise


def _admit(study: Study, admit: Admit, config: PipelineConfig) -> None:
    before = study.record().config if study.exists else config
    admit(study)
    if changes := settings.changes(before, study.record().config):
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
