"""The egos' scores as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import polars as pl

from bte.analysis.evaluation import measures
from bte.analysis.evaluation.groups import Groups, votes
from bte.analysis.evaluation.measures import Weights
from bte.analysis.evaluation.uncertainty import Drawn, Estimate, Measure, estimate, improvement
from bte.analysis.intervals import rates
from bte_schemas.tables import Row

MEASURES: dict[str, Measure] = {
    measure.__name__: measure
    for measure in (measures.mean, measures.iqm, measures.optimality_gap, measures.br_prox)
}
_THRESHOLDS = 101
_ALL = slice(None)


@dataclass(frozen=True)
class Evaluation:
    scores: Mapping[str, Drawn]
    policies: Mapping[str, Sequence[str]]
    """What identifies each run's. Runs of one policy count once in an interval."""
    teammates: Sequence[str]
    episodes: int

    def aggregates(self, copies: Groups) -> list[Row]:
        return [
            {"ego": ego, "measure": name, "runs": own.shape[1]}
            | _columns("value", self._estimate(measure, ego))
            | _columns("one_vote", self._estimate(measure, ego, votes(copies)))
            for ego, own in self.scores.items()
            for name, measure in MEASURES.items()
        ]

    def contrasts(self) -> list[Row]:
        rows = []
        for ego, versus in permutations(self.scores, 2):
            value = measures.probability_of_improvement(self.scores[ego][0], self.scores[versus][0])
            found = improvement(self._distinct(ego), self._distinct(versus)).around(float(value))
            rows.append(
                {"ego": ego, "versus": versus} | _columns("probability_of_improvement", found)
            )
        return rows

    def by_group(self, groups: Groups, copies: Groups) -> list[Row]:
        rows = []
        for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
            names = [self.teammates[at] for at in members.tolist()]
            for ego in self.scores:
                found = self._estimate(measures.mean, ego, votes(copies)[members], members)
                rows.append({"ego": ego, "teammates": names} | _columns("score", found))
        return rows

    def profiles(self) -> list[Row]:
        every = np.concatenate([own[0].ravel() for own in self.scores.values()])
        thresholds = np.linspace(min(every.min(), 0), max(every.max(), 1), _THRESHOLDS)
        rows = []
        for ego, own in self.scores.items():
            shares = measures.profile(own[0], thresholds)
            groups = np.repeat(range(_THRESHOLDS), own.shape[1])
            share, *band = rates(shares.ravel(), np.ones(shares.size), groups)
            ends = band if len(set(self.policies[ego])) > 1 else (None, None)
            found = pl.DataFrame({"threshold": thresholds, "share": share})
            rows += found.with_columns(
                ego=pl.lit(ego), share_low=ends[0], share_high=ends[1]
            ).to_dicts()
        return rows

    def _distinct(self, ego: str) -> Drawn:
        return self.scores[ego][:, np.unique(self.policies[ego], return_index=True)[1]]

    def _estimate(
        self,
        measure: Measure,
        ego: str,
        weights: Weights = None,
        teammates: np.ndarray | slice = _ALL,
    ) -> Estimate:
        found = estimate(measure, self._distinct(ego)[..., teammates], self.episodes, weights)
        return found.around(float(measure(self.scores[ego][0][:, teammates], weights)))


def _columns(name: str, found: Estimate) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))
