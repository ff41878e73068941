"""The egos' scores as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import polars as pl

from bte.analysis.evaluation import measures
from bte.analysis.evaluation.groups import Groups, votes
from bte.analysis.evaluation.uncertainty import Drawn, Estimate, Measure, estimate, improvement
from bte.analysis.intervals import rates
from bte_schemas.tables import Row

MEASURES: dict[str, Measure] = {
    measure.__name__: measure
    for measure in (measures.mean, measures.iqm, measures.optimality_gap, measures.br_prox)
}
_THRESHOLDS = 101


@dataclass(frozen=True)
class Evaluation:
    scores: Mapping[str, Drawn]
    teammates: Sequence[str]
    episodes: int

    def aggregates(self, copies: Groups) -> list[Row]:
        return [
            {"ego": ego, "measure": name, "runs": own.shape[1]}
            | _columns("value", estimate(measure, own, self.episodes))
            | _columns("one_vote", estimate(measure, own, self.episodes, votes(copies)))
            for ego, own in self.scores.items()
            for name, measure in MEASURES.items()
        ]

    def contrasts(self) -> list[Row]:
        return [
            {"ego": ego, "versus": versus}
            | _columns(
                "probability_of_improvement", improvement(self.scores[ego], self.scores[versus])
            )
            for ego, versus in permutations(self.scores, 2)
        ]

    def by_group(self, groups: Groups, copies: Groups) -> list[Row]:
        rows = []
        for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
            for ego, own in self.scores.items():
                found = estimate(
                    measures.mean, own[..., members], self.episodes, votes(copies)[members]
                )
                names = [self.teammates[at] for at in members.tolist()]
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
            ends = band if len(np.unique(own[0], axis=0)) > 1 else (None, None)
            found = pl.DataFrame({"threshold": thresholds, "share": share})
            rows += found.with_columns(
                ego=pl.lit(ego), share_low=ends[0], share_high=ends[1]
            ).to_dicts()
        return rows


def _columns(name: str, found: Estimate) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))
