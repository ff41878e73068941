"""Comparing the levels of a factor, and forgetting a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bte_pipelines.api.answers import Answer, open_inputs
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.missing import require_whole
from bte_pipelines.engine.plan import keyed, with_keys_renewed
from bte_pipelines.engine.runner import bring_up_to_date, compute_unless_sealed
from bte_pipelines.executors.choice import executor_for
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.report.page import show_report
from bte_pipelines.stages.compare import compare as compare_stage
from bte_pipelines.stages.compare import publish_comparison
from bte_pipelines.stages.metrics import metrics as metrics_stage
from bte_pipelines.tables.comparable import check_names, comparable
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import Comparison
from bte_storage import Lake
from bte_storage.lake import Where
from bte_storage.replacement import writing


@driver_on_cpu()
def compare(
    study: str,
    by: str,
    *,
    metrics: Sequence[str] = (),
    targets: Sequence[str] = (),
    unit: str | None = None,
    where: str | None = None,
    hold: Sequence[str] | None = None,
    lake: Where = None,
    address: str | None = None,
) -> Answer:
    """Do what `bte compare` does. Its tables are `conditions`, `contrasts` and `importance`.

    The first of its notes is the answer. `hold=[]` holds nothing fixed.
    """

    found = Lake.of(lake).study(study)
    asked = Comparison(
        by=by,
        metrics=_distinct(metrics),
        targets=_distinct(targets),
        unit=unit,
        where=(where or "").strip() or None,
        hold=None if hold is None else _distinct(hold),
    )
    with executor_for(address) as executor, writing(found) as confirm:
        inputs = open_inputs(found)
        require_whole(found, inputs)
        asked = check_names(inputs, asked)
        found.save(record := with_keys_renewed(found, inputs.record, metrics_stage))
        with executor.working_on(found, record.config.code):
            bring_up_to_date(metrics_stage, found, Inputs.of(found, record), executor, confirm)
        # The record is saved only afterwards, so that a comparison that fails is not remembered.
        record.comparisons[by] = asked
        inputs = Inputs.of(found, with_keys_renewed(found, record, compare_stage))
        result = compare_stage.output(found, inputs.record, by)
        if not result.table_urls("conditions"):
            # Loaded here, to refuse what the stage would only note.
            loaded = partial(publish_comparison, comparable(inputs, asked))
            stage = replace(compare_stage, run=loaded)
            compute_unless_sealed(stage, inputs, result, executor, confirm)
        for each in record.all_comparisons:
            output = compare_stage.output(found, inputs.record, each.by)
            compute_unless_sealed(compare_stage, inputs, output, executor, confirm)
        found.save(inputs.record)
        return Answer(result, result.notes(), show_report(found, inputs.record))


def remove_comparison(study: str, by: str, *, lake: Where = None) -> str:
    """Do what `bte compare --remove` does, and return where the report is. Its files stay."""
    found = Lake.of(lake).study(study)
    with writing(found):
        record = found.record()
        if not record.comparisons.pop(by, None):
            raise InputError(
                f"Study {study!r} remembers no comparison by {by[:100]!r}. "
                + suggest(by, record.comparisons)
            )
        # A study's standing comparison goes back to its default.
        standing = {n: k for n, k in keyed(found, record).keys.items() if n == f"compare/{by}"}
        record.keys = {n: k for n, k in record.keys.items() if n != f"compare/{by}"} | standing
        found.save(record)
        return show_report(found, record)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
