"""How often a classifier names the right class, with 95% intervals.

Where episodes come in groups, as the windows of one recording do, a group is the unit.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bte.analysis.intervals import rates, wilson
from bte.analysis.pairs import with_interval
from bte_schemas.tables import GROUP, PAIR, Row

_COUNTS = ["n", "correct", "correct_teammate", "correct_partner"]


def named(
    episodes: pl.DataFrame, pairs: Sequence[tuple[str, str]], guesses: np.ndarray
) -> pl.DataFrame:
    """The episodes, with the names of the classes that were guessed. An empty name is null."""
    teammates, partners = (pl.Series(names).replace("", None) for names in zip(*pairs, strict=True))
    return episodes.with_columns(
        predicted_teammate=teammates.gather(guesses), predicted_partner=partners.gather(guesses)
    )


def hit_counts(latents: pl.LazyFrame) -> pl.DataFrame:
    """Right guesses for each pair and split, and for each group where `latents` has them."""
    teammate = pl.col("predicted_teammate") == pl.col("teammate")
    partner = pl.col("predicted_partner").eq_missing(pl.col("partner"))
    keys = ["split", *PAIR, *[GROUP] * (GROUP in latents.collect_schema())]
    return (
        latents.group_by(keys)
        .agg(
            n=pl.len(),
            correct=(teammate & partner).sum(),
            correct_teammate=teammate.sum(),
            correct_partner=partner.sum(),
        )
        .sort(keys)
        .collect(engine="streaming")
    )


def rates_over_units(
    name: str, units: pl.DataFrame, hits: str, n: str, keys: Sequence[str] = ()
) -> dict[str, pl.Series]:
    """A proportion and its interval for each run of rows with the same `keys`."""
    places = units.select(hits, n, _place=pl.struct(keys).rle_id() if keys else 0)
    return with_interval(name, *rates(*(column.to_numpy() for column in places)))


def pair_accuracy(counts: pl.DataFrame) -> pl.DataFrame:
    if GROUP not in counts.columns:
        return counts.with_columns(wilson("accuracy", pl.col("correct"), pl.col("n")))
    keys = ["split", *PAIR]
    pairs = counts.group_by(keys, maintain_order=True).agg(pl.col(_COUNTS).sum())
    return pairs.with_columns(**rates_over_units("accuracy", counts, "correct", "n", keys))


def summarise(counts: pl.DataFrame, split: str) -> dict[str, Row]:
    """One split's accuracy, pooled in the ways that a report gives it."""
    rows = counts.filter(split=split)
    pools = {"all_pairs": (rows, "correct", PAIR)}
    if not counts["partner"].has_nulls():
        pools |= {
            "own_br": (rows.filter("own_br"), "correct", PAIR),
            "other_br": (rows.filter(~pl.col("own_br")), "correct", PAIR),
            "teammate_only": (rows, "correct_teammate", ["teammate"]),
            "partner_only": (rows, "correct_partner", ["partner"]),
        }
    n = pl.col("n").sum()

    def chance(classes: list[str]) -> float | None:
        """The accuracy of always naming the commonest class."""
        return rows.group_by(classes).agg(n).select(pl.max("n") / n).item()

    return {
        name: _pooled(pool, hits) | {"n": pool["n"].sum(), "chance": chance(by)}
        for name, (pool, hits, by) in pools.items()
    }


def _pooled(rows: pl.DataFrame, hits: str) -> Row:
    if GROUP not in rows.columns or rows.is_empty():
        return rows.select(wilson("accuracy", pl.sum(hits), pl.sum("n"))).row(0, named=True)
    groups = rows.group_by(GROUP, maintain_order=True).agg(pl.sum(hits, "n"))
    ends = pl.DataFrame(rates_over_units("accuracy", groups, hits, "n")).row(0, named=True)
    return ends | {"groups": len(groups)}


def above_chance(pooled: Row) -> bool:
    return bool(pooled["accuracy_low"] > pooled["chance"])


def share_of_ceiling(accuracy: float, chance: float, ceiling: float) -> float:
    """How much of the way from chance to the ceiling an accuracy goes."""
    return (accuracy - chance) / (ceiling - chance)


def own_br_table(accuracy: pl.DataFrame) -> pl.DataFrame:
    """Each own-BR pair. Where there are none, each class or each teammate."""

    own = accuracy.filter(pl.col("own_br").fill_null(True))
    if own.is_empty():
        pooled = accuracy.group_by("split", "teammate").agg(pl.sum("n", "correct"))
        own = pooled.with_columns(wilson("accuracy", pl.col("correct"), pl.col("n")))

    def of(split: str) -> pl.DataFrame:
        return own.filter(split=split).select(
            "teammate",
            pl.col("accuracy", "accuracy_low", "accuracy_high").name.prefix(f"{split}_"),
            pl.col("n").alias(f"n_{split}"),
        )

    return (
        of("train")
        .join(of("test"), on="teammate")
        .with_columns(gap=pl.col("train_accuracy") - pl.col("test_accuracy"))
        .select("teammate", "^train_.*$", "^test_.*$", "gap", "n_train", "n_test")
        .sort("teammate")
    )


def confusions(latents: pl.LazyFrame, split: str) -> pl.DataFrame:
    """How many episodes of each pair were given each name."""
    named = ["teammate", "partner", "predicted_teammate", "predicted_partner"]
    return latents.filter(split=split).group_by(named).len("n").collect(engine="streaming")
