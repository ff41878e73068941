"""From each head's evidence to a posterior over the classes."""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import log_softmax

_TRUST_LIMITS = (0.01, 4.0)


def fit_trust(
    evidence: Float[np.ndarray, "heads episodes classes"],
    log_prior: Float[np.ndarray, "classes"],
    labels: Int[np.ndarray, "episodes"],
) -> Float[np.ndarray, "heads"]:
    """The weight of each head's log-likelihood that best predicts held-out labels.

    It is below 1 where a head is overconfident, or counts one fact at many steps.
    """
    evidence = (evidence - evidence.max(2, keepdims=True)).astype(np.float32)
    rows = np.arange(len(labels))

    def loss(trust: np.ndarray) -> tuple[float, np.ndarray]:
        chances = log_softmax(np.tensordot(trust.astype("f4"), evidence, 1) + log_prior, axis=1)
        expected = np.tensordot(evidence, np.exp(chances), 2)
        slope = expected - evidence[:, rows, labels].sum(1) + 2 * (trust - 1)
        return (((trust - 1) ** 2).sum() - chances[rows, labels].sum(dtype=float)) / len(
            rows
        ), slope / len(rows)

    start, limits = np.full(len(evidence), 0.7), [_TRUST_LIMITS] * len(evidence)
    return np.asarray(minimize(loss, start, jac=True, bounds=limits, tol=1e-4).x)
