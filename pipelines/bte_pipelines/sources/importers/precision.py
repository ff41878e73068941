"""Choosing types that hold a source's numbers exactly."""

import numpy as np
from jaxtyping import Float

INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
_FAR_FROM_ZERO = 4096


def fits_float32(numbers: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True)


def origins(low: Float[np.ndarray, "width"], high: Float[np.ndarray, "width"]) -> dict[int, float]:
    """The middle of each column whose changes the encoder's 32 bits would lose, such as a time."""
    middle = (low + high) / 2
    far = (abs(middle) > np.maximum(_FAR_FROM_ZERO, 2 * (high - low))) & (low < high)
    return {int(place): float(np.round(middle[place])) for place in np.flatnonzero(far)}
