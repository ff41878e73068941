"""Which returns count as 0 and as 1 with each teammate."""

import numpy as np
from jaxtyping import Bool, Float

Returns = Float[np.ndarray, "teammates episodes"]

CLEAR_ERRORS = 3
LEAST_SHARE = 0.05


def clearly_positive(spans: Returns) -> Bool[np.ndarray, "teammates"]:
    """Whether a teammate's mean is safe to divide by: above its noise, and not tiny."""
    size, error = spans.mean(1), spans.std(1, ddof=1) / np.sqrt(spans.shape[1])
    usual = np.quantile(abs(size), 0.75)
    return np.asarray((size > CLEAR_ERRORS * error) & (size > LEAST_SHARE * usual))


def normalised(returns: np.ndarray, floor: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Not clipped, as in JaxAHT."""
    return np.asarray((returns - floor) / (reference - floor))
