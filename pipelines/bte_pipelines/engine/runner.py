"""Running one stage: what the lake holds is kept, and the rest is computed and sealed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from bte_pipelines.config.relocation import modules_named
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.outages import retry_during_outage
from bte_pipelines.engine.plan import Plan
from bte_pipelines.engine.stage import Output, Stage
from bte_pipelines.engine.writer import StudyWriter
from bte_pipelines.executors.base import Executor
from bte_pipelines.memory import release_memory
from bte_pipelines.progress import say
from bte_pipelines.threads import in_background, wait_for
from bte_storage import Study
from bte_storage.locks import Confirm


def run_stages(
    stages: Sequence[Stage], study: Study, inputs: Inputs, executor: Executor, confirm: Confirm
) -> list[str]:
    """Return those that had work to do."""
    plan, worked = Plan(inputs.capabilities), dict[str, bool]()

    def run(stage: Stage) -> None:
        if stage.name not in worked:
            worked[stage.name] = bring_up_to_date(stage, study, inputs, executor, confirm)

    def needed_by(stage: Stage) -> list[Stage]:
        return plan.upstream([*stage.needs, *stage.consults])

    for slow in (stage for stage in stages if stage.slow_to_start):
        # A fault in a user's code must show before training, and not after.
        first = [s for s in stages if s.plays(inputs)] if modules_named(inputs.config) else []
        free = [s for s in stages if s is not slow and slow not in needed_by(s)]
        for stage in (s for s in free if s.grows or s in first or s in needed_by(slow)):
            run(stage)
        if not slow.output(study, inputs.record).finished and executor.has_room_beside_training():
            with _meanwhile(partial(run, slow)):
                for stage in (s for s in free if not any(x.bulky for x in [s, *needed_by(s)])):
                    run(stage)
    for stage in stages:
        run(stage)
    return [stage.name for stage in stages if worked[stage.name]]


@contextmanager
def _meanwhile(work: Callable[[], None]) -> Iterator[None]:
    outcome = in_background(work)
    try:
        yield
    except Exception:
        # Left behind, the thread would call on a Ray that has stopped, which starts another.
        wait_for(outcome)
        raise
    wait_for(outcome).result()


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
    release_memory()
    return True
