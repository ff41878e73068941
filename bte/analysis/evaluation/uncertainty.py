"""95% intervals of an ego's measures, with the training run as the unit.

A run is one policy with all the teammates, so its scores rise and fall together, and it is left out
whole. All runs meet the same episodes, so the luck of those does not show between the runs. It is
measured apart, by drawing the episodes again, and added.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from bte.analysis.evaluation import measures
from bte.analysis.evaluation.measures import Measured, Scores, Weights
from bte.analysis.intervals import ALPHA, Z, means
from bte.analysis.scale import UNLIMITED, Limits, Scale

Measure = Callable[[Scores, Weights], Measured]
Drawn = Float[np.ndarray, "1+draws runs teammates"]
"""What was measured, and then what other episodes might have given."""

_DRAWS = 200
_SKEW_OF_RUNS = -2.0
"""Training goes wrong more often than it goes unusually well, and a few runs cannot show that."""
_BIAS_AT_A_CAP = 1 / (np.sqrt(2) - 1)
"""Noise at a cap biases a score by so many times the bias that a bootstrap finds."""
_LIMITS: dict[Measure, Limits] = {
    measures.optimality_gap: (0, np.inf),
    measures.br_prox: (-np.inf, 1),
}


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def around(self, value: float) -> "Estimate":
        """Of a figure that counts some of the same runs again, and is no surer for that."""
        return Estimate(value, min(self.low, value), max(self.high, value))


def drawn_means(returns: Float[np.ndarray, "runs teammates episodes"], seed: int) -> Drawn:
    """An episode is drawn for all the runs at once, as they shared its start."""
    rng, count, parts = np.random.default_rng(seed), returns.shape[-1], []
    for own in returns.swapaxes(0, 1).astype(float):
        times = rng.multinomial(count, np.full(count, 1 / count), _DRAWS)
        # A run at a time, so that equal runs round alike and stay tied.
        parts.append(np.array([[run.mean(), *(times @ run / count)] for run in own]).T)
    return np.stack(parts, axis=-1)


def estimate(measure: Measure, scores: Drawn, episodes: int, weights: Weights = None) -> Estimate:
    """With one run, the interval covers only the luck of the episodes."""
    value, *others = measure(scores, weights).tolist()
    down, up = _between_runs(measure, scores[0], weights)
    # Episodes that all went alike still leave room for one that would not.
    luck = np.hypot(Z * np.std(others), 3 / (episodes * scores.shape[-1]))
    bias = _BIAS_AT_A_CAP * (np.mean(others) - value) * (measure in _LIMITS)
    floor, cap = _LIMITS.get(measure, UNLIMITED)
    if scores[0].min() >= 0:
        floor, cap = 0, 1 if measure is measures.optimality_gap else cap
    low = value - np.hypot(down, luck) - max(bias, 0)
    high = value + np.hypot(up, luck) - min(bias, 0)
    return Estimate(value, min(max(float(low), floor), value), max(min(float(high), cap), value))


def _between_runs(measure: Measure, runs: Scores, weights: Weights) -> tuple[float, float]:
    """How far down and up the interval of the mean of the jackknife's pseudo-values reaches."""
    if len(runs) < 2:
        return 0, 0
    value, without = measure(runs, weights), [np.delete(runs, at, 0) for at in range(len(runs))]
    left_out = measure(np.array(without), weights)
    pseudo = value + (len(runs) - 1) * (left_out.mean() - left_out)
    tail = _SKEW_OF_RUNS * pseudo.std(ddof=1) * (-1 if measure is measures.optimality_gap else 1)
    scale = Scale(UNLIMITED, (pseudo.min(), pseudo.max()), float(tail))
    ends = np.ravel(means(pseudo, np.zeros(len(runs), int), scale).interval(UNLIMITED))
    ends = np.nan_to_num(ends - value)
    if measure is not measures.mean:
        # Runs that a cap or a trim hides have no spread, and other runs need not be hidden.
        down, up = _between_runs(measures.mean, runs, weights)
        ends = np.append(ends, measure(np.array([runs - down, runs + up]), weights) - value)
    return float(-ends.min()), float(ends.max())


def improvement(ours: Drawn, theirs: Drawn) -> Estimate:
    """Newcombe's interval, which rests on ranks, as if all the teammates ranked the runs alike."""
    value = float(measures.probability_of_improvement(ours[0], theirs[0]))
    m, n = ours.shape[1], theirs.shape[1]
    if m == n == 1:
        drawn = measures.probability_of_improvement(ours, theirs)
        low, high = np.quantile(drawn, [ALPHA / 2, 1 - ALPHA / 2]).tolist()
        # Episodes that all went alike still leave room for one teammate to go the other way.
        step = 1 / (2 * ours.shape[2])
        return Estimate(value, max(min(low, value - step), 0), min(max(high, value + step), 1))

    def beyond(p: float) -> float:
        shared = ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
        return float((value - p) ** 2 - Z**2 * p * (1 - p) * (1 + shared) / (m * n))

    inside = float(np.clip(value, 1e-9, 1 - 1e-9))
    low = scipy.optimize.brentq(beyond, 0, inside) if value > 0 else 0.0
    return Estimate(value, low, scipy.optimize.brentq(beyond, inside, 1) if value < 1 else 1.0)
