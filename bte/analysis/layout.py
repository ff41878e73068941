"""A coarse, linear view of latents in the plane, which keeps far things far."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.manifold import smacof

from bte.analysis.likeness import Square

_STARTS = 16
_FARTHEST = 2.5
_RIDGE = 0.03
_MOST_LANDMARKS = 32

Latents = Float[np.ndarray, "n latent"]


def overview(latents: Latents) -> Float[np.ndarray, "n 2"]:
    """Being linear, it keeps two teammates' centres apart however their episodes scatter."""
    landmarks = _landmarks(latents)
    centred = landmarks - landmarks.mean(0)
    flat, gram = _in_the_plane(pdist(centred)), centred @ centred.T
    ridge = _RIDGE * np.trace(gram) / len(gram) * np.eye(len(gram))
    points = (latents - landmarks.mean(0)) @ centred.T @ np.linalg.solve(gram + ridge, flat)
    # One stray episode must not shrink the rest of the map.
    reach = 1.5 * np.linalg.norm(flat, axis=1).max()
    return np.asarray(
        points / (1 + (np.linalg.norm(points, axis=1, keepdims=True) / reach) ** 4) ** 0.25
    )


def _landmarks(latents: Latents) -> Latents:
    """k-means centres, without those of a few stray episodes if two others remain."""
    count = min(_MOST_LANDMARKS, len(np.unique(latents, axis=0)), max(len(latents) // 10, 4))
    pieces = KMeans(count, n_init=3, random_state=0).fit(latents)
    sizes = np.bincount(pieces.labels_, minlength=count)
    return np.asarray(pieces.cluster_centers_[sizes >= min(len(latents) / 200, np.sort(sizes)[-2])])


def _in_the_plane(distances: Float[np.ndarray, "pairs"]) -> Float[np.ndarray, "n 2"]:
    # Distances in many dimensions are all much the same, and a plane can show only their contrast.
    wanted: Square = squareform(np.minimum(distances**2, _FARTHEST * (distances**2).mean()))
    tries = [smacof(wanted, n_init=1, random_state=seed)[0] for seed in range(_STARTS)]
    best = max(tries, key=lambda points: rankdata(pdist(points)) @ rankdata(distances))
    return np.asarray((best - best.mean(0)) * distances.mean() / pdist(best).mean())
