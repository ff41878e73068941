"""Tables as text, for the terminal and the report alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from bte.statistics import own_br_table, summarise
from bte_schemas.config import REPORTED_SPLITS

_POOLS = {
    "all_pairs": "all pairs",
    "own_br": "own BR",
    "other_br": "other BR",
    "teammate_only": "teammate only",
    "partner_only": "partner only",
}


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]


def estimate(row: Mapping[str, Any], name: str, digits: int = 3) -> str:
    if row[name] is None:
        return "undefined"
    if row[f"{name}_low"] is None:
        return f"{row[name]:.{digits}f}"
    value, low, high = (f"{row[name + end]:.{digits}f}" for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]"


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def summary_table(accuracy: pl.DataFrame, baseline: pl.DataFrame | None) -> TextTable:
    train, test = (summarise(accuracy, split) for split in REPORTED_SPLITS)
    simple = [] if baseline is None else [summarise(baseline, "test")]
    return TextTable(
        "Accuracy, with 95% Wilson intervals",
        ["", "train", "test", *(["baseline"] * len(simple)), "chance", "n_train", "n_test"],
        [
            [
                _POOLS[pool] if len(test) > 1 else "all classes",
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


def teammate_table(accuracy: pl.DataFrame) -> TextTable:
    return TextTable(
        "Each class"
        if accuracy["partner"].has_nulls()
        else "Each teammate with its own best response",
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
            for row in own_br_table(accuracy).iter_rows(named=True)
        ],
    )


def play_table(pairs: pl.DataFrame) -> TextTable:
    partnered = "" if pairs["partner"].has_nulls() else " with its own best response"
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


def line_ups(labels: pl.DataFrame) -> list[tuple[Any, ...]]:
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


def audit_table(audit: pl.DataFrame) -> TextTable:
    return TextTable(
        "Where another's best response does significantly better than a teammate's own",
        ["teammate", "best response to", "own return", "gain", "Holm p"],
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
    return TextTable(
        "The K teammates that best cover the roster",
        ["K", "coverage", "a random K", "teammates"],
        [
            [str(k), f"{best:.3f}", f"{random:z.3f}", ", ".join(names)]
            for k, names, best, random in coverage.rows()
        ],
    )


def neighbours_table(neighbours: pl.DataFrame) -> TextTable:
    figures = ["distance", "separability", "named_share"]
    return TextTable(
        f"{neighbours['placed'][0]} against each teammate",
        ["teammate", "distance", "separability", "share named so by the encoder"],
        [[row["teammate"], *(_figure(row[n]) for n in figures)] for row in neighbours.to_dicts()],
    )
