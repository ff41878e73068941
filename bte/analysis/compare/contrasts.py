"""Each level's means, and the differences between levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from bte.analysis.compare.design import EPISODE, Design
from bte.analysis.compare.measures import Measure
from bte.analysis.compare.sides import Cells, sides_of
from bte.analysis.intervals import means
from bte.analysis.scale import Scale
from bte.analysis.significance import Difference, Draws, Tester, holm

REST = "the rest"
_MOST_LEVELS_IN_PAIRS = 6


@dataclass(frozen=True)
class Contrasted:
    means: pl.DataFrame
    contrasts: pl.DataFrame
    nulls: list[Draws | None]
    """For each contrast."""


def compare(
    episodes: pl.DataFrame, design: Design, measures: Sequence[Measure], seed: int
) -> Contrasted:
    episodes = design.labelled(episodes)
    levels = sorted(episodes["_level"].unique(), key=_naturally)
    episodes = episodes.with_columns(pl.col("_level").cast(pl.Enum(levels)).to_physical())
    places = range(len(levels))
    pairs: list[tuple[int, int | None]] = (
        [(second, first) for first, second in combinations(places, 2)]
        if len(levels) <= _MOST_LEVELS_IN_PAIRS
        else [(level, None) for level in places]
    )
    tests = len(pairs) * sum(measure.tested for measure in measures)
    tester = Tester.for_family(seed, tests)
    by_episode, mean_rows, found = design.unit == EPISODE, [], []
    for measure in measures:
        cells, scale = _cells(episodes, measure, by_episode)
        rows, scale = _means(cells, scale, len(levels))
        what = measure.metric, measure.scope
        mean_rows += [(*what, level, *row) for level, row in zip(levels, rows, strict=True)]
        varies = len(cells.n) and np.ptp(cells.total / cells.weight) > scale.rounding
        for order, (level, versus) in enumerate(pairs * measure.tested):
            sizes, test = _contrast(cells, level, versus, by_episode, tester, scale)
            names = levels[level], REST if versus is None else levels[versus]
            found.append((order, (*what, *names, *sizes, *test[:-1], bool(varies)), test.null))
    found.sort(key=lambda entry: entry[0])
    contrasts = pl.DataFrame([row for _, row, _ in found], _CONTRAST_COLUMNS, orient="row")
    # A metric that is the same in every episode can find nothing, so it costs the others nothing.
    counted = np.where(contrasts["varies"], contrasts["p_value"], np.nan)
    adjusted = pl.Series(holm(counted)).fill_nan(None).fill_null(contrasts["p_value"])
    return Contrasted(
        pl.DataFrame(mean_rows, _MEAN_COLUMNS, orient="row").fill_nan(None),
        contrasts.drop("varies").with_columns(p_holm=adjusted).fill_nan(None),
        [null for *_, null in found],
    )


def _floats(*names: str) -> dict[str, type[pl.DataType]]:
    return dict.fromkeys(names, pl.Float64)


_WHAT = {"metric": pl.String, "scope": pl.String, "level": pl.String}
_MEAN_COLUMNS = _WHAT | {"n": pl.Int64} | _floats("mean", "mean_low", "mean_high")
_CONTRAST_COLUMNS = (
    _WHAT
    | {"versus": pl.String, "paired": pl.Boolean}
    | dict.fromkeys(("n", "n_versus", "units"), pl.Int64)
    | _floats("mean", "mean_versus", "effect", "effect_low", "effect_high", "p_value")
    | {"varies": pl.Boolean}
)


def _cells(episodes: pl.DataFrame, measure: Measure, by_episode: bool) -> tuple[Cells, Scale]:
    keys = ["_level", "_stratum", "_unit"]
    weight = pl.lit(1) if measure.weight is None else measure.weight
    rows = episodes.select(*keys, value=measure.value, weight=weight.cast(pl.Float64))
    rows = rows.filter(pl.col("value").is_finite(), pl.col("weight") > 0)
    cells = rows.select(*keys, total=pl.col("value") * pl.col("weight"), weight="weight", n=1)
    if not by_episode:
        cells = cells.group_by(keys).sum().sort(keys)
    numbers = cells.cast(dict.fromkeys(keys, pl.Int64))
    scale = Scale.of(rows["value"].to_numpy(), measure.limits)
    return Cells(*(column.to_numpy() for column in numbers)), scale


def _means(cells: Cells, scale: Scale, levels: int) -> tuple[list[tuple[float, ...]], Scale]:
    """Each level's count, mean and interval, and the scale with what its units show."""
    figures = np.full((3, levels), np.nan)
    if len(cells.n):
        values, weights, first = cells.pooled(cells.level, cells.unit)
        present, groups = np.unique(cells.level[first], return_inverse=True)
        scale = scale.with_units(values, groups)
        found = means(values, groups, scale, weights)
        figures[:, present] = found.value, *found.interval(scale.limits)
    counts = np.bincount(cells.level, cells.n, levels).astype(int)
    return list(zip(counts, *figures, strict=True)), scale


def _contrast(
    cells: Cells, level: int, versus: int | None, by_episode: bool, tester: Tester, scale: Scale
) -> tuple[tuple[int | None, ...], Difference]:
    """Whether it is paired, its episodes on each side and its units, and then the test."""
    if not (found := sides_of(cells, level, versus, by_episode)):
        return (False, 0, 0, None), Difference(np.nan, np.nan, np.nan)
    sides, used = found
    ours = used.level == level
    units = int(sides.blocks.max()) + 1 if sides.paired else len(sides.values)
    sizes = sides.paired, used.n[ours].sum(), used.n[~ours].sum(), None if by_episode else units
    return sizes, tester.difference(sides, scale)


def _naturally(level: str) -> tuple[float, str]:
    """Numbers by their size, before any text."""
    try:
        return np.nan_to_num(float(level), nan=np.inf), level
    except ValueError:
        return np.inf, level
