"""Running a trained encoder, and keeping its weights."""

from functools import partial
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from bte.encoder.model import Encoder
from bte.encoder.sequences import Batch, Sequences

Weights = Any

_BATCH = 128


def weights_to_bytes(weights: Weights) -> bytes:
    flat = flatten_dict(weights, sep="/")
    return safetensors.numpy.save({name: np.asarray(array) for name, array in flat.items()})


def weights_from_bytes(data: bytes) -> Weights:
    return unflatten_dict(safetensors.numpy.load(data), sep="/")


def encode(
    encoder: Encoder, weights: Weights, sequences: Sequences
) -> tuple[Float[np.ndarray, "episodes latent"], Float[np.ndarray, "episodes pairs"]]:
    """Each episode's latent and logits."""
    batches = sequences.in_order(_BATCH, encoder.recipe.max_steps)
    outputs = [jax.device_get(_forward(encoder, weights, batch)) for batch in batches]
    latents, logits = (np.concatenate(part)[: len(sequences)] for part in zip(*outputs, strict=True))
    return latents, logits


@partial(jax.jit, static_argnums=0)
def _forward(encoder: Encoder, weights: Weights, batch: Batch) -> Any:
    return encoder.apply(weights, batch.obs, batch.lengths)
