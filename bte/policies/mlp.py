"""A tanh network on the raw observation, the shape of JaxAHT's `mlp` actor."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bte.policies.base import Memory, Params, Percept

LAYERS = 3


def forward(params: Params, inputs: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
    hidden = inputs
    for layer in range(LAYERS):
        hidden = hidden @ params[f"kernel{layer}"] + params[f"bias{layer}"]
        if layer < LAYERS - 1:
            hidden = jnp.tanh(hidden)
    return hidden


def mask_logits(
    logits: Float[Array, "... actions"], legal: Bool[Array, "... actions"]
) -> Float[Array, "... actions"]:
    # Finite, so that an illegal action's share of the entropy is 0 rather than NaN.
    return jnp.where(legal, logits, -1e10)


@dataclass(frozen=True)
class Mlp:
    draws: int = 1

    def fresh_memory(self) -> Memory:
        return ()

    def act(
        self, params: Params, memory: Memory, percept: Percept
    ) -> tuple[Float[Array, "actions"], Memory]:
        logits = forward(params, percept.obs.astype(jnp.float32))
        return jax.nn.softmax(mask_logits(logits, percept.legal)), memory
