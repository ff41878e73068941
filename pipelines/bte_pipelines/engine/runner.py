"""Running one stage: what the lake holds is kept, and the rest is computed and sealed."""

from dataclasses import replace

from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.outages import retry_during_outage
from bte_pipelines.engine.plan import Plan
from bte_pipelines.engine.stage import Output, Stage
from bte_pipelines.engine.writer import StudyWriter
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import say
from bte_storage import Study
from bte_storage.locks import Confirm


def bring_up_to_date(
    stage: Stage, study: Study, inputs: Inputs, executor: Executor, confirm: Confirm
) -> bool:
    """Return whether it had work to do. `confirm` checks that this run still holds the study."""
    variants = list(stage.variants(inputs.record)) if stage.variants else [""]

    def attempt() -> bool:
        confirm()
        if stage.grows:
            writer = StudyWriter(study, inputs.record)
            stage.run(inputs, writer, executor)  # type: ignore[arg-type]
            return writer.changed
        outputs = (stage.output(study, inputs.record, variant) for variant in variants)
        return bool(
            sum(compute_unless_sealed(stage, inputs, o, executor, confirm) for o in outputs)
        )

    worked = retry_during_outage(study, attempt)
    if variants and not worked:
        say(stage.name, stage.grows or "up to date")
    return worked


def compute_unless_sealed(
    stage: Stage, inputs: Inputs, output: Output, executor: Executor, confirm: Confirm
) -> bool:
    if output.finished:
        return False
    upstream = Plan(inputs.capabilities).upstream([*stage.needs, *stage.consults])
    output.reopen()
    stage.run(replace(inputs, readable={s.name for s in upstream}), output, executor)  # type: ignore[arg-type]
    confirm()
    output.seal()
    return True
