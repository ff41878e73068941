"""A comparison and the spy tables as text, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from bte.compare.bootstrap import ALPHA
from bte.compare.design import Design
from bte_pipelines.findings import TextTable, estimate
from bte_pipelines.job import Job
from bte_schemas.record import SCRIPTED, StudyRecord
from bte_storage.results import Result

OUTCOMES = {
    "aborted": "Aborted by the endpoint or the budget, and left out until a run resumes them",
    "cut_short": "Unfinished sooner than any of RPLH's limits allows, and counted as unfinished",
}
_LEVELS_ACROSS = 3
_UNITS = {"start_state": "start states", "episode": "episodes"}


def whose(record: StudyRecord) -> str:
    return f" ({record.agents} agents)" if record.agents else ""


def who_played(record: StudyRecord) -> str:
    if record.agents == SCRIPTED:
        return "The agents are scripted. These figures show the method, and say nothing about LLMs."
    return (
        "The trials are imported logs." if record.imported else f"The agents are {record.agents}."
    )


def no_energy(record: StudyRecord) -> str:
    if record.imported:
        return "The game of imported episodes is not known, so they have no energy."
    return f"{record.config.game} defines no goal state to be distant from, so it has no energy."


def notes(
    job: Job,
    design: Design,
    contrasts: pl.DataFrame,
    importance: pl.DataFrame,
    available: Sequence[str],
) -> Iterator[str]:
    if contrasts.is_empty():
        yield f"{design.by} has one level here, so there is nothing to contrast."
    else:
        units = _UNITS.get(design.unit, f"{design.unit}s")
        pairing = ", paired where both levels have them" if contrasts["paired"].any() else ""
        yield f"Intervals and tests resample {units}{pairing}."
        if contrasts["p_value"].has_nulls():
            yield f"A test is undefined where a level has under two {units}."
    yield from design.notes
    if "converged" in available:
        yield (
            f"The horizon is {job.horizon} steps. An unfinished episode counts as taking them all, "
            "and keeps its last energy. Converged-only means, which RPLH gives, leave those out."
        )
    if "auc_norm1" not in available:
        yield no_energy(job.record)
    if importance.is_empty():
        yield "No forest was fitted: it needs 10 episodes, and factors and a target that vary."
    for target in importance.filter(~pl.col("predictive"))["target"].unique(maintain_order=True):
        yield f"The forest for {target} predicts nothing held out, so ignore its importances."


def tables(result: Result) -> list[TextTable]:
    if not result.table_urls("conditions"):
        return []
    contrasts, importance = (result.scan(name).collect() for name in ("contrasts", "importance"))
    by = _subject(result)
    made = [*mean_tables(result), _contrasts(contrasts, by), _importance(importance, by)]
    return [table for table in made if table.rows]


def mean_tables(result: Result) -> list[TextTable]:
    """A few levels to a table, so that each fits a screen."""
    if not result.table_urls("conditions"):
        return []
    means, title = (
        result.scan("conditions").collect(),
        f"Means {_subject(result)}, with 95% intervals",
    )
    levels = means["level"].unique(maintain_order=True).to_list()
    if len(levels) > 2 * _LEVELS_ACROSS:
        rows = [
            [f"{row['metric']}, {row['scope']}", row["level"], _sized(row, "mean"), f"{row['n']:,}"]
            for row in means.to_dicts()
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


def _subject(result: Result) -> str:
    factor, agents = result.scan("conditions").select("factor", "agents").collect().row(0)
    return f"by {factor}" + (f" ({agents} agents)" if agents else "")


def spy_tables(job: Job) -> list[TextTable]:
    """Detection is left out for conditions in which nobody keeps a `spy_model`."""
    found = job.table("detection").filter(pl.col("suspected") > 0).collect().to_dicts()
    summary = job.table("similarity_summary").filter(pl.col("count") > 0).collect().to_dicts()
    figures = ["mean", "std", "min", "q25", "q50", "q75", "max"]
    made = [
        TextTable(
            f"Who was suspected{whose(job.record)}",
            ["condition", "trials", "precision", "recall", "spies' similarity", "honest agents'"],
            [
                [
                    row["condition"],
                    str(row["trials"]),
                    *(estimate(row, name) for name in ("precision", "recall")),
                    *(_number(row[f"{who}_similarity"]) for who in ("spy", "honest")),
                ]
                for row in found
            ],
        ),
        TextTable(
            f"Similarity to RPLH's sentences, by {job.record.sentence_model}{whose(job.record)}",
            ["condition", "about", "count", *figures],
            [
                [
                    row["condition"],
                    row["about"] + " (spy)" * bool(row["is_spy"]),
                    str(row["count"]),
                    *(_number(row[name]) for name in figures),
                ]
                for row in summary
            ],
        ),
    ]
    return [table for table in made if table.rows]


def _number(value: float | None, form: str = ".3f") -> str:
    return "undefined" if value is None else format(value, form)


def _sized(row: dict[str, Any], name: str) -> str:
    size = abs(row[name] or 0)
    return estimate(row, name, 1 if size >= 10 else 2 if size >= 1 else 3)


def _contrasts(contrasts: pl.DataFrame, by: str) -> TextTable:
    return TextTable(
        f"Contrasts {by}. * marks a Holm-corrected p under {ALPHA}",
        ["contrast", "metric", "means compared", "effect", "p", "Holm p", "", "n", "paired"],
        [
            [
                f"{row['level']} vs {row['versus']}",
                row["metric"],
                " vs ".join(_number(row[name], ".4g") for name in ("mean", "mean_versus")),
                _sized(row, "effect"),
                *(_number(row[name], ".2g") for name in ("p_value", "p_holm")),
                "*" * ((row["p_holm"] or 1) < ALPHA),
                f"{row['n']:,} + {row['n_versus']:,}",
                f"{row['units']} {row['unit']}s".replace("_", " ") if row["paired"] else "no",
            ]
            for row in contrasts.to_dicts()
        ],
    )


def _importance(importance: pl.DataFrame, by: str) -> TextTable:
    return TextTable(
        f"Random-forest importance, for the comparison {by}",
        ["target", "feature", "impurity", "permutation", "held-out R2", "n"],
        [
            [
                row["target"],
                row["feature"],
                *(_number(row[name]) for name in ("impurity", "permutation")),
                _number(row["held_out_r2"]) + " (predicts nothing)" * (not row["predictive"]),
                f"{row['n']:,}",
            ]
            for row in importance.to_dicts()
        ],
    )
