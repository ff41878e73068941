"""A tanh network on the raw observation, the shape of JaxAHT's `mlp` actor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float

from bte.games.base import Game
from bte.policies.base import Memory, Memoryless, Params, PolicyInput

LAYERS = 3
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"tanh": jnp.tanh, "relu": jax.nn.relu}


def forward(
    params: Params, inputs: Float[Array, "... inputs"], activation: str = "tanh"
) -> Float[Array, "... outputs"]:
    hidden = inputs
    for layer in range(LAYERS):
        hidden = hidden @ params[f"kernel{layer}"] + params[f"bias{layer}"]
        if layer < LAYERS - 1:
            hidden = ACTIVATIONS[activation](hidden)
    return hidden


def mask_logits(
    logits: Float[Array, "... actions"], legal: Bool[Array, "... actions"]
) -> Float[Array, "... actions"]:
    # Finite, so that an illegal action's share of the entropy is 0 rather than NaN.
    return jnp.where(legal, logits, -1e10)


@dataclass(frozen=True)
class Mlp(Memoryless):
    activation: str = "tanh"
    draws: int = 1

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        obs = given.obs.astype(jnp.float32)
        if self.activation == "tanh":
            return _probabilities(params, obs, given.legal), memory
        logits = forward(params, obs, self.activation)
        return jax.nn.softmax(mask_logits(logits, given.legal)), memory


@dataclass(frozen=True)
class CompactMlp(Mlp):
    """An MLP on the compact observation, which is several times cheaper in Overcooked."""

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        assert given.compact is not None
        return super().act(params, memory, given._replace(obs=given.compact))


@partial(jax.jit, static_argnums=0)
def narrowed(game: Game, params: Params) -> Params:
    """An `Mlp`'s parameters as a `CompactMlp`'s."""
    kernel, bias = game.compact.narrow_layer(params["kernel0"], params["bias0"])
    return {**params, "kernel0": kernel, "bias0": bias}


@custom_vmap
def _probabilities(
    params: Params, obs: Float[Array, "obs"], legal: Bool[Array, "actions"]
) -> Float[Array, "actions"]:
    return jax.nn.softmax(mask_logits(forward(params, obs), legal))


@_probabilities.def_vmap
def _along_the_batch(
    size: int, batched: list[object], params: Params, obs: Array, legal: Array
) -> tuple[Float[Array, "batch actions"], bool]:
    """The same with the batch axis last, where the six-wide layer and the softmax vectorise."""
    assert not any(jax.tree.leaves(batched[0])), "a batch of episodes shares one policy"
    hidden, legal = (jnp.broadcast_to(x, (size, x.shape[-1])).T for x in (obs, legal))
    for layer in range(LAYERS):
        hidden = params[f"kernel{layer}"].T @ hidden + params[f"bias{layer}"][:, None]
        if layer < LAYERS - 1:
            hidden = jnp.tanh(hidden)
    return jax.nn.softmax(mask_logits(hidden, legal), axis=0).T, True
