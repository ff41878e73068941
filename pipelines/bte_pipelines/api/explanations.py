"""Explaining how two teammates, labels or clusters differ, and forgetting an explanation."""

from dataclasses import replace

from bte_pipelines.api.answers import Answer, open_inputs
from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.missing import require_collected
from bte_pipelines.engine.plan import with_keys_renewed
from bte_pipelines.engine.runner import compute_unless_sealed
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.executors.in_process import InProcessExecutor
from bte_pipelines.report.page import show_report
from bte_pipelines.stages.explain import explain as explain_stage
from bte_pipelines.stages.explain import explain_anew
from bte_pipelines.tables.columns import factors_of, own_columns
from bte_pipelines.tables.sides import CLUSTER, levels_of
from bte_schemas.errors import InputError, listed, suggest
from bte_schemas.record import Explanation
from bte_storage import Lake
from bte_storage.lake import Where
from bte_storage.replacement import writing
from bte_storage.views import Views


@driver_on_cpu()
def explain(
    study: str, teammate: str | int, other: str | int, *, by: str | None = None, lake: Where = None
) -> Answer:
    """Do what `bte explain` does. Its tables are `differences` and `disagreements`."""
    found = Lake.of(lake).study(study)
    with writing(found) as confirm:
        if not (inputs := open_inputs(found)).has(TEAMMATES):
            raise InputError(f"Study {study!r} has trials, and no teammates. Use `bte compare`.")
        require_collected(found, inputs)
        asked, record = (
            _resolved(inputs, [str(teammate).strip(), str(other).strip()], by),
            inputs.record,
        )
        if asked.by == CLUSTER and not record.labelled:
            Views(found, record).verify_result("clusters")
        record.explanations = list(dict.fromkeys([*record.explanations, asked]))
        # The record is saved only afterwards, so that one that fails is not remembered.
        inputs = Inputs.of(found, with_keys_renewed(found, record, explain_stage))
        result = explain_stage.output(found, inputs.record, asked.name)
        compute_unless_sealed(
            replace(explain_stage, run=explain_anew), inputs, result, InProcessExecutor(), confirm
        )
        found.save(inputs.record)
        return Answer(result, result.notes(), show_report(found, inputs.record))


def remove_explanation(
    study: str, teammate: str | int, other: str | int, *, lake: Where = None
) -> str:
    """Do what `bte explain --remove` does, and return where the report is. Its files stay."""
    found, names = Lake.of(lake).study(study), {str(teammate), str(other)}
    with writing(found):
        record = found.record()
        spellings = names, {f"{CLUSTER} {name}" for name in names}
        if not (gone := [asked for asked in record.explanations if set(asked.sides) in spellings]):
            raise InputError(
                f"Study {study!r} remembers no explanation of {listed(sorted(names))}."
            )
        for asked in gone:
            record.explanations.remove(asked)
            record.keys.pop(f"{explain_stage.name}/{asked.name}", None)
        found.save(record)
        return show_report(found, record)


def _resolved(inputs: Inputs, names: list[str], by: str | None) -> Explanation:
    """By default they are teammates, else clusters, else values of the one column that has both."""
    if names[0] == names[1]:
        raise InputError(f"Both are {names[0][:100]!r}. Name two that differ.")
    clustered = [CLUSTER] * (
        not inputs.record.labelled and (by == CLUSTER or inputs.is_ready("clusters"))
    )
    columns = [*clustered, *factors_of(inputs), *(own_columns(inputs) if by else ())]
    if by and by not in columns:
        raise InputError(
            f"Study {inputs.name!r} has no column {by[:100]!r}. {suggest(by, columns)}"
        )
    known, fitting = list[str](), []
    for column in [by] if by else dict.fromkeys(["teammate", *columns]):
        known += (levels := levels_of(inputs, column))
        spelled = [_among(levels, name, column) for name in names]
        if all(spelled) and spelled[0] != spelled[1]:
            fitting.append(Explanation(teammate=spelled[0], other=spelled[1], by=column))
            if column in ("teammate", *clustered):
                break
    if len(fitting) > 1:
        raise InputError(
            f"Both are values of {listed([each.by for each in fitting])}. Choose with --by."
        )
    if not (fitting or inputs.record.labelled or clustered):
        raise InputError(f"Study {inputs.name!r} has no clusters yet. Run it first.")
    for name in (name for name in names if not fitting and not _among(known, name, CLUSTER)):
        raise InputError(
            f"Study {inputs.name!r} has no {by or 'teammate, label or cluster'} {name[:100]!r}. "
            + suggest(name, list(dict.fromkeys(known))[:200])
        )
    if not fitting:
        raise InputError(f"{listed(names)} are not two values of one column. Name two that are.")
    return fitting[0]


def _among(levels: list[str], name: str, column: str) -> str:
    """A cluster can go by its number, and so can a label that was one."""
    spellings = [name, f"{column} {name.removeprefix(column).lstrip(' _-:=')}"]
    numbered = [level for level in levels if level.rpartition("=")[2] == name]
    return next((x for x in [*spellings, *numbered[: len(numbered) == 1]] if x in levels), "")
