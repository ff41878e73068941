"""Running a trained encoder, and keeping its weights."""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from bte.encoder.model import Encoder, Outputs, cross_entropy
from bte.encoder.sequences import Batch, Sequences

Weights = Any

_BATCH = 32


class Encoded(NamedTuple):
    latents: Float[np.ndarray, "episodes latent"]
    predictions: Int[np.ndarray, "episodes"]
    losses: Float[np.ndarray, "episodes"]


def weights_to_bytes(weights: Weights) -> bytes:
    flat = flatten_dict(weights, sep="/")
    return safetensors.numpy.save({name: np.asarray(array) for name, array in flat.items()})


def weights_from_bytes(data: bytes) -> Weights:
    return unflatten_dict(safetensors.numpy.load(data), sep="/")


def encode(
    encoder: Encoder, weights: Weights, sequences: Sequences, steps: int | None = None
) -> Encoded:
    """With `steps`, as if every episode stopped after so many."""
    most = encoder.recipe.max_steps
    # Most episodes are short. Each is padded by its own length, so its latent is its own.
    short = min(most, encoder.recipe.training_steps * 6 // 5)
    lengths, weights = (
        np.minimum(sequences.lengths, min(steps or most, most)),
        jax.device_put(weights),
    )
    order, outputs = [], []
    for time, chosen in ((short, lengths <= short), (most, lengths > short)):
        order.append(rows := np.flatnonzero(chosen))
        for first in range(0, len(rows), _BATCH):
            batch = sequences.batch(part := rows[first : first + _BATCH], _BATCH, time)
            batch = batch._replace(lengths=np.minimum(batch.lengths, steps or most))
            outputs.append(
                [np.asarray(out)[: len(part)] for out in _forward(encoder, weights, batch)]
            )
    places = np.argsort(np.concatenate(order))
    return Encoded(*(np.concatenate(part)[places] for part in zip(*outputs, strict=True)))


@partial(jax.jit, static_argnums=0)
def _forward(encoder: Encoder, weights: Weights, batch: Batch) -> tuple[Array, Array, Array]:
    latents, logits = cast(Outputs, encoder.apply(weights, batch.obs, batch.lengths))
    return latents, logits.argmax(1), cross_entropy(logits, batch.labels)
