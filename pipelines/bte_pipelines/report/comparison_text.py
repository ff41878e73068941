"""A comparison and the spy tables as text, for the terminal and the report alike."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from bte.analysis.compare.contrasts import Contrasted
from bte.analysis.compare.design import Design
from bte.analysis.compare.measures import HORIZON
from bte.analysis.intervals import ALPHA
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.text_table import (
    MOST_PRINTED_ROWS,
    Cell,
    TextTable,
    decimals,
    estimate,
    interval_of,
    number,
    or_undefined,
)
from bte_pipelines.report.text_tables import partner_words
from bte_pipelines.tables.comparable import no_energy
from bte_schemas.record import SCRIPTED, Comparison, StudyRecord
from bte_schemas.tables import Row
from bte_storage.results import Result

OUTCOMES = {
    "aborted": "Aborted by the endpoint or the budget, and left out until a run resumes them",
    "cut_short": "Unfinished sooner than any of RPLH's limits allows, and counted as unfinished",
}
_LEVELS_ACROSS = 3
_TERMS = {
    "converged": "converged is the share of episodes in which the task was done.",
    "responses": "A response is one step of the team, with or without a legal plan.",
    ("auc_", "slope_"): "auc_ and slope_ are the area and the trend of the distance to the goal.",
}


def whose_agents(record: StudyRecord) -> str:
    return f" ({record.agents} agents)" if record.agents else ""


def who_played(record: StudyRecord) -> str:
    if record.agents == SCRIPTED:
        return "The agents are scripted. These figures show the method, and say nothing about LLMs."
    return (
        "The trials are imported logs." if record.imported else f"The agents are {record.agents}."
    )


def level_name(record: StudyRecord, factor: str, level: str) -> str:
    """A level as it reads without its factor's name above it."""
    if level in ("true", "false"):
        partner = partner_words(record)[1]
        own = f"own {partner}", f"other {partner}"
        named = {"own_br": own, "spies": ("spies", "no spies")}
        return named[factor][level == "false"] if factor in named else f"{factor}={level}"
    return f"{factor}={level}" if re.fullmatch(r"-?[\d.]+(e-?\d+)?|unknown", level) else level


def subject(record: StudyRecord, asked: Comparison) -> str:
    return f"by {asked.by}{f' where {asked.where}' * bool(asked.where)}{whose_agents(record)}"


def counted_units(unit: str, row: Row) -> str:
    count = row["units"] or row["n"] + row["n_versus"]
    plain = unit.replace("start_state", "start state")
    if re.fullmatch(r"[a-z ]*[a-rt-w]", plain) and not re.search("(ch|sh|[^e]ed)$", plain):
        return f"{count:,} {plain}{'s' * (count != 1)}"
    return f"{count:,} value{'s' * (count != 1)} of {unit}"


def notes(
    inputs: Inputs,
    design: Design,
    found: Contrasted,
    importance: pl.DataFrame,
    available: Sequence[str],
) -> Iterator[str]:
    yield from design.notes
    if len(contrasts := found.contrasts):
        yield (
            f"The unit of intervals and tests is the {design.unit}. An effect is the first level's "
            "mean minus the second's, and paired means that both were measured on the same units."
        )
        yield (
            "p is the chance of so large an effect if the levels did not differ. Holm p allows for "
            "all the table's tests, and the intervals do not."
        )
        if contrasts["p_value"].has_nulls():
            yield "A test is undefined where a level has under two units that can be compared."
    shown = set(found.means["metric"])
    yield from (
        meaning for start, meaning in _TERMS.items() if any(m.startswith(start) for m in shown)
    )
    if HORIZON in found.means["scope"]:
        yield (
            f"The horizon is {inputs.horizon} steps, and an unfinished episode counts as taking "
            "them all. Converged-only means leave those out, so they are not tested."
        )
    if "auc_norm1" not in available:
        yield no_energy(inputs)
    if importance.is_empty():
        yield "No forest was fitted: it needs 10 episodes, and factors and a target that vary."
    else:
        yield "Permutation importance is the held-out R2 that is lost by shuffling a feature."
    for target in importance.filter(~pl.col("predictive"))["target"].unique(maintain_order=True):
        yield f"The forest for {target} predicts nothing held out, so ignore its importances."


def tables(result: Result, record: StudyRecord, asked: Comparison) -> list[TextTable]:
    if not result.table_urls("conditions"):
        return []
    contrasts, importance = (result.scan(name).collect() for name in ("contrasts", "importance"))
    made = [
        _contrasts(contrasts, record, asked),
        *mean_tables(result, record, asked),
        _importance(importance, subject(record, asked)),
    ]
    return [table for table in made if table.rows]


def mean_tables(result: Result, record: StudyRecord, asked: Comparison) -> list[TextTable]:
    """A few levels to a table, so that each fits a screen."""
    if not result.table_urls("conditions"):
        return []
    means = result.scan("conditions").collect()
    title = f"Means {subject(record, asked)}, with 95% intervals"
    named = {x: level_name(record, asked.by, x) for x in means["level"].unique(maintain_order=True)}
    if len(levels := list(named.values())) > 2 * _LEVELS_ACROSS:
        rows = [
            [f"{r['metric']}, {r['scope']}", named[r["level"]], _sized(r, "mean"), f"{r['n']:,}"]
            for r in means.to_dicts()
        ]
        return [TextTable(title, ["metric", "level", "mean", "n"], rows)]
    cells = {
        f"{metric}, {scope}": [f"{_sized(row, 'mean')} n={row['n']:,}" for row in part.to_dicts()]
        for (metric, scope), part in means.group_by("metric", "scope", maintain_order=True)
    }
    blocks = [slice(at, at + _LEVELS_ACROSS) for at in range(0, len(levels), _LEVELS_ACROSS)]
    return [
        TextTable(title, ["metric", *levels[at]], [[name, *row[at]] for name, row in cells.items()])
        for at in blocks
    ]


def condition_tables(inputs: Inputs) -> list[TextTable]:
    """The means of a BoxNet study's standing comparison."""
    return mean_tables(
        inputs.result("conditions", "condition"), inputs.record, inputs.record.all_comparisons[0]
    )


def kept_suspicions(inputs: Inputs) -> pl.DataFrame:
    """`detection`, without the standard system's conditions, whose planners keep none."""
    standard = (
        inputs.table("metrics")
        .group_by("condition")
        .agg(pl.col("system").eq_missing("standard").all())
    )
    rows = inputs.table("detection").join(standard, on="condition", maintain_order="left")
    return rows.filter((pl.col("suspected") > 0) | ~pl.col("system")).collect()


def spy_tables(inputs: Inputs) -> list[TextTable]:
    whose, model = whose_agents(inputs.record), inputs.record.sentence_model
    suspected = {
        "condition": "{condition}",
        "trials": "{trials}",
        "spies named": "{caught} of {spies}",
        "by chance": or_undefined("caught_by_chance", ".1f"),
        "honest named": "{accused} of {honest}",
        **{name: interval_of(name) for name in ("precision", "recall")},
        "spies' similarity": or_undefined("spy_similarity"),
        "honest agents'": or_undefined("honest_similarity"),
    }
    similar: dict[str, Cell] = {
        "condition": "{condition}",
        "about": lambda row: row["about"] + " (spy)" * bool(row["is_spy"]),
        "count": "{count}",
        **{name: or_undefined(name) for name in ("mean", "std", "min", "q25", "q50", "q75", "max")},
    }
    summary = inputs.table("similarity_summary").filter(pl.col("count") > 0).collect()
    made = [
        TextTable.of(f"Who was suspected{whose}", kept_suspicions(inputs), suspected),
        TextTable.of(f"Similarity to RPLH's sentences, by {model}{whose}", summary, similar),
    ]
    return [table for table in made if table.rows]


def _sized(row: Row, name: str) -> str:
    return estimate(row, name, decimals(row, name))


def _contrasts(contrasts: pl.DataFrame, record: StudyRecord, asked: Comparison) -> TextTable:
    if len(contrasts) > MOST_PRINTED_ROWS:
        contrasts = contrasts.sort("p_value", nulls_last=True, maintain_order=True)
    return TextTable(
        f"Contrasts {subject(record, asked)}. * marks a Holm-corrected p under {ALPHA}",
        ["contrast", "metric", "means compared", "effect", "p", "Holm p", "", "n", "units"],
        [
            [
                " vs ".join(level_name(record, asked.by, row[s]) for s in ("level", "versus")),
                row["metric"],
                " vs ".join(number(row[name], ".4g") for name in ("mean", "mean_versus")),
                _sized(row, "effect"),
                *(number(row[name], ".2g") for name in ("p_value", "p_holm")),
                "*" * (row["p_holm"] is not None and row["p_holm"] < ALPHA),
                f"{row['n']:,} + {row['n_versus']:,}",
                counted_units(row["unit"], row) + ", paired" * row["paired"],
            ]
            for row in contrasts.to_dicts()
        ],
    )


def _importance(importance: pl.DataFrame, by: str) -> TextTable:
    columns: dict[str, Cell] = {
        **{name: f"{{{name}}}" for name in ("target", "feature")},
        **{name: or_undefined(name) for name in ("impurity", "permutation")},
        "held-out R2": lambda row: (
            f"{row['held_out_r2']:.3f}" + " (predicts nothing)" * (not row["predictive"])
        ),
        "n": "{n:,}",
    }
    return TextTable.of(f"Random-forest importance, for the comparison {by}", importance, columns)
