"""95% intervals of means, of their differences and of proportions.

Student's interval is too sure of a sample that has missed a tail: five episodes without a failure
have no spread at all. So, as in Wilson's interval, the variance is that at the interval's end. It
grows on the side of the tail, and a symmetric sample keeps Student's interval.
"""

from dataclasses import dataclass, fields, replace
from statistics import NormalDist

import numpy as np
import polars as pl
import scipy
from jaxtyping import Float

from bte.analysis.scale import RATE, Groups, Limits, Scale, Values

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)

Each = Float[np.ndarray, "estimates"]


@dataclass(frozen=True)
class Estimates:
    value: Each
    variance: Each
    """NaN where there is one unit."""
    freedom: Each
    growth_down: Each
    growth_up: Each
    """How much the variance would grow if the true value were 1 lower, or higher."""

    def __getitem__(self, rows: np.ndarray) -> "Estimates":
        return Estimates(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __sub__(self, other: "Estimates") -> "Estimates":
        """The difference of independent estimates."""
        parts = np.stack([self.variance, other.variance]), np.stack([self.freedom, other.freedom])
        return Estimates(
            self.value - other.value,
            self.variance + other.variance,
            _welch_freedom(*parts),
            np.maximum(self.growth_down, other.growth_up),
            np.maximum(self.growth_up, other.growth_down),
        )

    def without_growth(self) -> "Estimates":
        """The estimates as Student and Welch have them."""
        return replace(self, growth_down=0 * self.value, growth_up=0 * self.value)

    def averaged(self, weights: Each) -> "Estimates":
        """One estimate, from independent ones."""
        column, variances = weights[:, None], (weights**2 * self.variance)[:, None]
        return Estimates(
            self.value @ column,
            variances.sum(0),
            _welch_freedom(variances, self.freedom[:, None]),
            self.growth_down @ column**2,
            self.growth_up @ column**2,
        )

    def interval(self, limits: Limits) -> tuple[Each, Each]:
        """NaN for a single unit, and for a metric that cannot vary."""
        spread = scipy.special.stdtrit(self.freedom, ALPHA / 2) ** 2 * self.variance
        down, up = (
            (half := Z**2 * growth / 2) + np.sqrt(half**2 + spread)
            for growth in (self.growth_down, self.growth_up)
        )
        low = np.minimum(np.maximum(self.value - down, limits[0]), self.value)
        high = np.maximum(np.minimum(self.value + up, limits[1]), self.value)
        wide = (low < high) & (limits[0] < limits[1])
        return np.where(wide, low, np.nan), np.where(wide, high, np.nan)

    def p_values(self) -> Each:
        """Two-sided, against a value of 0. Under ALPHA just where the interval leaves 0 out."""
        growth = np.where(self.value > 0, self.growth_down, self.growth_up)
        growth = growth * (Z / scipy.special.stdtrit(self.freedom, ALPHA / 2)) ** 2
        error = np.sqrt(np.maximum(self.variance + growth * abs(self.value), 1e-300))
        return np.asarray(2 * scipy.special.stdtr(self.freedom, -abs(self.value) / error))


def means(values: Values, groups: Groups, scale: Scale, weights: Values | None = None) -> Estimates:
    """Each group's mean, from a value for each of its independent units."""
    sizes = np.bincount(groups)
    weights = np.ones(len(values)) if weights is None else weights
    totals = np.bincount(groups, weights)
    shares = weights / totals[groups]

    def mean_of(each: np.ndarray) -> Each:
        return np.bincount(groups, weights * each) / totals

    mean = mean_of(values)
    residuals, worth = values - mean[groups], 1 / mean_of(shares)
    squares = residuals**2
    second = mean_of(squares)
    # A heavy unit draws the mean towards itself, which hides its own error.
    variance = mean_of(shares * squares / np.maximum(1 - shares, 1e-12))
    own = mean_of(squares * residuals) / np.maximum(second, 1e-300)
    # What spreads widely near a limit has a tail on its other side, as a lognormal does.
    floor, cap = (np.maximum(abs(mean - limit), 1e-100) for limit in scale.limits)
    implied = 3 * np.nan_to_num(variance) * worth * (1 / floor - 1 / cap)
    tails = np.stack(np.broadcast_arrays(own, implied, scale.tail, 0))
    down, up = -tails.min(0) / worth, tails.max(0) / worth
    piled = _piled(values, groups, sizes, scale.rounding) | (scale is RATE)
    gaps = mean - scale.extremes[0], scale.extremes[1] - mean
    to_low, to_high = ((gap - second / np.maximum(gap, 1e-100)) / (worth + Z**2) for gap in gaps)
    return Estimates(
        mean,
        np.where(sizes > 1, variance, np.nan),
        np.maximum(worth - 1, 1),
        np.where(piled, np.maximum(to_low, 0), down),
        np.where(piled, np.maximum(to_high, 0), up),
    )


def rates(successes: Values, trials: Values, groups: Groups) -> tuple[Each, Each, Each]:
    """Each group's proportion and its interval, where the trials of one unit go together."""
    found = means(successes / trials, groups, RATE, trials)
    # One unit says nothing of how units differ, so all that it gives is its range.
    found = replace(found, variance=np.nan_to_num(found.variance, nan=1))
    return found.value, *found.interval(RATE.limits)


def wilson(name: str, successes: pl.Expr, n: pl.Expr) -> list[pl.Expr]:
    """A proportion of independent trials and its Wilson interval, all null without trials."""
    trials = pl.when(n > 0).then(n.cast(pl.Float64))
    share, pull = successes / trials, Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4).sqrt() / (1 + pull)
    low, high = centre - half, centre + half
    # Wilson's bound covers only 84% next to 0 or 1, so there it is Poisson's, as Brown, Cai and
    # DasGupta propose.
    for few in (1, 2):
        bound = float(scipy.special.gammaincinv(few, ALPHA)) / trials
        low = pl.when(successes == few).then(pl.min_horizontal(low, bound)).otherwise(low)
        high = (
            pl.when(successes == n - few).then(pl.max_horizontal(high, 1 - bound)).otherwise(high)
        )
    # Rounding must not leave a proportion of exactly 0 or 1 outside its own interval.
    low, high = low.clip(0, share), high.clip(share, 1)
    return [share.alias(name), low.alias(f"{name}_low"), high.alias(f"{name}_high")]


def _piled(values: Values, groups: Groups, sizes: np.ndarray, rounding: float) -> np.ndarray:
    """Whether most of a group's units are at its lowest value, its highest or 0."""
    lowest, highest = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)
    with np.errstate(invalid="ignore"):  # A metric that a study lacks is NaN throughout.
        np.minimum.at(lowest, groups, values)
        np.maximum.at(highest, groups, values)
    ties = (abs(values - at) <= rounding for at in (lowest[groups], highest[groups], 0))
    return np.asarray(np.max([np.bincount(groups, tied) for tied in ties], 0) > sizes / 2)


def _welch_freedom(
    variances: Float[np.ndarray, "parts estimates"], freedoms: Float[np.ndarray, "parts estimates"]
) -> Each:
    shares = variances / np.maximum(variances.sum(0), 1e-300)
    return np.asarray(1 / np.maximum((shares**2 / freedoms).sum(0), 1 / freedoms.sum(0)))
