"""One explanation: how two teammates, labels or clusters differ."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from bte.analysis.asking import teammate_chances
from bte.analysis.explanation.checking import LEVELS
from bte.analysis.explanation.choices import Choices, known_choices, learned_choices
from bte.analysis.explanation.findings import differences
from bte.analysis.explanation.sample import Sample
from bte.analysis.explanation.state_rules import StateRules
from bte.analysis.explanation.wording import Finding
from bte.games.tables import PlayError
from bte_pipelines.engine import POLICIES, TEAMMATES, Executor, Inputs, Output, Stage, Table
from bte_pipelines.progress import bar
from bte_pipelines.report.explanation_section import publish_explanation_section
from bte_pipelines.report.page import publish_section
from bte_pipelines.tables.episodes import logged
from bte_pipelines.tables.sides import chosen_episodes, read_sample
from bte_schemas import tables
from bte_schemas.errors import InputError
from bte_schemas.record import Explanation

_STEPS = 60_000
_FEW_UNITS = 5


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    """The study remembers its explanations, so other settings may have left a side no episodes."""
    try:
        explain_anew(inputs, output, executor)
    except InputError as error:
        asked, notes = _asked(inputs, output), [f"This cannot be explained any more. {error}"]
        output.reopen()
        output.mark_incomplete()
        output.publish_notes(notes)
        publish_section(output, "notes", title=" against ".join(asked.sides), notes=notes)


def explain_anew(inputs: Inputs, output: Output, _: Executor) -> None:
    asked = _asked(inputs, output)
    with bar("explain", 3, "parts") as advance:
        chosen = chosen_episodes(inputs, asked.by, asked.sides, _STEPS)
        for name in set(asked.sides) - set(chosen["level"]):
            raise InputError(f"{name!r} has no episodes.")
        sample, rows = read_sample(inputs, chosen)
        choices, notes = _choices(inputs, output, asked, sample, rows)
        advance(1)
        found = differences(sample, choices, asked.sides)
        about = {"factor": asked.by, "teammate": asked.teammate, "other": asked.other}
        ranked = [
            about
            | {"rank": rank, "kind": kind, "features": features, "text": text, "strength": strength}
            | {"value": c.value, "versus": c.versus, "effect": c.effect, "effect_low": c.low}
            | {"effect_high": c.high, "p_holm": c.p_value, "n": c.episodes, "exact": choices.exact}
            for rank, (kind, features, text, c, strength) in enumerate(found, 1)
        ]
        output.publish_rows("differences", ranked)
        advance(1)
        notes = [
            *_verdict(asked, sample, choices, found),
            *_method(inputs, chosen, choices, bool(found)),
            *notes,
        ]
        output.publish_notes([*(finding.text for finding in found), *notes])
        publish_explanation_section(
            inputs, output, asked, sample, choices, chosen, rows, found, notes
        )
        advance(1)


def _asked(inputs: Inputs, output: Output) -> Explanation:
    return next(asked for asked in inputs.record.explanations if asked.name == output.variant)


def _choices(
    inputs: Inputs, output: Output, asked: Explanation, sample: Sample, rows: pa.Table
) -> tuple[Choices, list[str]]:
    notes, stored = [], inputs.record.policies["teammates"]
    known = inputs.has(POLICIES) and asked.by == "teammate"
    if (
        known
        and all(stored[name].gives_chances for name in asked.sides)
        and not inputs.task.actions.values
    ):
        try:
            policies = [inputs.policy("teammates", name) for name in asked.sides]
            asking = teammate_chances(inputs.game, policies, logged(rows, inputs.game))
            return known_choices(sample, *asking), []
        except PlayError as error:
            notes = [str(error.of_candidate(asked.sides))]
        except InputError as error:
            output.mark_incomplete()
            notes = [f"The policies cannot be asked. {error}"]
    return learned_choices(sample, inputs.config.seed), notes


def _verdict(
    asked: Explanation, sample: Sample, choices: Choices, found: list[Finding]
) -> Iterator[str]:
    both = " and ".join(asked.sides)
    if choices.exact and not choices.lead.any():
        yield f"No difference was found: {both} give the same chances in every state that was seen."
        return
    if not found:
        known = (
            f"{both} do choose differently, but no rule about it"
            if choices.exact
            else f"No difference between {both}"
        )
        yield f"{known} holds up on held-out episodes."
        if (
            units := min(
                len(np.unique(sample.unit[sample.held_out & (sample.side == s)])) for s in (0, 1)
            )
        ) < _FEW_UNITS:
            yield (
                f"One of them has only {units} independent episodes or groups to check on, so a "
                "real difference could be missed."
            )
    if choices.exact and any(finding.features for finding in found):
        overall = StateRules(sample, choices, asked.sides).overall().checked.value
        yield f"In all, they choose differently {overall:.{int(overall < 0.1)}%} of the time."


def _method(inputs: Inputs, chosen: pl.DataFrame, choices: Choices, found: bool) -> Iterator[str]:
    held = chosen.filter("held_out")
    grouped = chosen["unit"].n_unique() < len(chosen)
    units = f", of {held['unit'].n_unique():,} values of {inputs.record.group}," * grouped
    checked = f"{len(held):,} episodes{units} that did not suggest it"
    level = f"p under {LEVELS[choices.exact]} allowing for all that were checked"
    if found:
        yield f"Every figure is from {checked}, and has {level}."
    else:
        yield f"Each candidate was checked on {checked}, and none has {level}."
    if inputs.record.group and not grouped and chosen["group"].equals(chosen["episode_id"]):
        yield (
            f"One of them is a single {inputs.record.group}, so this describes these recordings "
            "and no others."
        )
    if choices.exact:
        yield "Both policies were asked what they would do in the states of both their episodes."
    elif found:
        yield (
            "A rule gives what each did. It counts only if a learned model finds that they also "
            "choose differently where the states are alike."
        )


explain = Stage(
    "explain",
    _run,
    needs=["episodes", "clusters"],
    writes={"differences": Table(tables.DIFFERENCES), "disagreements": Table(tables.DISAGREEMENTS)},
    requires=[TEAMMATES],
    variants=lambda record: {asked.name: [asked.name] for asked in record.explanations},
)
