"""Per-pair statistics and accuracies, each with a 95% interval."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from bte_schemas.tables import PAIR

_UPPER = 0.975
_Z = float(ndtri(_UPPER))


def wilson(name: str, successes: pl.Expr, n: pl.Expr) -> list[pl.Expr]:
    """A proportion and its Wilson interval, all null when there are no trials."""
    trials = pl.when(n > 0).then(n.cast(pl.Float64))
    share, pull = successes / trials, _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4).sqrt() / (1 + pull)
    # Rounding must not leave a proportion of exactly 0 or 1 outside its own interval.
    low, high = (centre - half).clip(0, share), (centre + half).clip(share, 1)
    return [share.alias(name), low.alias(f"{name}_low"), high.alias(f"{name}_high")]


def pair_statistics(episodes: pl.LazyFrame, by: Sequence[str] = PAIR) -> pl.DataFrame:
    """Means with Student's t intervals, and the completion rate with Wilson's."""
    measures = {"mean_return": "episode_return", "mean_length": "length"}
    values = {name: pl.col(column).cast(pl.Float64) for name, column in measures.items()}
    pairs = (
        episodes.group_by(by)
        .agg(
            pl.len().cast(pl.Int64).alias("n"),
            pl.col("terminated").sum().alias("completed"),
            pl.col("terminated").count().alias("known"),
            *(value.mean().alias(name) for name, value in values.items()),
            *(value.std().alias(f"{name}_sd") for name, value in values.items()),
        )
        .sort(by)
        .collect(engine="streaming")
    )
    reach = pl.Series(stdtrit(pairs["n"].to_numpy() - 1, _UPPER)) / pairs["n"].sqrt()
    return pairs.with_columns(
        *wilson("completion_rate", pl.col("completed"), pl.col("known")),
        *(
            (pl.col(name) + sign * reach * pl.col(f"{name}_sd")).alias(f"{name}_{end}")
            for name in measures
            for end, sign in (("low", -1), ("high", 1))
        ),
    ).drop("completed", "known", *(f"{name}_sd" for name in measures))


def has_cross_play(pairs: pl.DataFrame) -> bool:
    """Imported episodes may have no partners or no rewards."""
    return not pairs["partner"].has_nulls() and not pairs["mean_return"].has_nulls()


def cross_play(pairs: pl.DataFrame) -> pl.DataFrame:
    """Mean returns, a row for each teammate and a column for each best response."""
    named = pairs.sort(PAIR).with_columns(partner="br_for_" + pl.col("partner"))
    return named.pivot("partner", index="teammate", values="mean_return", sort_columns=True)


def named(
    episodes: pl.DataFrame, pairs: Sequence[tuple[str, str]], guesses: np.ndarray
) -> pl.DataFrame:
    """With the names of the classes that were guessed. An empty name is null."""
    teammates, partners = (pl.Series(names).replace("", None) for names in zip(*pairs, strict=True))
    return episodes.with_columns(
        predicted_teammate=teammates.gather(guesses), predicted_partner=partners.gather(guesses)
    )


def pair_accuracy(latents: pl.LazyFrame) -> pl.DataFrame:
    teammate = pl.col("predicted_teammate") == pl.col("teammate")
    partner = pl.col("predicted_partner").eq_missing(pl.col("partner"))
    return (
        latents.group_by(*PAIR, "split")
        .agg(
            n=pl.len(),
            correct=(teammate & partner).sum(),
            correct_teammate=teammate.sum(),
            correct_partner=partner.sum(),
        )
        .with_columns(wilson("accuracy", pl.col("correct"), pl.col("n")))
        .sort("split", *PAIR)
        .collect(engine="streaming")
    )


def summarise(accuracy: pl.DataFrame, split: str) -> dict[str, dict[str, float | None]]:
    """One split's accuracy, pooled in the ways that a report gives it."""
    rows = accuracy.filter(split=split)
    pools = {"all_pairs": (rows, "correct", PAIR)}
    if not accuracy["partner"].has_nulls():
        pools |= {
            "own_br": (rows.filter("own_br"), "correct", PAIR),
            "other_br": (rows.filter(~pl.col("own_br")), "correct", PAIR),
            "teammate_only": (rows, "correct_teammate", ["teammate"]),
            "partner_only": (rows, "correct_partner", ["partner"]),
        }
    n = pl.col("n").sum()

    def chance(classes: list[str]) -> pl.Expr:
        """That of always naming the commonest class."""
        return pl.lit(rows.group_by(classes).agg(n).select(pl.max("n") / n).item(), pl.Float64)

    return {
        name: pool.select(*wilson("accuracy", pl.col(hits).sum(), n), n, chance=chance(by)).row(
            0, named=True
        )
        for name, (pool, hits, by) in pools.items()
    }


def own_br_table(accuracy: pl.DataFrame) -> pl.DataFrame:
    """Each own-BR pair, or each class where there are no pairs."""

    def of(split: str) -> pl.DataFrame:
        return accuracy.filter(pl.col("own_br").fill_null(True), split=split).select(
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
