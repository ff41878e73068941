"""Intervals and tests that resample whole units.

A unit gives a sum and a count, and the estimate is the ratio of their totals. With few units a
plain bootstrap is too narrow (8 teammates reject a true null twice as often as they should), so
each draw's spread is itself redrawn, which gives the tails of Student's t.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

ALPHA = 0.05

Units = Float[np.ndarray, "units 2"]
Draws = Float[np.ndarray, "draws"]


class Estimate(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None


class Test(NamedTuple):
    effect: Estimate
    p_value: float | None = None
    null: Draws | None = None
    """Effects that would be seen if there were none."""


@dataclass(frozen=True)
class Bootstrap:
    seed: int
    draws: int = 10_000
    _made: dict[tuple[int, int], tuple[np.ndarray, Draws]] = field(default_factory=dict)

    def mean(self, units: Units) -> Estimate:
        if len(units := _observed(units)) < 2:
            return Estimate(_ratio(units))
        value = units[:, 0].sum() / units[:, 1].sum()
        low, high = np.quantile(value + self._errors(units, 0), [0.025, 0.975])
        return Estimate(float(value), float(low), float(high))

    def paired(self, first: Units, second: Units) -> Test:
        """Row i of both is the same unit."""
        first, second = _matched(first, second)
        gaps = first[:, 0] - second[:, 0]
        units = np.stack([gaps, np.ones(len(gaps))], axis=1)
        if len(units) < 2:
            return Test(Estimate(_ratio(units)))
        return _test(float(gaps.mean()), self._errors(units, 0), 2.0 ** (1 - len(gaps)))

    def unpaired(self, first: Units, second: Units) -> Test:
        first, second = _observed(first), _observed(second)
        if (ours := _ratio(first)) is None or (theirs := _ratio(second)) is None:
            return Test(Estimate(None))
        if min(len(first), len(second)) < 2:
            return Test(Estimate(ours - theirs))
        errors = self._errors(first, 0) - self._errors(second, 1)
        return _test(ours - theirs, errors, 2 / math.comb(len(first) + len(second), len(first)))

    def _errors(self, units: Units, side: int) -> Draws:
        n = len(units)
        if (n, side) not in self._made:
            rng = np.random.default_rng([self.seed, n, side])
            counts = rng.multinomial(n, np.full(n, 1 / n), self.draws).astype(np.float32)
            self._made[n, side] = counts, np.sqrt(n / rng.chisquare(n - 1, self.draws))
        counts, widening = self._made[n, side]
        sums, sizes = (counts @ units).T
        return np.asarray((sums / sizes - _ratio(units)) * widening)


def compared_means(first: Units, second: Units, paired: bool) -> tuple[float | None, float | None]:
    """The two means whose difference is the effect."""
    if paired:
        first, second = _matched(first, second)
    return _ratio(_observed(first)), _ratio(_observed(second))


def holm(p_values: Float[np.ndarray, "tests"]) -> Float[np.ndarray, "tests"]:
    """NaN stands for a test that could not be made, and does not count."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    steps = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(steps), 1)
    return adjusted


def _test(effect: float, errors: Draws, least_p: float) -> Test:
    """`least_p` is what relabelling gives when all units agree, leaving no spread to draw."""
    if abs(errors).mean() < 1e-9 * max(abs(effect), 1):
        return Test(
            Estimate(effect), 1.0 if abs(effect) < 1e-9 else max(least_p, 1 / (1 + len(errors)))
        )
    reach = float(np.quantile(abs(errors), 0.95))
    extreme = int((abs(errors) >= abs(effect)).sum())
    return Test(
        Estimate(effect, effect - reach, effect + reach), (1 + extreme) / (1 + len(errors)), errors
    )


def _matched(first: Units, second: Units) -> tuple[Units, Units]:
    """The units that both have, each with its mean and a count of 1."""
    both = (first[:, 1] > 0) & (second[:, 1] > 0)
    return first[both] / first[both, 1:], second[both] / second[both, 1:]


def _observed(units: Units) -> Units:
    return units[units[:, 1] > 0]


def _ratio(units: Units) -> float | None:
    return float(units[:, 0].sum() / units[:, 1].sum()) if len(units) else None
