"""All that training needs to go on from where it was."""

import hashlib
from dataclasses import astuple, dataclass

import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize
from jaxtyping import Float

from bte.encoder.weights import Weights

_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Scores:
    epoch: int
    seconds: float
    train_loss: float
    train_accuracy: float | None
    val_loss: float
    val_accuracy: float | None
    best_so_far: bool = False


@dataclass(frozen=True)
class Checkpoint:
    state: list[object]
    """The leaves of the weights and of the optimiser's state."""
    updates: Float[np.ndarray, "updates"]
    """The loss of each so far. Their number is the position in the data."""
    epochs: list[Scores]
    kept: Weights
    """The weights of the epoch that would be chosen if training stopped now."""
    seconds: float

    def to_bytes(self) -> bytes:
        epochs = [list(astuple(scores)) for scores in self.epochs]
        body = msgpack_serialize(vars(self) | {"epochs": epochs})
        return hashlib.sha256(body).digest() + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "Checkpoint | None":
        """The checkpoint, or None if it is damaged."""
        checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if hashlib.sha256(body).digest() != checksum:
            return None
        fields = msgpack_restore(body)
        return cls(**fields | {"epochs": [Scores(*scores) for scores in fields["epochs"]]})
