"""The values that a metric can take, which keep an interval in range and give it a width."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

Values = Float[np.ndarray, "units"]
Groups = Int[np.ndarray, "units"]
"""Numbered from 0, with none left out."""
Limits = tuple[float, float]

UNLIMITED: Limits = (-math.inf, math.inf)

_CLEAR_SKEW = 1.5
"""In standard errors."""


@dataclass(frozen=True)
class Scale:
    limits: Limits
    extremes: Limits
    """The furthest that a unit was seen to go, and so may go in a sample that has not shown it."""
    tail: float = 0.0
    """The third moment over the second, of units about their own group's mean."""
    rounding: float = 1e-12
    """Values this close are the same."""

    @classmethod
    def of(cls, values: Values, known: Limits = UNLIMITED) -> "Scale":
        """The scale of these episodes. An end that several of them reach is taken for a cap."""
        if not len(values):
            return cls(known, known)
        low, high = float(values.min()), float(values.max())
        # Rewards that were summed in 32 bits miss their cap by a rounding.
        single = (values.astype(np.float32) == values).all() and (values % 1).any()
        rounding = max(abs(low), abs(high)) * (4e-7 if single else 1e-12)
        if high - low <= rounding:
            guess = (min(low, 0), max(high, 0)) if high else (0, 1)
            floor, cap = (k if math.isfinite(k) else g for k, g in zip(known, guess, strict=True))
            limits = min(floor, low), max(cap, high)
            return cls(limits, limits, rounding=rounding)
        floor = 0 if low >= 0 else -math.inf
        cap = 0 if high <= 0 else 1 if low >= 0 and high <= 1 else math.inf
        floor = low if (values <= low + rounding).sum() > 1 else min(max(floor, known[0]), low)
        cap = high if (values >= high - rounding).sum() > 1 else max(min(cap, known[1]), high)
        return cls((floor, cap), (low, high), rounding=rounding)

    def with_units(self, values: Values, groups: Groups) -> "Scale":
        """The scale with what all the groups' units show, for a small group to borrow."""
        if not len(values) or not np.ptp(values) > self.rounding:
            return self
        sizes = np.bincount(groups)
        residuals = values - (np.bincount(groups, values) / sizes)[groups]
        second, third = np.bincount(groups, residuals**2), (residuals**2 @ residuals)
        clear = abs(third) > _CLEAR_SKEW * math.sqrt(6 * (second**3 / sizes**2).sum())
        return replace(
            self,
            extremes=(float(values.min()), float(values.max())),
            tail=float(third / second.sum()) if clear else 0.0,
        )

    def of_differences(self) -> "Scale":
        span, seen = self.limits[1] - self.limits[0], self.extremes[1] - self.extremes[0]
        return Scale((-span, span), (-seen, seen), rounding=2 * self.rounding)


RATE = Scale((0, 1), (0, 1))
