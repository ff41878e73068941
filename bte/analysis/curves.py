"""Areas and slopes of energy curves. An episode of T steps has T + 1 points."""

import numpy as np
from jaxtyping import Float, Int

Curves = Float[np.ndarray, "episodes points"]
PerEpisode = Float[np.ndarray, "episodes"]


def padded_curves(
    before: Float[np.ndarray, "steps"],
    final: PerEpisode,
    lengths: Int[np.ndarray, "episodes"],
    horizon: int,
) -> Curves:
    """Each curve as a row, in which the last value holds until at least `horizon`."""
    points = max(horizon, int(lengths.max())) + 1
    curves = np.repeat(final[:, None].astype(float), points, axis=1)
    curves[np.arange(points) < lengths[:, None]] = before
    return curves


def area(curves: Curves, lengths: Int[np.ndarray, "episodes"]) -> PerEpisode:
    """The area under each curve up to its episode's length, by the trapezoid rule."""
    inside = np.arange(curves.shape[1]) <= lengths[:, None]
    ends = curves[:, 0] + curves[np.arange(len(curves)), lengths]
    return np.asarray(curves.sum(1, where=inside) - ends / 2)


def slope(curves: Curves, lengths: Int[np.ndarray, "episodes"]) -> PerEpisode:
    """Each curve's least-squares slope against the step. NaN for a single point."""
    t, last = np.arange(curves.shape[1]), lengths.astype(float)
    moment = (curves * (t - last[:, None] / 2)).sum(1, where=t <= lengths[:, None])
    spread = last * (last + 1) * (last + 2) / 12
    return np.asarray(moment / np.where(spread > 0, spread, np.nan))


def summaries(
    name: str, curves: Curves, lengths: Int[np.ndarray, "episodes"], horizon: int
) -> dict[str, PerEpisode]:
    """Over the episode's own steps, and restricted to a horizon that is the same for all.

    A slope stops where its episode does: held at zero, the quickest team would look the flattest.
    """
    return {
        f"auc_{name}": area(curves, lengths),
        f"slope_{name}": slope(curves, lengths),
        f"auc_{name}_horizon": area(curves, np.full_like(lengths, horizon)),
        f"slope_{name}_horizon": slope(curves, np.minimum(lengths, horizon)),
    }
