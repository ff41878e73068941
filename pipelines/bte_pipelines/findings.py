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


def summary_table(accuracy: pl.DataFrame) -> TextTable:
    train, test = (summarise(accuracy, split) for split in REPORTED_SPLITS)
    return TextTable(
        "Accuracy, with 95% Wilson intervals",
        ["", "train", "test", "chance", "n_train", "n_test"],
        [
            [
                _POOLS[pool] if len(test) > 1 else "all classes",
                estimate(train[pool], "accuracy"),
                estimate(test[pool], "accuracy"),
                f"{test[pool]['chance']:.3f}",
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
                "undefined" if (other := others.get(row["teammate"])) is None else f"{other:.3f}",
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
        [[row["teammate"], *(f"{row[n]:.3f}" for n in figures)] for row in neighbours.to_dicts()],
    )
