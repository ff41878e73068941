"""What a factor varies over, which decides what is resampled, and what varies along with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.stats.contingency import association

_BLOCKS = 200
_ASSOCIATED = 0.2
"""Cramér's V from which two factors count as confounded."""


@dataclass(frozen=True)
class Design:
    by: str
    unit: str
    """`teammate`, `partner`, `start_state` or `episode`."""
    held_fixed: list[str]
    """Factors that a contrast keeps to the combinations that both its levels have."""
    notes: list[str]

    def labelled(self, episodes: pl.LazyFrame) -> pl.LazyFrame:
        level = as_text(self.by)
        unit = as_text(self.unit)
        if self.unit == "episode":
            # Independent episodes can be drawn in blocks, which makes a million no slower.
            unit = pl.format("{}/{}", level, pl.int_range(pl.len()).over(self.by) % _BLOCKS)
        stratum = pl.concat_str(pl.lit(""), *map(as_text, self.held_fixed), separator="\n")
        return episodes.with_columns(_level=level, _unit=unit, _stratum=stratum)


def as_text(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).fill_null("unknown")


def choose_design(episodes: pl.LazyFrame, by: str, factors: Sequence[str]) -> Design:
    columns = episodes.collect_schema().names()
    cells = (
        episodes.group_by(as_text(name) for name in factors).len("_n").collect(engine="streaming")
    )
    paired = "partner" in factors
    if "start_state" in columns:
        unit = "start_state"
    else:
        groups = ("teammate", "partner") if paired and by != "split" else ()
        unit = next((name for name in groups if not _determines(cells, by, name)), "episode")
    # A label that only joins the other factors' values is no further cause.
    joined = "condition" if unit == "start_state" else None if paired else "teammate"
    others = [name for name in factors if name not in (by, joined, unit)]
    if by == joined:
        others = [name for name in others if name == "seed"]
    entangled = [name for name in others if _association(cells, by, name) >= _ASSOCIATED]
    fixed = [n for n in entangled if n != "seed" and not _determines(cells, n, by)]
    return Design(by, unit, fixed, list(_notes(by, entangled, fixed)))


def _notes(by: str, entangled: Sequence[str], fixed: Sequence[str]) -> Iterator[str]:
    for name in entangled:
        consequence = (
            f"A contrast uses only the values of {name} that both levels have, "
            "so it can compare other means than the table of means."
            if name in fixed
            else "A difference may be due to either."
        )
        yield f"{by} is confounded with {name}. {consequence}"


def _determines(cells: pl.DataFrame, cause: str, effect: str) -> bool:
    return cause == effect or cells.n_unique([cause, effect]) == cells[cause].n_unique()


def _association(cells: pl.DataFrame, first: str, second: str) -> float:
    rows, cols = (cells[name].rank("dense").to_numpy() - 1 for name in (first, second))
    table = np.zeros((rows.max() + 1, cols.max() + 1), int)
    np.add.at(table, (rows, cols), cells["_n"].to_numpy())
    return float(association(table)) if min(table.shape) > 1 else 0.0
