"""What a factor varies over, which is the unit of its tests, and what varies along with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from bte.analysis.compare.roles import (
    determines,
    is_outcome,
    names_a_unit,
    nested_in,
    without_joined_label,
)
from bte.analysis.intervals import ALPHA
from bte_schemas.record import Comparison
from bte_schemas.tables import PAIR

EPISODE = "episode"

_CONFOUNDED = 0.2
"""Cramér's V from which a factor is held fixed, however many episodes that costs."""
_UNBALANCED, _LEAST_KEPT = 0.005, 0.9
"""From this V, it is held fixed if that share of the episodes can still be compared."""
_FEWEST_NAMED_UNITS, _FEWEST_UNNAMED_UNITS = 3, 4
_INTERACTS = _DIFFERS = 0.01


@dataclass(frozen=True)
class Design:
    by: str
    unit: str
    """A column, or EPISODE."""
    held_fixed: list[str]
    """Levels are contrasted within each combination of these."""
    notes: list[str]

    def labelled(self, episodes: pl.DataFrame) -> pl.DataFrame:
        """The episodes with `_level`, and with numbers for `_unit` and `_stratum`."""
        row = pl.int_range(pl.len())
        unit = row if self.unit == EPISODE else _numbered(self.unit).fill_null(-1 - row)
        strata = pl.struct(map(as_text, self.held_fixed)).rank("dense") if self.held_fixed else 0
        return episodes.with_columns(_level=as_text(self.by), _unit=unit, _stratum=strata)


def as_text(column: str) -> pl.Expr:
    text = pl.col(column).cast(pl.String)
    taken = (text == "unknown").any()
    return text.fill_null(pl.when(taken).then(pl.lit("null")).otherwise(pl.lit("unknown")))


def choose_design(
    episodes: pl.DataFrame,
    asked: Comparison,
    factors: Sequence[str],
    metric: str,
    others: Sequence[str] = (),
    group: str | None = None,
) -> Design:
    """`others` are further columns that could be the unit, and `metric` is the main one.

    The unit never parts the episodes of a `group`.
    """
    by, measured = asked.by, {metric, *asked.metrics, *asked.targets}
    columns = [n for n in dict.fromkeys([*factors, *others]) if n not in measured or n == by]
    causes = without_joined_label(episodes, factors)
    columns = [name for name in columns if name in causes or name not in factors]
    unit, notes = (asked.unit, []) if asked.unit else _find_unit(episodes, by, columns, metric)
    parted = group and (unit == EPISODE or not determines(episodes, [group], unit))
    if group and parted and not asked.unit and not determines(episodes, [by], group):
        unit, notes = group, []
    if unit != EPISODE and (lacking := episodes[unit].null_count()):
        notes.append(f"{lacking:,} episodes have no {unit}, and each counts as a unit of its own.")
    if asked.hold is not None:
        return Design(by, unit, list(asked.hold), notes)
    left_out = {by, unit, *measured, *["split"] * (unit != EPISODE)}
    held, more = _confounds(episodes, by, [n for n in causes if n not in left_out], metric)
    numbers = [n for n in columns if n not in {*factors, unit} and episodes[n].dtype.is_numeric()]
    if differing := [name for name in numbers if _depends(episodes, name, by, _DIFFERS)]:
        more.append(
            f"{', '.join(differing)} also differ{'s' * (len(differing) == 1)} by {by}, with too "
            "many values to hold fixed. Any that is a setting may explain the difference."
        )
    return Design(by, unit, held, notes + more)


def _find_unit(
    episodes: pl.DataFrame, by: str, columns: Sequence[str], metric: str
) -> tuple[str, list[str]]:
    """The unit, with a note on why where the user could not know."""
    if "start_state" in episodes.columns:
        return "start_state", []
    if "partner" in columns and by in PAIR:
        for name in ("teammate", "partner"):
            if not determines(episodes, [by], name):
                return name, []
    columns = [n for n in columns if n not in (by, "split", "own_br")]
    columns = [name for name in columns if name not in PAIR or by != "split"]
    nested = nested_in(episodes, [by], columns, share=0.5) * (episodes[by].n_unique() > 1)
    repeated = sorted(
        (n for n in columns if n not in nested and _repeats_across(episodes, by, n)),
        key=lambda name: episodes[name].n_unique(),
    )
    # Five seeds of one method and five of another are often both numbered from 0.
    named = [
        name
        for name in repeated
        if names_a_unit(name)
        and episodes[name].n_unique() >= (2 if "seed" in name.lower() else _FEWEST_NAMED_UNITS)
        and (not nested or determines(episodes, nested[:1], name))
    ]
    if named:
        unit, why = named[0], f"Episodes of one {named[0]} go together"
    elif nested:
        unit, why = nested[0], f"Each {nested[0]} stays within one level of {by}"
    elif unit := next((n for n in repeated if _interacts(episodes, by, n, metric)), ""):
        why = f"The difference changes from one {unit} to the next"
    else:
        return EPISODE, []
    return unit, [f"{why}, so {unit} is the unit. --unit names another, or episode."]


def _repeats_across(episodes: pl.DataFrame, by: str, name: str) -> bool:
    """Whether its values turn up in several levels, with several episodes in each."""
    cells = episodes.n_unique([by, name])
    most = max(episodes[by].n_unique(), episodes[name].n_unique())
    return most < cells <= len(episodes) / 2 and not is_outcome(episodes[name])


def _interacts(episodes: pl.DataFrame, by: str, name: str, metric: str) -> bool:
    """The F test of a two-way analysis of variance."""
    value = pl.col(metric).cast(pl.Float64)
    cells = (
        episodes.filter(value.is_not_null())
        .group_by(_row=as_text(by), _column=as_text(name))
        .agg(_n=pl.len(), _left=value.mean(), _within=value.var(0) * pl.len())
        .sort("_row", "_column")
    )
    sizes, left = cells["_n"].to_numpy(), cells["_left"].to_numpy()
    sides = [cells[side].rank("dense").to_numpy() - 1 for side in ("_row", "_column")]
    rows, columns = (len(set(side)) for side in sides)
    between, within = len(cells) - rows - columns + 1, sizes.sum() - len(cells)
    if columns < _FEWEST_UNNAMED_UNITS or min(between, within) < 1:
        return False
    noise = cells["_within"].to_numpy().sum() / within + 1e-9 * left.var() + 1e-300
    for side in sides * 50:
        left = left - (np.bincount(side, sizes * left) / np.bincount(side, sizes))[side]
    return bool(
        scipy.special.fdtrc(between, within, sizes @ left**2 / between / noise) < _INTERACTS
    )


def _confounds(
    episodes: pl.DataFrame, by: str, causes: Sequence[str], metric: str
) -> tuple[list[str], list[str]]:
    """The factors to hold fixed, and a note on each that is confounded."""
    cells = episodes.group_by(map(as_text, [by, *causes])).len("_n")
    strengths = {name: _association(cells, by, name) for name in causes}
    unbalanced = [name for name in causes if strengths[name][0] >= _UNBALANCED]
    held: list[str] = []
    notes = []
    for name in sorted(unbalanced, key=lambda name: -strengths[name][0]):
        strong, note = strengths[name][1] >= _CONFOUNDED, f"{by} is confounded with {name}. "
        is_coarser, is_finer = determines(cells, [by], name), determines(cells, [name], by)
        if is_coarser and (not is_finer or by in ("condition", "teammate")):
            continue  # It only sorts the levels into kinds, or is a part of their names.
        restates = episodes[metric].n_unique() > 1 and determines(episodes, [name], metric)
        if (is_outcome(episodes[name]) or restates) and not is_finer:
            note = f"{name} differs too. It is taken for an outcome, unless --hold names it."
        elif is_finer or name == "seed":
            note += "A difference may be due to either."
        elif strong or (
            name != "split"
            and _comparable(cells, by, [*held, name]) >= _LEAST_KEPT
            and _depends(episodes, metric, name, ALPHA)
        ):
            held.append(name)
            note += (
                f"Levels are contrasted within each {name} that both have, so a contrast can "
                "differ from the table of means. --no-hold turns that off."
            )
        notes += [note] * strong
    return held, notes


def _depends(episodes: pl.DataFrame, numbers: str, factor: str, level: float) -> bool:
    """Whether a column differs between a factor's levels, by Kruskal and Wallis's test."""
    value = pl.col(numbers).cast(pl.Float64)
    groups = episodes.filter(value.is_finite()).group_by(as_text(factor).alias("_")).agg(value)
    varies = len(groups) > 1 and groups[numbers].explode().n_unique() > 1
    return bool(
        varies
        and scipy.stats.kruskal(*(some.to_numpy() for some in groups[numbers])).pvalue < level
    )


def _comparable(cells: pl.DataFrame, by: str, strata: Sequence[str]) -> float:
    """The share of the episodes that are in strata with every level."""
    whole = pl.col(by).n_unique().over(strata) == pl.col(by).n_unique()
    return float(cells.select(pl.col("_n").filter(whole).sum() / pl.sum("_n")).item())


def _association(cells: pl.DataFrame, first: str, second: str) -> tuple[float, float]:
    """Cramér's V, and what is left of it beyond chance: nothing, if chance could explain it."""
    rows, cols = (cells[name].rank("dense").to_numpy() - 1 for name in (first, second))
    table = np.zeros((rows.max() + 1, cols.max() + 1), int)
    np.add.at(table, (rows, cols), cells["_n"].to_numpy())
    test = scipy.stats.chi2_contingency(table, correction=False)
    most = table.sum() * (min(table.shape) - 1)
    found = np.sqrt(np.array([test.statistic, max(test.statistic - test.dof, 0)]) / max(most, 1))
    return float(found[0]), float(found[1]) * bool(test.pvalue < ALPHA or not table.all())


def _numbered(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).rank("dense").cast(pl.Int64)
