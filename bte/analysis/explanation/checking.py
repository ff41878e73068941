"""Measuring a candidate on the held-out episodes, with whole units as what is independent."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from bte.analysis.intervals import ALPHA

LEVELS = {False: 0.01, True: ALPHA}
"""The most chance of any false finding, by whether the policies are known to differ."""

ByEpisode = Float[np.ndarray, "episodes"]


class Ratio(NamedTuple):
    value: float
    errors: Float[np.ndarray, "units"]
    """Each unit's share of its error."""
    units: int
    episodes: int

    @classmethod
    def of(cls, sums: ByEpisode, counts: ByEpisode, unit: Int[np.ndarray, "episodes"]) -> "Ratio":
        total, units = max(counts.sum(), 1e-300), len(np.unique(unit[counts > 0]))
        value = sums.sum() / total
        errors = (
            np.bincount(unit, sums - value * counts) / total * np.sqrt(units / max(units - 1, 1))
        )
        return cls(float(value), errors, units, int((counts > 0).sum()))

    def nothing(self) -> "Ratio":
        return self._replace(value=0.0, errors=0 * self.errors)


class Checked(NamedTuple):
    value: float
    versus: float
    low: float
    high: float
    p_value: float
    episodes: int

    @property
    def effect(self) -> float:
        return self.value - self.versus


def difference(ours: Ratio, theirs: Ratio, sign: float) -> Checked:
    """An effect of another sign than the search found is no evidence."""
    effect, episodes = ours.value - theirs.value, min(ours.episodes, theirs.episodes)
    if (freedom := min(ours.units, theirs.units) - 1) < 1:
        return Checked(ours.value, theirs.value, -np.inf, np.inf, 1.0, episodes)
    # A few episodes without any spread are not certain.
    error = np.hypot(np.linalg.norm(ours.errors - theirs.errors), effect / (2 * episodes))
    p_value = 2 * scipy.special.stdtr(freedom, -abs(effect) / error) if effect * sign > 0 else 1
    half = -scipy.special.stdtrit(freedom, ALPHA / 2) * error
    return Checked(ours.value, theirs.value, effect - half, effect + half, float(p_value), episodes)


def separation(values: ByEpisode, ours: np.ndarray, theirs: np.ndarray) -> float:
    """How much more often one of our episodes has the higher value than the lower."""
    known = ~np.isnan(values)
    first, second = values[ours & known], np.sort(values[theirs & known])
    leads = np.searchsorted(second, first) + np.searchsorted(second, first, "right") - len(second)
    return float(leads.sum() / max(len(first) * len(second), 1))
