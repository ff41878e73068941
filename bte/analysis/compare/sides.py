"""From cells of episodes to the two sides of a contrast, with one value for each unit."""

from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Bool, Float, Int

from bte.analysis.significance import Sides, stratum_weights

Flags = Bool[np.ndarray, "cells"]


@dataclass(frozen=True)
class Cells:
    """The episodes of one level, stratum and unit that have a value for a metric."""

    level: Int[np.ndarray, "cells"]
    stratum: Int[np.ndarray, "cells"]
    unit: Int[np.ndarray, "cells"]
    total: Float[np.ndarray, "cells"]
    weight: Float[np.ndarray, "cells"]
    n: Int[np.ndarray, "cells"]

    def __getitem__(self, kept: Flags) -> "Cells":
        return Cells(*(getattr(self, field.name)[kept] for field in fields(self)))

    def pooled(self, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each combination of the keys: its mean, its weight and one of its cells."""
        groups, first = _combined(*keys)
        weight = np.bincount(groups, self.weight)
        return np.bincount(groups, self.total) / weight, weight, first


def sides_of(
    cells: Cells, level: int, versus: int | None, by_episode: bool
) -> tuple[Sides, Cells] | None:
    """Two sides and their cells, or None if they share no stratum. `versus` None is the rest."""
    if versus is not None:
        cells = cells[(cells.level == level) | (cells.level == versus)]
    cells = cells[_on_both_sides(cells.stratum, cells.level == level)]
    if not len(ours := cells.level == level):
        return None
    if by_episode:
        return Sides(cells.total / cells.weight, ours, _dense(cells.stratum), False), cells
    shared = cells[_on_both_sides(_combined(cells.unit, cells.stratum)[0], ours)]
    fewer = min(len(set(cells.unit[side])) for side in (ours, ~ours))
    if len(set(shared.unit)) >= max(fewer / 2, min(fewer, 2)):
        return _paired(shared, level), shared
    return _unpaired(cells, level)


def _paired(cells: Cells, level: int) -> Sides:
    """Each other level is set against ours in the strata where that unit has both."""
    ours, values = cells.level == level, cells.total / cells.weight
    places = _combined(cells.unit, cells.stratum)[0]
    gaps = values - np.bincount(places, values * ours)[places]
    items, first = _combined(cells.unit, cells.level)
    units = _dense(cells.unit)
    own = np.bincount(units, values * ours) / np.bincount(units, ours)
    found = own[units[first]] + np.bincount(items, gaps) / np.bincount(items)
    return Sides(found, ours[first], units[first], True)


def _unpaired(cells: Cells, level: int) -> tuple[Sides, Cells] | None:
    values, _, first = cells.pooled(cells.level == level, cells.unit, cells.stratum)
    ours, strata = cells.level[first] == level, _dense(cells.stratum[first])
    units, unit_first = _combined(ours, cells.unit[first])
    if len(unit_first) == len(values):
        return Sides(values, ours, strata, False), cells
    # A unit that spans strata must stay one value: its side's mean, moved by its own influence.
    counts = np.array([np.bincount(strata, side) for side in (~ours, ours)], int)
    if (lone := counts.min(0) < 2).any():
        kept = ~np.isin(cells.stratum, cells.stratum[first][lone[strata]])
        return _unpaired(cells[kept], level) if kept.any() else None
    side, weights = ours.astype(int), stratum_weights(counts)
    means = np.array([np.bincount(strata, values * at) for at in (~ours, ours)]) / counts
    n, of_side = counts[side, strata], np.bincount(side[unit_first])[side]
    scaling = weights[strata] * np.sqrt(of_side * (of_side - 1) / (n * (n - 1)))
    influence = np.bincount(units, scaling * (values - means[side, strata]))
    found = (means @ weights)[side[unit_first]] + influence
    return Sides(found, ours[unit_first], np.zeros(len(found), int), False), cells


def _on_both_sides(groups: np.ndarray, ours: Flags) -> Flags:
    return np.asarray(((np.bincount(groups, ours) > 0) & (np.bincount(groups, ~ours) > 0))[groups])


def _dense(numbers: np.ndarray) -> np.ndarray:
    numbers = numbers - numbers.min(initial=0)
    return np.asarray((np.cumsum(np.bincount(numbers) > 0) - 1)[numbers])


def _combined(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each cell's combination of the keys, and each combination's first cell."""
    number = np.zeros(len(keys[0]), np.int64)
    for key in (_dense(key.astype(np.int64)) for key in keys):
        number = number * (key.max(initial=0) + 1) + key
    _, first, groups = np.unique(number, return_index=True, return_inverse=True)
    return groups, first
