"""Tables as text, for the terminal and the report alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from bte.analysis.accuracy import own_br_table
from bte_pipelines.engine import Inputs
from bte_pipelines.tables.accuracy import pooled_accuracy
from bte_schemas.config import REPORTED_SPLITS
from bte_schemas.record import StudyRecord
from bte_schemas.tables import Row

MOST_PRINTED_ROWS = 130
_MOST_NAMED = 6
_POOLS = {
    "all_pairs": "all pairs",
    "own_br": "own {}",
    "other_br": "other {}",
    "teammate_only": "teammate only",
    "partner_only": "partner only",
}


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]


def estimate(row: Row, name: str, digits: int = 3) -> str:
    if row[name] is None:
        return "undefined"
    if row[f"{name}_low"] is None:
        return f"{row[name]:z.{digits}f}"
    digits = _enough_digits(row, name, digits)
    value, low, high = (f"{row[name + end]:z.{digits}f}" for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]"


def decimals(row: Row, name: str) -> int:
    """How many suit an estimate of any size."""
    size = max(abs(row[name + end] or 0) for end in ("", "_low", "_high"))
    digits = max(2 - math.floor(math.log10(size)), 1) if size > 1e-30 else 3
    return digits if row[f"{name}_low"] is None else _enough_digits(row, name, digits)


def _enough_digits(row: Row, name: str, digits: int) -> int:
    """Rounding must not show an interval as a point."""
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return next((n for n in range(digits, digits + 12) if round(low, n) != round(high, n)), digits)


def listed(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    *shown, last = [*names[:most], f"{len(names) - most} more"] if len(names) > most else names
    return f"{', '.join(shown)} and {last}" if shown else last


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:z.3f}"


def partner_words(record: StudyRecord) -> tuple[str, str]:
    """What a teammate's partner is called, in full and in short."""
    return ("best response", "BR") if record.has_best_responses else ("partner", "partner")


def summary_table(inputs: Inputs, with_baseline: bool) -> TextTable:
    train, test = (pooled_accuracy(inputs, "accuracy", split) for split in REPORTED_SPLITS)
    simple = [pooled_accuracy(inputs, "baseline")] if with_baseline else []
    group, short = inputs.record.group, partner_words(inputs.record)[1]
    kind = f"intervals over the values of {group}" if group else "Wilson intervals"
    return TextTable(
        f"Accuracy, with 95% {kind}",
        ["", "train", "test", *(["baseline"] * len(simple)), "chance", "n_train", "n_test"],
        [
            [
                _POOLS[pool].format(short) if len(test) > 1 else "all classes",
                estimate(train[pool], "accuracy"),
                estimate(test[pool], "accuracy"),
                *(_figure(scores[pool]["accuracy"]) for scores in simple),
                _figure(test[pool]["chance"]),
                f"{train[pool]['n']:,}",
                f"{test[pool]['n']:,}",
            ]
            for pool in test
        ],
    )


def teammate_table(inputs: Inputs) -> TextTable:
    return TextTable(
        f"Each teammate with its own {partner_words(inputs.record)[0]}"
        if inputs.task.paired
        else "Each class",
        ["teammate", "train", "test", "gap", "n_train", "n_test"],
        [
            [
                row["teammate"],
                estimate(row, "train_accuracy"),
                estimate(row, "test_accuracy"),
                f"{row['gap']:+.3f}",
                f"{row['n_train']:,}",
                f"{row['n_test']:,}",
            ]
            for row in own_br_table(inputs.table("accuracy").collect()).iter_rows(named=True)
        ],
    )


def play_table(inputs: Inputs) -> TextTable:
    pairs = inputs.table("pairs").collect()
    partnered = f" with its own {partner_words(inputs.record)[0]}" * inputs.task.paired
    others = dict(
        pairs.filter(~pl.col("own_br")).group_by("teammate").agg(pl.mean("mean_return")).rows()
    )
    return TextTable(
        f"Play{partnered}, with 95% intervals",
        ["teammate", "return", "length", "completed", "n", "return with the others"],
        [
            [
                row["teammate"],
                estimate(row, "mean_return"),
                estimate(row, "mean_length", digits=1),
                estimate(row, "completion_rate"),
                f"{row['n']:,}",
                _figure(others.get(row["teammate"])),
            ]
            for row in pairs.filter(pl.col("own_br").fill_null(True)).iter_rows(named=True)
        ],
    )


def ceiling_table(accuracy: pl.DataFrame, ceiling: pl.DataFrame) -> TextTable:
    def shares(counts: pl.DataFrame) -> list[tuple[Any, ...]]:
        n = pl.sum("n")
        pooled = [
            pl.col("correct").filter("own_br").sum() / pl.col("n").filter("own_br").sum(),
            pl.sum("correct").alias("pair") / n,
            pl.sum("correct_teammate") / n,
        ]
        test = counts.filter(split="test")
        each = test.group_by("teammate").agg(pooled).sort("teammate")
        return [*each.rows(), ("all", *test.select(pooled).row(0))]

    return TextTable(
        "Test accuracy of the encoder / the ceiling",
        ["teammate", "with its own BR", "with any BR", "teammate only"],
        [
            [name, *(f"{a:.3f} / {b:.3f}" for a, b in zip(ours, best, strict=True))]
            for (name, *ours), (_, *best) in zip(shares(accuracy), shares(ceiling), strict=True)
        ],
    )


def cluster_table(summary: pl.DataFrame) -> TextTable:
    return TextTable(
        "Each cluster, with 95% intervals",
        ["cluster", "episodes", "return", "length", "typical test episodes"],
        [
            [
                str(row["cluster"]),
                f"{row['n']:,}",
                estimate(row, "mean_return"),
                estimate(row, "mean_length", digits=1),
                ", ".join(row["typical"] or []),
            ]
            for row in summary.to_dicts()
        ],
    )


def line_ups(labels: pl.DataFrame) -> list[tuple[str, float]]:
    """Each factor and its adjusted Rand index with the clusters, the best first."""
    factors = labels.select("factor", "adjusted_rand").unique()
    return factors.sort("adjusted_rand", "factor", descending=[True, False]).rows()


def line_up_tables(labels: pl.DataFrame) -> list[TextTable]:
    tables = []
    for factor, agreement in line_ups(labels):
        ranked = labels.filter(factor=factor).sort("cluster", -pl.col("n"), "level")
        rows = []
        for (cluster,), levels in ranked.group_by("cluster", maintain_order=True):
            shares = levels.select("level", pl.col("n") / pl.sum("n")).head(3).rows()
            rows.append(
                [str(cluster), ", ".join(f"{level} ({part:.0%})" for level, part in shares)]
            )
        title = f"Clusters against {factor}: adjusted Rand index {agreement:z.2f}"
        tables.append(TextTable(title, ["cluster", "its commonest values"], rows))
    return tables


def audit_table(inputs: Inputs) -> TextTable:
    audit, partner = inputs.table("audit").collect(), partner_words(inputs.record)[0]
    return TextTable(
        f"Where another's {partner} does significantly better than a teammate's own",
        [
            "teammate",
            "best response to" if inputs.record.has_best_responses else partner,
            "own return",
            "gain",
            "Holm p",
        ],
        [
            [
                row["teammate"],
                row["partner"],
                f"{row['own_return']:.3f}",
                estimate(row, "gain"),
                f"{row['p_holm']:.2g}",
            ]
            for row in audit.filter("significant").to_dicts()
        ],
    )


def coverage_table(coverage: pl.DataFrame) -> TextTable:
    taus = ["tau", "random_tau"] * bool(coverage["tau"].count())
    return TextTable(
        "The K teammates that best stand for the roster",
        ["K", "coverage", "a random K", *["tau", "a random K's"][: len(taus)], "teammates"],
        [
            [
                str(row["k"]),
                *(_figure(row[name]) for name in ("coverage", "random_coverage", *taus)),
                ", ".join(row["teammates"]),
            ]
            for row in coverage.to_dicts()
        ],
    )


def stand_in_table(chosen: Row) -> TextTable:
    each = zip(chosen["teammates"], chosen["weights"], chosen["stands_for"], strict=True)
    return TextTable(
        "Who stands for whom. Weigh an agent's return with each by its weight",
        ["teammate", "weight", "stands also for"],
        [
            [name, f"{weight:.3f}", ", ".join(other for other in members if other != name) or "-"]
            for name, weight, members in each
        ],
    )


def neighbours_table(neighbours: pl.DataFrame) -> TextTable:
    figures = ["distance", "separability", "named_share"]
    return TextTable(
        f"{neighbours['placed'][0]} against each teammate",
        ["teammate", "distance", "separability", "share named so by the encoder"],
        [[row["teammate"], *(_figure(row[n]) for n in figures)] for row in neighbours.to_dicts()],
    )
