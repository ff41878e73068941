"""A two-dimensional t-SNE map of latents."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from openTSNE import TSNE

SEED = 42
_FEWEST_POINTS = 4


@dataclass(frozen=True)
class Map:
    points: Float[np.ndarray, "n 2"] | None
    note: str
    """How the map was made, or why there is none."""


def map_latents(latents: Float[np.ndarray, "n latent"], perplexity: float) -> Map:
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
    points = np.array(tsne.fit(latents.astype(np.float64)))
    if not np.isfinite(points).all():
        return Map(None, "No map: the latents are too alike for t-SNE to spread.")
    lowered = f" (lowered from {perplexity:g} for so few)" if used < perplexity else ""
    return Map(points, f"{count:,} episodes, perplexity {used:.3g}{lowered}, seed {SEED}.")
