"""Clusters of latents, as many as held-out episodes bear out.

A Gaussian mixture gets as many components as improve its fit to held-out episodes. Neighbours are
then merged unless episodes thin out between them, after Magland and Barnett's ISO-SPLIT, so that a
continuum or an odd shape stays one cluster.
"""

import warnings
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Int
from scipy.stats import binom, sem
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold

from bte.analysis.layout import Latents

_COMPONENTS = (*range(1, 9), 10, 12, 15, 19, 24, 30, 38, 48, 64, 90, 128)
_FEWEST_A_COMPONENT = 5
_PATIENCE = 4
_FOLDS = 3
_TYPICAL = 3
_SIGNIFICANCE = 0.015
_LEAST_GAP = 2.8
"""In spreads. Two halves of one mass lie nearer, even where the fit has carved a dip."""
_BANDS = (0.12, 0.22)
"""Half-widths of the stretches whose episodes are counted, as shares of the way between centres."""

Group = tuple[int, ...]


class Clustering(NamedTuple):
    mixture: GaussianMixture | None
    """None for a single cluster."""
    owners: Int[np.ndarray, "components"]

    def of(self, latents: Latents) -> Int[np.ndarray, "episodes"]:
        if self.mixture is None:
            return np.zeros(len(latents), int)
        return np.asarray(self.owners[self.mixture.predict(latents)])


ONE_CLUSTER = Clustering(None, np.zeros(1, int))


def find_clusters(latents: Latents, seed: int) -> Clustering:
    """The latents' clusters, numbered from 0 with the largest first."""
    latents, seed = latents.astype(float), seed % 2**32
    if (count := _components(latents, seed)) == 1:
        return ONE_CLUSTER
    mixture = _fitted(latents, count, seed, starts=4)
    component = mixture.predict(latents)
    groups = _merged(latents @ mixture.precisions_cholesky_, component)
    owners = np.zeros(count, int)
    for number, group in enumerate(sorted(groups, key=lambda g: -np.isin(component, g).sum())):
        owners[list(group)] = number
    return Clustering(mixture, owners)


def typical_episodes(episodes: pl.DataFrame, latents: Latents) -> pl.DataFrame:
    """For each `cluster`, the episodes nearest to its centre."""
    rows = []
    for (number,), members in episodes.with_row_index().group_by("cluster"):
        own = latents[members["index"].to_numpy()]
        far = np.linalg.norm(own - own.mean(0), axis=1)
        rows.append((number, members["episode_id"].gather(far.argsort()[:_TYPICAL]).to_list()))
    return pl.DataFrame(rows, ["cluster", "typical"], orient="row")


def against_labels(episodes: pl.DataFrame) -> pl.DataFrame:
    """How many episodes each `level` has in each `cluster`, and how well the two agree."""
    agreement = adjusted_rand_score(episodes["level"].rank("dense"), episodes["cluster"])
    counted = episodes.group_by("level", "cluster").len("n").sort("level", "cluster")
    return counted.with_columns(adjusted_rand=agreement)


def _fitted(latents: Latents, count: int, seed: int, starts: int = 1) -> GaussianMixture:
    # The floor keeps directions in which latents hardly vary from deciding anything.
    floor = latents.var(0).sum() / 500 + 1e-12
    mixture = GaussianMixture(
        count, covariance_type="tied", reg_covar=floor, tol=1e-2, n_init=starts, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mixture.fit(latents)


def _components(latents: Latents, seed: int) -> int:
    """The fewest that predict held-out latents within two standard errors of the best."""
    fits, folds, best = {}, KFold(_FOLDS, shuffle=True, random_state=seed), 1
    for count in (c for c in _COMPONENTS if c * _FEWEST_A_COMPONENT <= len(latents)):
        fits[count] = np.concatenate(
            [
                _fitted(latents[fitted], count, seed).score_samples(latents[held_out])
                for fitted, held_out in folds.split(latents)
            ]
        )
        best = max(fits, key=lambda tried: fits[tried].mean())
        if best not in list(fits)[-_PATIENCE:]:
            break
    losses = {count: fits[best] - fit for count, fit in fits.items()}
    return min((c for c, loss in losses.items() if loss.mean() <= 2 * sem(loss)), default=1)


def _merged(whitened: Latents, component: Int[np.ndarray, "episodes"]) -> list[Group]:
    centres: dict[Group, np.ndarray] = {
        (int(place),): whitened[component == place].mean(0) for place in np.unique(component)
    }
    apart: set[tuple[Group, Group]] = set()
    while undecided := [pair for pair in combinations(centres, 2) if pair not in apart]:
        ends = np.array([[centres[one], centres[other]] for one, other in undecided])
        one, other = undecided[np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).argmin()]
        both = whitened[np.isin(component, one + other)]
        if _thins_out(both, centres[one], centres[other]):
            apart.add((one, other))
        else:
            del centres[one], centres[other]
            centres[one + other] = both.mean(0)
    return list(centres)


def _thins_out(latents: Latents, one: np.ndarray, other: np.ndarray) -> bool:
    """Whether some stretch between the centres holds clearly fewer than those around both."""
    if np.linalg.norm(other - one) < _LEAST_GAP:
        return False
    along = (latents - one) @ (other - one) / ((other - one) ** 2).sum()
    for half in _BANDS:
        ends = min((abs(along - end) < half).sum() for end in (0, 1))
        between = min((abs(along - at) < half).sum() for at in (0.35, 0.5, 0.65))
        if binom.cdf(between, between + ends, 0.5) < _SIGNIFICANCE:
            return True
    return False
