"""Each level's means, and the differences between levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from bte.compare.bootstrap import Bootstrap, Draws, Units, compared_means, holm
from bte.compare.design import Design
from bte.compare.measures import Measure
from bte.statistics import wilson

REST = "the rest"
_MOST_LEVELS_IN_PAIRS = 6
_DRAWS = (10_000, 50_000)
_DRAWS_PER_CONTRAST = 200
"""So that the smallest p-value can still pass Holm's correction."""


@dataclass(frozen=True)
class Comparison:
    means: pl.DataFrame
    contrasts: pl.DataFrame
    nulls: list[Draws | None]
    """For each contrast."""


def compare(
    episodes: pl.LazyFrame, design: Design, measures: Sequence[Measure], seed: int
) -> Comparison:
    cells = _cells(design.labelled(episodes), measures)
    levels = sorted(cells["_level"].unique(), key=_naturally)
    pairs = (
        [(second, first) for first, second in combinations(levels, 2)]
        if len(levels) <= _MOST_LEVELS_IN_PAIRS
        else [(level, None) for level in levels]
    )
    tested = [(index, measure) for index, measure in enumerate(measures) if measure.tested]
    draws = int(np.clip(_DRAWS_PER_CONTRAST * len(pairs) * len(tested), *_DRAWS))
    bootstrap = Bootstrap(seed, draws)
    rows, nulls = [], []
    for level, versus in pairs:
        first, second, paired = _sides(cells, level, versus)
        for index, measure in tested:
            ours, theirs = _units(first, index), _units(second, index)
            test = (bootstrap.paired if paired else bootstrap.unpaired)(ours, theirs)
            nulls.append(test.null)
            rows.append(
                (
                    *(measure.metric, measure.scope, level, versus or REST, paired),
                    *(side[f"n{index}"].sum() for side in (first, second)),
                    None if design.unit == "episode" else len(first) + len(second) * (not paired),
                    *compared_means(ours, theirs, paired),
                    *test.effect,
                    test.p_value,
                )
            )
    contrasts = pl.DataFrame(rows, _CONTRAST_COLUMNS, orient="row")
    adjusted = pl.Series(holm(contrasts["p_value"].to_numpy())).fill_nan(None)
    means = pl.DataFrame(
        list(_means(cells, levels, measures, bootstrap)), _MEAN_COLUMNS, orient="row"
    )
    return Comparison(_bounded(means), contrasts.with_columns(p_holm=adjusted), nulls)


def _floats(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.Float64)


_WHAT = {"metric": pl.String, "scope": pl.String, "level": pl.String}
_MEAN_COLUMNS = _WHAT | {"n": pl.Int64} | _floats("mean", "mean_low", "mean_high")
_CONTRAST_COLUMNS = (
    _WHAT
    | {"versus": pl.String, "paired": pl.Boolean}
    | dict.fromkeys(("n", "n_versus", "units"), pl.Int64)
    | _floats("mean", "mean_versus", "effect", "effect_low", "effect_high", "p_value")
)


def _cells(episodes: pl.LazyFrame, measures: Sequence[Measure]) -> pl.DataFrame:
    totals = {}
    for index, measure in enumerate(measures):
        weight = measure.value.is_not_null() * (1 if measure.weight is None else measure.weight)
        totals[f"sum{index}"] = (measure.value * weight).sum()
        totals[f"weight{index}"] = weight.sum().cast(pl.Float64)
        totals[f"n{index}"] = measure.value.count()
    keys = ["_level", "_stratum", "_unit"]
    return episodes.group_by(keys).agg(**totals).sort(keys).collect(engine="streaming")


def _by_unit(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.drop("_level", "_stratum").group_by("_unit").sum().sort("_unit")


def _units(by_unit: pl.DataFrame, index: int) -> Units:
    return by_unit.select(f"sum{index}", f"weight{index}").to_numpy()


def _sides(
    cells: pl.DataFrame, level: str, versus: str | None
) -> tuple[pl.DataFrame, pl.DataFrame, bool]:
    """Each side's units, and whether they are the same ones."""
    ours = pl.col("_level") == level
    first, second = (
        cells.filter(ours),
        cells.filter(~ours if versus is None else pl.col("_level") == versus),
    )
    first, second = map(_by_unit, _shared(first, second, "_stratum"))
    kept = _shared(first, second, "_unit")
    if 2 * len(kept[0]) >= min(len(first), len(second)) > 0:
        return *kept, True
    return first, second, False


def _shared(
    first: pl.DataFrame, second: pl.DataFrame, key: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    return (
        first.join(second, on=key, how="semi", maintain_order="left"),
        second.join(first, on=key, how="semi", maintain_order="left"),
    )


def _means(
    cells: pl.DataFrame, levels: Sequence[str], measures: Sequence[Measure], bootstrap: Bootstrap
) -> Iterator[tuple[Any, ...]]:
    by_level = {level: _by_unit(cells.filter(_level=level)) for level in levels}
    for index, measure in enumerate(measures):
        for level, units in by_level.items():
            estimate = bootstrap.mean(_units(units, index))
            yield measure.metric, measure.scope, level, units[f"n{index}"].sum(), *estimate


def _bounded(means: pl.DataFrame) -> pl.DataFrame:
    """A rate's interval is at least Wilson's, as 20 of 20 would otherwise look certain."""
    metric, n = pl.col("metric"), pl.col("n")
    rate, signed = metric == "converged", metric.str.contains("slope|return")
    _, low, high = wilson("rate", pl.col("mean") * n, n)
    low = pl.when(rate).then(pl.min_horizontal("mean_low", low)).otherwise("mean_low")
    high = (
        pl.when(rate).then(pl.max_horizontal("mean_high", high).clip(0, 1)).otherwise("mean_high")
    )
    return means.with_columns(
        mean_low=pl.when(signed).then(low).otherwise(low.clip(0)), mean_high=high
    )


def _naturally(level: str) -> tuple[int, str]:
    return (len(level), level) if level.isdigit() else (1 << 30, level)
