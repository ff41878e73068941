"""The difference between two sides, its interval and its p-value.

The p-value is that of relabelling the units, with Welch's or the paired t as the statistic. It is
exact for skewed, capped and binary data, where the t distribution is not. But few units, or few
values, give it coarse steps: three units against three could never pass 0.1. So the t
distribution says where in its step a result lies.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from bte.analysis.intervals import ALPHA, Estimates, Z, means
from bte.analysis.scale import Groups, Scale, Values

Draws = Float[np.ndarray, "draws"]
Relabelled = Callable[[int], tuple[Draws, Draws]]
"""So many effects and their variances. The first of each is that of the true labels."""

_FIRST_DRAWS = 1000
_MOST_VALUES = 2_000_000
"""Drawn for one test. Where that leaves under _FIRST_DRAWS, the units are enough without."""
_NOT_CLOSE, _BEYOND_DOUBT = 0.2, 1e-9


class Sides(NamedTuple):
    values: Values
    ours: Bool[np.ndarray, "units"]
    blocks: Groups
    """Labels are swapped only within a block, and each block has both sides."""
    paired: bool
    """Each block is then one unit, which has one value that is ours."""


class Difference(NamedTuple):
    mean: float
    mean_versus: float
    effect: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    null: Draws | None = None
    """Effects that would be seen if there were none."""


@dataclass(frozen=True)
class Tester:
    seed: int
    most_draws: int
    _subsets: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)

    @classmethod
    def for_family(cls, seed: int, tests: int) -> "Tester":
        """A tester with draws enough that a p-value can still pass Holm's correction."""
        return cls(seed, int(np.clip(400 * tests, 10_000, 100_000)))

    def difference(self, sides: Sides, scale: Scale) -> Difference:
        if sides.paired:
            ours, theirs, found = _paired_estimates(sides, scale)
            relabelled, size = partial(self._within_units, sides), sides.blocks.max() + 1
        else:
            ours, theirs, found = _unpaired_estimates(sides, scale)
            relabelled = partial(self._within_strata, sides)
            size = _counts(sides).min(0).sum()
        effect = found.value.item()
        if np.isnan(found.variance.item()):
            return Difference(ours, theirs, effect)
        limits = scale.of_differences().limits
        low, high = (end.item() for end in found.interval(limits))
        if np.ptp(sides.values) <= scale.rounding:
            return Difference(ours, theirs, effect, low, high, 1.0)
        p_value, null = self._p_value(found, relabelled, _MOST_VALUES // size, sides)
        if (p_value < ALPHA) != (low > 0 or high < 0) and effect:
            # The end that is nearer to 0 follows the test, so that the two never disagree.
            near = np.clip(effect * (1 - Z / max(-scipy.special.ndtri(p_value / 2), 1)), *limits)
            low, high = (near, high) if effect > 0 else (low, near)
        return Difference(ours, theirs, effect, low, high, p_value, null)

    def _p_value(
        self, found: Estimates, relabelled: Relabelled, room: int, sides: Sides
    ) -> tuple[float, Draws]:
        p_value = cautious = max(found.p_values().item(), 1e-300)
        if room < _FIRST_DRAWS:
            quantiles = scipy.special.stdtrit(
                found.freedom, np.linspace(0, 1, _FIRST_DRAWS + 2)[1:-1]
            )
            return p_value, quantiles * np.sqrt(found.variance)
        plain, tied = found.without_growth().p_values().item(), _share_values(sides)
        for draws in (_FIRST_DRAWS, min(self.most_draws, room)):
            effects, variances = relabelled(draws)
            # Among results without any spread, the larger effect is the more extreme.
            least, most = _step(
                effects / np.sqrt(variances.clip(0) + 1e-6 * effects.var() + 1e-300)
            )
            if variances[0] <= 1e-9 * effects.var():
                p_value = most  # Units that all agree give no spread to judge by.
            elif (most - least) * draws < 5:
                # The step is only that of the draws, which say nothing beyond the last.
                p_value = most if least else min(cautious, most)
            else:
                # The t distribution knows nothing of ties, so there it stops at the mid-p.
                p_value = np.clip(plain, (least + most) / 2 if tied else least, most)
            if not _BEYOND_DOUBT < p_value < _NOT_CLOSE:
                break
        return max(float(p_value), 1e-300), effects[1 : _FIRST_DRAWS * 5].astype(np.float32)

    def _within_units(self, sides: Sides, draws: int) -> tuple[Draws, Draws]:
        order = np.lexsort((~sides.ours, sides.blocks))
        values, blocks, sizes = sides.values[order], sides.blocks[order], np.bincount(sides.blocks)
        gaps = values - (np.bincount(blocks, values)[blocks] - values) / (sizes[blocks] - 1)
        chosen = np.random.default_rng(self.seed).random((len(sizes), draws), np.float32)
        chosen[:, 0] = 0
        drawn = gaps[(np.cumsum(sizes) - sizes)[:, None] + (chosen * sizes[:, None]).astype(int)]
        return drawn.mean(0), drawn.var(0, ddof=1) / len(sizes)

    def _within_strata(self, sides: Sides, draws: int) -> tuple[Draws, Draws]:
        counts, gaps, variances = _counts(sides), [], []
        for block, (few, many) in enumerate(np.sort(counts, 0).T):
            inside, ours_fewer = sides.blocks == block, counts[0, block] == few
            values = sides.values[inside] - sides.values[inside].mean()
            drawn = values[self._drawn_subsets(block, few + many, few, draws)]
            drawn[0] = values[sides.ours[inside] == ours_fewer]
            total, squares = drawn.sum(1), np.einsum("ij,ij->i", drawn, drawn)
            gaps.append((total / few + total / many) * (1 if ours_fewer else -1))
            parts = (few, squares), (many, values @ values - squares)
            variances.append(sum((s - total**2 / n) / max(n - 1, 1) / n for n, s in parts))
        weights = stratum_weights(counts)
        lone = (counts.min(0) == 1)[:, None] * _scatter(np.array(gaps), weights)
        return weights @ gaps, weights**2 @ (np.array(variances) + np.nan_to_num(lone))

    def _drawn_subsets(self, block: int, n: int, k: int, draws: int) -> Int[np.ndarray, "draws k"]:
        """One shuffle gives n // k subsets, so a small level among many costs little."""
        if (key := (block, n, k, draws)) not in self._subsets:
            if sum(kept.size for kept in self._subsets.values()) > 2 * _MOST_VALUES:
                self._subsets.clear()
            rng, each = np.random.default_rng([self.seed, block]), n // k
            shuffles = rng.permuted(np.tile(np.arange(n), (-(-draws // each), 1)), axis=1)
            self._subsets[key] = shuffles[:, : each * k].reshape(-1, k)[:draws]
        return self._subsets[key]


def holm(p_values: Float[np.ndarray, "tests"]) -> Float[np.ndarray, "tests"]:
    """NaN stands for a test that could not be made, and does not count."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    steps = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(steps), 1)
    return adjusted


def _step(statistics: Draws) -> tuple[float, float]:
    """The two-sided p-value of the first, without its ties and with them.

    As in Blaker's test, the other tail counts only as far as it can be as rare. Ten episodes with
    no failure are never a surprise, so none of the 5% is spent on them.
    """
    seen, tie = statistics[0], 1e-6 * max(abs(statistics[0]), 1)
    if (statistics > seen + tie).sum() > (statistics < seen - tie).sum():
        statistics, seen = -statistics, -seen
    beyond, tail = (statistics > seen + tie).sum(), (statistics >= seen - tie).sum()
    # With a margin, as two tails that are equal in truth are not drawn equally often.
    reach = min(int(tail + 4 * np.sqrt(tail)), len(statistics) - 1)
    edge = np.partition(statistics, reach)[reach]
    other = min((statistics < edge - 1e-6 * max(abs(edge), 1)).sum(), tail)
    least, most = np.array([beyond + min(other, beyond), tail + other]) / len(statistics)
    return min(least, 1), min(most, 1)


def _paired_estimates(sides: Sides, scale: Scale) -> tuple[float, float, Estimates]:
    ours, theirs = (
        np.bincount(sides.blocks, sides.values * side) / np.bincount(sides.blocks, side)
        for side in (sides.ours, ~sides.ours)
    )
    found = means(ours - theirs, np.zeros(len(ours), int), scale.of_differences())
    return ours.mean(), theirs.mean(), found


def _unpaired_estimates(sides: Sides, scale: Scale) -> tuple[float, float, Estimates]:
    counts = _counts(sides)
    weights, strata = stratum_weights(counts), np.arange(counts.shape[1])
    cells = means(sides.values, sides.blocks + len(strata) * ~sides.ours, scale)
    # A side with one unit in a stratum has no spread there. That of the strata's gaps stands in.
    gaps = cells.value[strata] - cells.value[strata + len(strata)]
    shared = _scatter(gaps[:, None], weights)[:, 0] / np.maximum((counts == 1).sum(0), 1)
    lone = counts.ravel() == 1
    cells = replace(
        cells,
        variance=np.where(lone, np.tile(shared, 2), cells.variance),
        freedom=np.where(lone, 0.5, cells.freedom),
        growth_down=cells.growth_down * (~lone | ~gaps.any()),
        growth_up=cells.growth_up * (~lone | ~gaps.any()),
    )
    ours, theirs = (cells[strata + at].averaged(weights) for at in (0, len(strata)))
    return ours.value.item(), theirs.value.item(), ours - theirs


def _share_values(sides: Sides) -> bool:
    """Whether some relabelling changes nothing."""
    places = sides.values + 1j * sides.blocks
    return bool(np.isin(places[sides.ours], places[~sides.ours]).any())


def _counts(sides: Sides) -> Int[np.ndarray, "2 blocks"]:
    each = [np.bincount(sides.blocks, side) for side in (sides.ours, ~sides.ours)]
    return np.array(each, int)


def stratum_weights(counts: Int[np.ndarray, "2 strata"]) -> Float[np.ndarray, "strata"]:
    """Mantel and Haenszel's: a stratum counts by how well it can compare the two sides."""
    worth = counts.prod(0) / counts.sum(0)
    return np.asarray(worth / worth.sum())


def _scatter(gaps: Float[np.ndarray, "strata draws"], weights: np.ndarray) -> np.ndarray:
    """Each stratum's squared distance from the others. NaN if there are none."""
    others = 1 - weights if len(weights) > 1 else np.full(1, np.nan)
    return np.asarray((gaps - weights @ gaps) ** 2 / others[:, None])
