"""The space of the latents, in which a distance is about a Hellinger distance between policies.

A latent has two parts. The first says which teammate acted: the posterior's mean of one anchor for
each. The second says how this episode departs from that: one Newton step on the habit heads' code.
"""

import numpy as np
from jaxtyping import Float

from bte.analysis.likeness import Square
from bte.encoder.weights import Weights

_MOST_ANCHOR_DIMS = 20
_GUTTMAN_STEPS = 30
_RIDGE = 0.002
_CODE_SPREAD = 0.1
"""The prior variance of an episode's departure, as a share of that between teammates."""
_FARTHEST_DEPARTURE = 0.7


def fit_anchors(distance: Square, confusion: Square) -> Float[np.ndarray, "n dims"]:
    """Points such that a teammate's mean latent lies at its learned distance from each other's.

    A row of `confusion` is a teammate's mean posterior. Episodes that leave doubt would pull its
    centre towards the others, so the anchors are set further out by as much.
    """
    n = len(distance)
    centres, ridge = _laid_out(distance, min(n - 1, _MOST_ANCHOR_DIMS)), _RIDGE * np.eye(n)
    return np.linalg.solve(confusion.T @ confusion + ridge, (confusion.T + ridge) @ centres)


def _laid_out(distance: Square, dims: int) -> Float[np.ndarray, "n dims"]:
    """Classical scaling, then Guttman's steps. scikit-learn's import would outlast both."""
    n = len(distance)
    centring = np.eye(n) - 1 / n
    sizes, axes = np.linalg.eigh(-centring @ distance**2 @ centring / 2)
    points = (axes * np.sqrt(sizes.clip(0)))[:, ::-1][:, :dims]
    for _ in range(_GUTTMAN_STEPS):
        stretch = distance / np.maximum(np.linalg.norm(points[:, None] - points, axis=2), 1e-9)
        points = (np.diag(stretch.sum(1)) - stretch) @ points / n
    return np.asarray(points)


def fit_departures(
    codes: Float[np.ndarray, "n dims"],
    style: int,
    fisher: Float[np.ndarray, "dims dims"],
    most: int,
) -> Weights:
    """The `most` directions of the code that a step says most about, in units of their prior."""
    centred = (codes - codes.mean(0)) * (_CODE_SPREAD / len(codes)) ** 0.5
    root = np.vstack([centred, np.eye(codes.shape[1])[-style:]]).T
    information, directions = np.linalg.eigh(root.T @ fisher @ root)
    return {
        "directions": (root @ directions)[:, ::-1][:, :most],
        "information": information[::-1][:most].clip(0),
    }


def departures(
    fitted: Weights, slopes: Float[np.ndarray, "episodes dims"], steps: np.ndarray
) -> Float[np.ndarray, "episodes most"]:
    information = fitted["information"]
    step = slopes @ fitted["directions"] / (steps[:, None] * information + 1)
    moved = step * np.sqrt(information / 8)
    # A deadlock repeats one surprise many times, though no two policies are further apart than 1.
    size = np.linalg.norm(moved, axis=1, keepdims=True) / _FARTHEST_DEPARTURE
    return np.asarray(moved / np.sqrt(1 + size**2))
