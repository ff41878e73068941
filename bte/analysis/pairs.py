"""Each pair's return, length and completion rate, with 95% intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from bte.analysis.intervals import Estimates, means, rates, wilson
from bte.analysis.scale import UNLIMITED, Limits, Scale
from bte_schemas.tables import GROUP, PAIR


def pair_statistics(
    episodes: pl.LazyFrame, by: Sequence[str] = PAIR, limits: Mapping[str, Limits] | None = None
) -> pl.DataFrame:
    """The mean return and length, and the completion rate. `limits` are those known, by column."""
    pairs = gathered(episodes, by, ["episode_return", "length", "terminated"])
    columns: dict[str, pl.Expr | pl.Series] = {"n": pl.col("length").list.len().cast(pl.Int64)}
    for name, column in {"mean_return": "episode_return", "mean_length": "length"}.items():
        found, scale = estimates(pairs, column, (limits or {}).get(column, UNLIMITED))
        columns |= with_interval(name, found.value, *found.interval(scale.limits))
    completed = pl.col("terminated").list.sum(), pl.col("terminated").list.drop_nulls().list.len()
    rate = _rates(pairs, "completion_rate", "terminated") if GROUP in pairs.columns else None
    return pairs.select(*by, *(rate or wilson("completion_rate", *completed)), **columns)


def gathered(episodes: pl.LazyFrame, by: Sequence[str], columns: Sequence[str]) -> pl.DataFrame:
    """A row for each of `by`, with lists of its episodes' values, and of their groups if any."""
    kept = [*columns, *[GROUP] * (GROUP in episodes.collect_schema())]
    return episodes.group_by(by).agg(kept).sort(by).collect(engine="streaming")


def estimates(rows: pl.DataFrame, column: str, known: Limits) -> tuple[Estimates, Scale]:
    """The mean of each list that `gathered` made."""
    values, places, weights = units(rows, column)
    episodes = rows[column].explode().drop_nulls().cast(pl.Float64).to_numpy()
    scale = Scale.of(episodes, known).with_units(values, places)
    return means(values, places, scale, weights), scale


def units(rows: pl.DataFrame, column: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each unit's value, row and weight. A group of episodes counts as one unit."""
    if GROUP in rows.columns:
        sums, sizes, places = _by_group(rows, column)
        return sums / sizes, places, sizes
    places = np.repeat(np.arange(len(rows)), rows[column].list.len())
    return rows[column].explode().cast(pl.Float64).to_numpy(), places, None


def with_interval(name: str, *figures: np.ndarray) -> dict[str, pl.Series]:
    """A value, its low end and its high end, as columns."""
    ends = zip((name, f"{name}_low", f"{name}_high"), figures, strict=True)
    return {end: pl.Series(end, values, pl.Float64).fill_nan(None) for end, values in ends}


def _by_group(rows: pl.DataFrame, column: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's sum, which is NaN if it has no values, its count, and its row."""
    each = rows.select(column, GROUP).with_row_index("_row").explode(column, GROUP)
    value = pl.col(column).cast(pl.Float64)
    totals = each.group_by("_row", GROUP, maintain_order=True).agg(
        _sum=pl.when(value.count() > 0).then(value.sum()), _count=value.count().clip(1)
    )
    return totals["_sum"].to_numpy(), totals["_count"].to_numpy(), totals["_row"].to_numpy()


def _rates(rows: pl.DataFrame, name: str, column: str) -> list[pl.Series]:
    return list(with_interval(name, *rates(*_by_group(rows, column))).values())


def mismatch_cost(pairs: pl.DataFrame) -> dict[str, float | None]:
    """The mean over teammates of the own partner's return less the others', with its interval.

    Its ends are recovered from the pairs' own intervals, as in Zou and Donner's MOVER.
    """
    share = 1 / pl.len().over("teammate", "own_br") / pl.n_unique("teammate")
    weight, mean = pl.when("own_br").then(share).otherwise(-share), pl.col("mean_return")
    below, above = (abs(pl.col(f"mean_return_{end}") - mean) for end in ("low", "high"))
    cost = (weight * mean).sum()

    def reach(own: pl.Expr, others: pl.Expr) -> pl.Expr:
        each = weight * pl.when("own_br").then(own).otherwise(others)
        return pl.when(each.null_count() == 0).then((each**2).sum().sqrt())

    ends = {"cost_low": cost - reach(below, above), "cost_high": cost + reach(above, below)}
    return pairs.select(cost=cost, **ends).row(0, named=True)


def has_cross_play(pairs: pl.DataFrame) -> bool:
    """Imported episodes may have no partners or no rewards."""
    return not pairs["partner"].has_nulls() and not pairs["mean_return"].has_nulls()


def cross_play(pairs: pl.DataFrame, prefix: str = "br_for_") -> pl.DataFrame:
    """Mean returns, a row for each teammate and a column for each partner."""
    named = pairs.sort(PAIR).with_columns(partner=prefix + pl.col("partner"))
    return named.pivot("partner", index="teammate", values="mean_return", sort_columns=True)
