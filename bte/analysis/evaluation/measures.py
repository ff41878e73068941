"""The measures of Agarwal et al.'s rliable, and ZSC-Eval's BR-Prox, with teammates as the tasks."""

import numpy as np
from jaxtyping import Float

Scores = Float[np.ndarray, "*draws runs teammates"]
Weights = Float[np.ndarray, "teammates"] | None
Measured = Float[np.ndarray, "*draws"]


def mean(scores: Scores, weights: Weights = None) -> Measured:
    return np.asarray(np.average(scores.mean(-2), -1, weights))


def iqm(scores: Scores, weights: Weights = None) -> Measured:
    """The mean of all the scores, less a quarter of them, rounded down, at each end."""
    runs, teammates = scores.shape[-2:]
    flat, count = scores.reshape(*scores.shape[:-2], -1), runs * teammates
    shares = np.tile(np.ones(teammates) if weights is None else weights, runs)
    order, cut = flat.argsort(-1), count // 4 / count
    ends = (shares[order].cumsum(-1) / shares.sum()).clip(cut, 1 - cut)
    kept = np.diff(ends, prepend=cut)
    return np.asarray((np.take_along_axis(flat, order, -1) * kept).sum(-1) / kept.sum(-1))


def optimality_gap(scores: Scores, weights: Weights = None) -> Measured:
    return mean(1 - np.minimum(scores, 1), weights)


def br_prox(scores: Scores, weights: Weights = None) -> Measured:
    """Of returns that are normalised by the best responses'."""
    return iqm(np.minimum(scores, 1), weights)


def probability_of_improvement(ours: Scores, theirs: Scores) -> Measured:
    """That one of our runs beats one of theirs with a random teammate. A tie counts as half."""
    leads = ours[..., :, None, :] - theirs[..., None, :, :]
    return np.asarray((1 + np.sign(leads).mean((-3, -2, -1))) / 2)


def profile(
    scores: Float[np.ndarray, "runs teammates"], thresholds: Float[np.ndarray, "n"]
) -> Float[np.ndarray, "n runs"]:
    """Each run's share of the teammates with which it scores above each threshold."""
    return np.asarray((scores > thresholds[:, None, None]).mean(-1))
