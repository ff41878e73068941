"""Simulated egos, whose true scores are known, for `benchmarks.calibration`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bte.analysis.evaluation import measures
from bte.analysis.evaluation.normalising import normalised
from bte.analysis.evaluation.uncertainty import drawn_means, estimate, improvement

Rng = np.random.Generator

SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": lambda z: 0.7 + 0.1 * z,
    "skewed": lambda z: np.maximum(0.95 - 0.1 * np.exp(-z), 0),
    "capped": lambda z: np.minimum(0.95 + 0.1 * z, 1),
    "above the reference": lambda z: 1.1 + 0.1 * z,
    "alike": lambda z: 0.7 + 0.002 * z,
}
"""Each turns a standard normal into a run's true score with a teammate."""
MEASURES = [measures.mean, measures.iqm, measures.optimality_gap, measures.br_prox]
_TEAMMATES, _EPISODES = 8, 32


@dataclass(frozen=True)
class Egos:
    shape: str
    runs: int
    shared: float
    """The share of a score's variance that is its run's with all teammates."""

    def true_scores(self, runs: int, rng: Rng, shift: float = 0) -> np.ndarray:
        z = np.sqrt(self.shared) * rng.normal(size=(runs, 1))
        z = z + np.sqrt(1 - self.shared) * rng.normal(size=(runs, _TEAMMATES))
        return SCORES[self.shape](z + shift) * np.linspace(0.8, 1, _TEAMMATES)

    def measured(self, rng: Rng, shift: float) -> list[np.ndarray]:
        """Two egos' scores. Some starts are hard for every run, and for the reference."""
        true = [self.true_scores(self.runs, rng, own) for own in (0, shift)]
        scores = np.vstack([*true, np.ones(_TEAMMATES)])[..., None]
        luck = rng.normal(size=(_TEAMMATES, _EPISODES)) * (1.5 - scores)
        drawn = drawn_means(scores + 0.1 * (luck + rng.normal(size=luck.shape)), 0)
        return np.split(normalised(drawn[:, :-1], np.zeros(1), drawn[:, -1:]), 2, axis=1)

    def misses(self, studies: int) -> Iterator[tuple[str, int]]:
        rng = np.random.default_rng(0)
        many = self.true_scores(20_000, rng)
        for shift in (0, -1):
            found = [self.measured(rng, shift) for _ in range(studies)]
            rivals = self.true_scores(len(many), rng, shift)
            truth = (1 + np.sign(many - rivals).mean()) / 2
            # Where runs differ by less than an episode's luck, their ranks are that luck.
            if not (shift and self.shape == "alike"):
                ends = (improvement(*two)[1:] for two in found)
                yield f"improvement by {-shift}", sum(not a <= truth <= b for a, b in ends)
        for measure in MEASURES:
            truth = measure(many, None)
            ends = (estimate(measure, ours, _EPISODES)[1:] for ours, _ in found)
            yield measure.__name__, sum(not a <= truth <= b for a, b in ends)


EGOS = [Egos(shape, runs, shared) for shape in SCORES for runs in (3, 5) for shared in (0.1, 0.9)]
