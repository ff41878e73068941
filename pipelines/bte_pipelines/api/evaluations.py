"""Scoring egos against a study's teammates."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bte_pipelines.api.answers import Answer, open_inputs, with_checked_code
from bte_pipelines.config import settings
from bte_pipelines.config.entries import prepared_egos
from bte_pipelines.config.relocation import relocated
from bte_pipelines.engine.capabilities import CHANCES, POLICIES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.missing import require_whole
from bte_pipelines.engine.plan import with_keys_renewed
from bte_pipelines.engine.runner import bring_up_to_date, compute_unless_sealed
from bte_pipelines.executors.base import Executor
from bte_pipelines.executors.choice import executor_for
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.progress import say
from bte_pipelines.report.page import show_report
from bte_pipelines.sources.rollouts import egos as ego_runs
from bte_pipelines.sources.rollouts.loading import Loader
from bte_pipelines.stages.ceiling import ceiling
from bte_pipelines.stages.evaluate import EGOS, OPTIONAL
from bte_pipelines.stages.evaluate import evaluate as evaluate_stage
from bte_pipelines.stages.stats import stats
from bte_schemas.errors import InputError, suggest
from bte_storage import Lake, Study
from bte_storage.lake import Where
from bte_storage.locks import Confirm
from bte_storage.replacement import writing
from bte_storage.views import Views


@driver_on_cpu()
def evaluate(
    study: str,
    egos: Mapping[str, object] | None = None,
    *,
    episodes: int | None = None,
    lake: Where = None,
    address: str | None = None,
) -> Answer:
    """Do what `bte evaluate` does. `egos` gives each name a policy, or a list with one a run."""
    found = Lake.of(lake).study(study)
    given = prepared_egos({} if egos is None else egos, Path.cwd(), study)
    with executor_for(address) as executor, writing(found) as confirm:
        if not (inputs := open_inputs(found)).has(POLICIES):
            raise InputError(f"Study {study!r} has no policies for an ego to play with.")
        if inputs.untrained:
            raise InputError(f"Some policies are not trained yet. Run `bte run {study}` first.")
        inputs = _with_egos(found, inputs, given, episodes)
        folders = {run.folder for runs in inputs.record.egos.values() for run in runs}
        with executor.working_on(found, inputs.config.code, *folders):
            record = _with_what_it_needs(found, inputs, executor, confirm).record
            record = with_keys_renewed(found, record, evaluate_stage)
            output = evaluate_stage.output(found, record, EGOS)
            compute_unless_sealed(
                evaluate_stage, Inputs.of(found, record), output, executor, confirm
            )
        if not output.table_names():
            raise InputError(" ".join(output.notes()))
        # Only now, so that an ego that fails is not remembered. What it played is kept.
        found.save(record)
        return Answer(output, output.notes(), show_report(found, record))


def remove_ego(study: str, name: str | Sequence[str], *, lake: Where = None) -> str:
    """Do what `bte evaluate --remove` does, and return where the report is. Its files stay."""
    found = Lake.of(lake).study(study)
    with writing(found):
        runs = ego_runs.stored_runs(found, record := relocated(found))
        for ego in [name] if isinstance(name, str) else dict.fromkeys(name):
            if not runs.pop(ego, None):
                raise InputError(f"Study {study!r} has no ego {ego[:100]!r}. {suggest(ego, runs)}")
        ego_runs.remember(found, record, runs)
        found.save(record := with_keys_renewed(found, record, evaluate_stage))
        if not runs:
            return show_report(found, record)
    return evaluate(study, lake=lake).report


def _with_egos(
    study: Study, inputs: Inputs, given: Mapping[str, object], episodes: int | None
) -> Inputs:
    """Every policy is loaded and tried before any plays."""
    count = {} if episodes is None else {"evaluate.episodes": episodes}
    asked = settings.with_keys(inputs.config, {"egos": given, "code": str(Path.cwd()), **count})
    if not (given or inputs.record.egos):
        raise InputError(f"Study {study.name!r} has no egos yet. Give one, as --ego NAME=POLICY.")
    inputs = with_checked_code(study, inputs) if given else inputs
    record = relocated(study)
    runs = ego_runs.stored_runs(study, record)
    for ego, entries in (asked.egos or {}).items():
        loader, earlier = Loader(asked, inputs.game), runs.get(ego, [])
        runs[ego] = ego_runs.joined(earlier, [ego_runs.load_run(loader, ego, e) for e in entries])
        if 0 < len(earlier) < len(runs[ego]):
            say("note", f"{ego} now has {len(runs[ego])} runs. --remove forgets an ego.")
    whole = {ego: [run.entry for run in own] for ego, own in runs.items()}
    record.config = settings.with_keys(record.config, {"egos": whole, **count})
    ego_runs.remember(study, record, runs)
    record.bounds |= dict(ego_runs.jaxaht_bounds(record.config))
    return Inputs.of(study, record)


def _with_what_it_needs(
    study: Study, inputs: Inputs, executor: Executor, confirm: Confirm
) -> Inputs:
    """The pairs' returns, to find each teammate's best partner, and the exact distances."""
    collected = not Views(study, inputs.record).uncollected()
    wanted = {
        "pairs": not inputs.record.has_best_responses,
        "distances": collected and inputs.has(CHANCES),
    }
    for stage, view in ((stats, "pairs"), (ceiling, "distances")):
        if wanted[view] and not inputs.is_ready(view):
            require_whole(study, inputs)
            inputs = Inputs.of(study, with_keys_renewed(study, inputs.record, stage))
            bring_up_to_date(stage, study, inputs, executor, confirm)
    inputs.record.evaluated_without = [view for view in OPTIONAL if not inputs.is_ready(view)]
    for view in {"pairs", *OPTIONAL}:
        if inputs.is_ready(view):
            Views(study, inputs.record).verify_result(view)
    return inputs
