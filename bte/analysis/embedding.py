"""A two-dimensional t-SNE map of latents."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from openTSNE import TSNE, TSNEEmbedding
from openTSNE.affinity import Multiscale, PerplexityBasedNN
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn.preprocessing import normalize

from bte.analysis.layout import Latents, overview
from bte.analysis.likeness import Square

SEED = 42
_FEWEST_POINTS = 4
_NEIGHBOURS = 10
_PULLS = 30
_MOST_JUDGED = 5000


@dataclass(frozen=True)
class Map:
    points: Float[np.ndarray, "n 2"] | None
    note: str
    """How the map was made, or why there is none."""


def map_latents(latents: Latents, perplexity: float, held: bool = False) -> Map:
    """A t-SNE map. With `held`, groups stay where an `overview` puts them."""
    count = len(latents)
    if count < _FEWEST_POINTS:
        return Map(None, f"No map: t-SNE needs {_FEWEST_POINTS} episodes, and there are {count}.")
    if not np.isfinite(latents).all():
        return Map(None, "No map: some latents are not finite, so training diverged.")
    if not np.ptp(latents, axis=0).any():
        return Map(None, f"No map: all {count:,} latents are identical.")
    # Each point needs three times the perplexity in neighbours.
    used = min(perplexity, (count - 1) / 3)
    # A fixed thread count and exact neighbours, so that the same latents give the same map.
    tsne = TSNE(perplexity=used, random_state=SEED, n_jobs=2, neighbors="exact")
    latents = latents.astype(np.float64)
    points = _held(latents, used) if held else np.array(tsne.fit(latents))
    if not np.isfinite(points).all():
        return Map(None, "No map: the latents are too alike for t-SNE to spread.")
    lowered = f" (lowered from {perplexity:g} for so few)" if used < perplexity else ""
    return Map(points, f"{count:,} episodes, perplexity {used:.3g}{lowered}.")


def _held(latents: Latents, perplexity: float) -> Float[np.ndarray, "n 2"]:
    """t-SNE keeps neighbours together, but left alone it lets far groups drift anywhere."""
    count, guide = len(latents), overview(latents)
    guide *= np.sqrt(count) / 2 / guide.std()
    # A second, small perplexity keeps a group of fewer episodes than the first from being one dot.
    scales = sorted({max(perplexity / 5, 1), perplexity})
    affinities = Multiscale(latents, scales, method="exact", random_state=SEED, n_jobs=2)
    around = normalize(affinities.P, "l1")
    start = guide + np.random.default_rng(SEED).normal(0, 0.01, guide.shape)
    points = TSNEEmbedding(
        start, affinities, random_state=SEED, n_jobs=2, negative_gradient_method="auto"
    )
    for _ in range(_PULLS):
        # Mostly by the neighbourhood's mean offset, which leaves its inner order to t-SNE.
        offsets = guide - np.asarray(points)
        points += 0.4 * (around @ (around @ (around @ offsets))) + 0.05 * offsets
        points = points.optimize(10, inplace=True, momentum=0.8, learning_rate=count / 20)
    return np.array(points)


class Quality(NamedTuple):
    neighbours: int
    trustworthiness: float
    """1 when each point's neighbours on the map are its nearest among the latents too."""
    purity: float | None
    """The share of a latent's neighbours that have its label."""
    chance: float | None


def judge_map(
    latents: Float[np.ndarray, "n latent"], points: Float[np.ndarray, "n 2"], labels: np.ndarray
) -> Quality:
    """A map's quality, worked out in blocks, where scikit-learn would hold n x n distances."""
    n = len(latents)
    k = min(_NEIGHBOURS, (n - 1) // 2)
    judged = np.linspace(0, n - 1, min(n, _MOST_JUDGED)).round().astype(int)
    excess = same = 0.0
    for rows in np.array_split(judged, min(len(judged), -(-len(judged) * n // 2**20))):
        true, drawn = (cdist(space[rows], space, "sqeuclidean") for space in (latents, points))
        true[np.arange(len(rows)), rows] = drawn[np.arange(len(rows)), rows] = np.inf
        near, seem_near = (np.argpartition(far, k - 1)[:, :k] for far in (true, drawn))
        ranks = 1 + (true[:, None] < np.take_along_axis(true, seem_near, 1)[..., None]).sum(-1)
        excess += np.maximum(ranks - k, 0).sum()
        same += (labels[near] == labels[rows, None]).sum()
    sizes, pairs = np.unique(labels, return_counts=True)[1], len(judged) * k
    chance = float((sizes * (sizes - 1)).sum() / (n * (n - 1)))
    trust = 1 - 2 * excess / (pairs * (2 * n - 3 * k - 1))
    return (
        Quality(k, trust, same / pairs, chance) if len(sizes) > 1 else Quality(k, trust, None, None)
    )


def fidelity(
    points: Float[np.ndarray, "n 2"], teammates: Int[np.ndarray, "n"], distance: Square
) -> float | None:
    """Spearman's rho between the teammates' centres' distances and `distance`, if that has one.

    `teammates` are places in `distance`, and -1 for one that it lacks.
    """
    shown = np.unique(teammates[teammates >= 0])
    given = squareform(distance[np.ix_(shown, shown)], checks=False)
    if len(np.unique(given)) < 2:
        return None
    drawn = pdist([points[teammates == teammate].mean(0) for teammate in shown])
    return float(spearmanr(drawn, given).statistic)


def place_on_map(
    latents: Float[np.ndarray, "n latent"],
    points: Float[np.ndarray, "n 2"],
    new: Float[np.ndarray, "new latent"],
) -> Float[np.ndarray, "new 2"]:
    """Where new latents go on a map that stays as it is."""
    perplexity, k = min(5, (len(latents) - 1) / 3), min(25, len(latents) - 1)
    affinities = PerplexityBasedNN(latents.astype(float), perplexity, "exact", random_state=SEED)
    # openTSNE centres the map before it adds to it.
    centre = (points.max(0) + points.min(0)) / 2
    fixed = TSNEEmbedding(
        points - centre, affinities, random_state=SEED, negative_gradient_method="bh"
    )
    return np.array(fixed.transform(new.astype(float), perplexity, k=k)) + centre
