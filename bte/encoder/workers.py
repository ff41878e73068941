"""What the processes of one training run tell each other, outside its compiled updates."""

import pickle
from typing import TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

T = TypeVar("T")


def gathered(value: T) -> list[T]:
    """Every process's, in the order of their ranks. All of them must call this."""
    if jax.process_count() == 1:
        return [value]
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    # A power of two, as each size is compiled.
    size = 1 << int(process_allgather(np.int32(len(data).bit_length())).max())
    return [pickle.loads(row.tobytes()) for row in process_allgather(np.resize(data, size))]
