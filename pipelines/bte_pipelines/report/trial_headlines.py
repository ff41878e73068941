"""The findings of a BoxNet study, in a few plain sentences."""

from collections.abc import Iterator

import polars as pl

from bte.analysis.intervals import ALPHA
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.comparison_text import counted_units, kept_suspicions, who_played
from bte_pipelines.report.contrast_sentences import contrast_in_words, how_sure
from bte_schemas.tables import Row


def of_trials(inputs: Inputs) -> dict[str, list[str]]:
    return {
        "Who played?": [who_played(inputs.record), *_outcomes(inputs)],
        "Does reasoning about others help against spies?": [*_systems(inputs)],
        "Are spies caught?": [*_detection(inputs)],
    }


def _outcomes(inputs: Inputs) -> Iterator[str]:
    outcomes = inputs.table("metrics").group_by("outcome").len().sort("outcome").collect().rows()
    yield f"Trials: {', '.join(f'{n} {outcome}'.replace('_', ' ') for outcome, n in outcomes)}."
    steps, planned = (
        inputs.table("metrics").select(pl.sum("responses", "responses_with_plan")).collect().row(0)
    )
    if planned < steps:
        yield f"{steps - planned} of {steps} steps failed: no legal plan was found."


def _systems(inputs: Inputs) -> Iterator[str]:
    found = inputs.table("spy_contrasts").drop_nulls("effect").collect()
    rows = {(row["factor"], row["metric"]): row for row in found.to_dicts()}
    if steps := rows.get(("system", "responses")):
        done = rows["system", "converged"]
        units = counted_units(steps["unit"], steps) + ", paired" * steps["paired"]
        yield f"With spies, {_verdict(steps, done)} ({units})."
        yield (
            f"It takes {steps['mean']:.1f} responses against {steps['mean_versus']:.1f}, with an "
            f"unfinished trial counted as {inputs.horizon}{_gap(steps, 'fewer', 'more', 1)}."
        )
        yield (
            f"It converges in {done['mean']:.0%} of trials against {done['mean_versus']:.0%}"
            f"{_gap(_in_points(done), 'points lower', 'points higher', 0)}."
        )
    else:
        yield (
            "Whether the agent system beats the standard one with spies is not known: that takes "
            "finished trials of both, with spies and otherwise alike."
        )
    if cost := rows.get(("spies", "responses")):
        yield f"Within each system, {contrast_in_words(inputs.record, 'spies', cost)}"


def _verdict(steps: Row, done: Row) -> str:
    if steps["p_holm"] is None:
        return "there are too few trials to test the agent system against the standard one"
    gains = {
        sign * row["effect"] > 0 for sign, row in ((-1, steps), (1, done)) if row["p_holm"] < ALPHA
    }
    if len(gains) == 2:
        return "the agent system beats the standard one in one way and loses in another"
    how = (
        "beats" if True in gains else "does worse than" if gains else "does not clearly differ from"
    )
    return f"the agent system {how} the standard one"


def _in_points(row: Row) -> Row:
    ends = ("effect", "effect_low", "effect_high")
    return row | {name: 100 * row[name] for name in ends if row[name] is not None}


def _gap(row: Row, less: str, more: str, digits: int) -> str:
    if row["p_holm"] is None:
        return ""
    sign, way = (-1, less) if row["effect"] < 0 else (1, more)
    return f": {abs(row['effect']):.{digits}f} {way} ({how_sure(row, sign)})"


def _detection(inputs: Inputs) -> Iterator[str]:
    counts = "caught", "spies", "accused", "honest", "caught_by_chance"
    caught, spies, accused, honest, by_chance = (
        kept_suspicions(inputs).select(pl.sum(*counts)).row(0)
    )
    if spies or accused:
        yield (
            f"Where planners keep suspicions, they named {caught} of {spies} spies, and accused "
            f"{accused} of {honest} honest agents. Naming as many at random would catch "
            f"{by_chance:.1f} spies."
        )
