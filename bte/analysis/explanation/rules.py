"""Growing a short conjunction of thresholds that picks out the steps where a signal is strong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float

_BINS = 24
_MOST_CONDITIONS = 3
_WORTH_A_CONDITION = 1.15
_ABOVE_NOISE = 12
"""A condition must gain this many times what one chosen blindly would."""
_ROUNDING_COSTS = 0.99

Signal = Float[np.ndarray, "steps signals"]
Gain = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the sums of a signal and of its weights, over some steps."""


class Condition(NamedTuple):
    feature: int
    above: bool
    threshold: float

    def met(self, features: Float[np.ndarray, "steps features"]) -> Bool[np.ndarray, "steps"]:
        """A missing value meets neither side."""
        values = features[:, self.feature]
        return values > self.threshold if self.above else values <= self.threshold


def all_met(conditions: Sequence[Condition], features: np.ndarray) -> Bool[np.ndarray, "steps"]:
    return np.all([np.ones(len(features), bool), *(c.met(features) for c in conditions)], 0)


class Rule(NamedTuple):
    conditions: list[Condition]
    signal: int
    gain: float


def squared_gain(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For a signal that is 0 elsewhere."""
    return np.asarray(sums**2 / np.maximum(weights, 1e-9))


def concentration_gain(whole: float, weight: float) -> Gain:
    """For an amount that is larger there than elsewhere: the deviance of two Poisson rates."""

    def gain(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sides = (sums.clip(0, whole), weights), (whole - sums.clip(0, whole), weight - weights)
        inside, outside = (
            scipy.special.xlogy(s, np.maximum(s, 1e-300) / np.maximum(w, 1e-3 * weight))
            for s, w in sides
        )
        higher = sums * weight > whole * weights
        return np.asarray(
            2 * (inside + outside - scipy.special.xlogy(whole, whole / weight)).clip(0) * higher
        )

    return gain


@dataclass(frozen=True)
class Search:
    features: Float[np.ndarray, "steps features"]

    def best(self, signal: Signal, weights: Signal, gain: Gain, noise: float) -> Rule:
        """`noise` is the gain that chance gives."""
        gains = gain(signal.sum(0), weights.sum(0))
        rule = Rule([], int(gains.argmax()), float(gains.max()))
        while len(rule.conditions) < _MOST_CONDITIONS and self.features.size:
            kept = [rule.signal] if rule.conditions else list(range(signal.shape[1]))
            inside = all_met(rule.conditions, self.features)[:, None]
            condition, at = self._best_cut(
                signal[:, kept] * inside, weights[:, kept] * inside, gain
            )
            own = signal[:, kept[at]], weights[:, kept[at]]
            conditions, found = self._refined([*rule.conditions, condition], *own, gain)
            if found <= max(_WORTH_A_CONDITION * rule.gain, rule.gain + _ABOVE_NOISE * noise):
                break
            rule = Rule(conditions, kept[at], found)
        return rule

    def _best_cut(self, signal: Signal, weights: Signal, gain: Gain) -> tuple[Condition, int]:
        edges, members = self._bins
        sums = members @ np.hstack([signal, weights])
        below = sums.reshape(len(edges), _BINS + 1, 2, -1)[:, :_BINS].cumsum(1)
        sides = np.stack([below[:, -1:] - below, below], axis=1)
        gains = gain(sides[..., 0, :], sides[..., 1, :])
        # Rounding must not decide between features that say the same.
        first = np.argmax(gains >= gains.max() * (1 - 1e-9))
        feature, lower, place, at = map(int, np.unravel_index(first, gains.shape))
        return Condition(feature, not lower, edges[feature, place]), at

    @cached_property
    def _bins(self) -> tuple[Float[np.ndarray, "features bins"], "scipy.sparse.csr_array"]:
        """Each bin's highest value, and which steps are in it. A last bin holds what is missing."""
        steps, count = self.features.shape
        edges, codes = np.full((count, _BINS), np.inf), np.empty((count, steps), np.int32)
        for at, values in enumerate(self.features.T):
            known = np.sort(values[~np.isnan(values)])
            distinct = np.unique(known)
            pool = distinct if len(distinct) < _BINS else known
            own = (
                np.unique(pool[np.arange(_BINS - 1) * len(pool) // (_BINS - 1)])
                if len(pool)
                else pool
            )
            edges[at, : len(own)] = own
            codes[at] = np.searchsorted(edges[at], values) + at * (_BINS + 1)
        rows = np.arange(0, codes.size + 1, count)
        by_step = scipy.sparse.csr_array(
            (np.ones(codes.size), codes.T.ravel(), rows), (steps, count * (_BINS + 1))
        )
        return edges, by_step.T

    def _refined(
        self, conditions: list[Condition], signal: np.ndarray, weights: np.ndarray, gain: Gain
    ) -> tuple[list[Condition], float]:
        """Each threshold at its best given the others, and rounded where that costs little."""
        found = 0.0
        for at, (feature, above, _) in reversed(list(enumerate(conditions))):
            values = self.features[:, feature]
            inside = all_met(conditions[:at] + conditions[at + 1 :], self.features) & ~np.isnan(
                values
            )
            levels, places = np.unique(values[inside].astype(float), return_inverse=True)
            if len(levels) < 2:
                return conditions, 0.0
            below = np.array([np.bincount(places, x[inside]).cumsum() for x in (signal, weights)])
            gains = gain(*(below[:, -1:] - below if above else below))[:-1]
            threshold = levels[best := int(gains.argmax())]
            if (levels % 1).any():
                coarsest = -int(np.floor(np.log10(np.ptp(levels))))
                middle = (levels[best] + levels[best + 1]) / 2
                for rounded in (round(middle, digits) for digits in range(coarsest, coarsest + 9)):
                    place = int(np.searchsorted(levels, rounded, "right")) - 1
                    if 0 <= place < len(gains) and gains[place] >= _ROUNDING_COSTS * gains[best]:
                        threshold, best = rounded, place
                        break
            conditions[at], found = Condition(feature, above, float(threshold)), float(gains[best])
        return conditions, found
