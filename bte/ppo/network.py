"""An MLP while it learns: it sees scaled inputs, and is exported as one that sees raw ones."""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Num, PRNGKeyArray

from bte.games.base import Game
from bte.policies.base import Params
from bte.policies.mlp import narrowed
from bte.policies.policy import Policy

WIDTH = 64


class Scaling(NamedTuple):
    mean: Float[Array, "inputs"]
    spread: Float[Array, "inputs"]

    @classmethod
    def of(cls, inputs: Num[Array, "n inputs"]) -> "Scaling":
        return cls(inputs.mean(0), jnp.maximum(inputs.std(0), 1.0))


def new_network(key: PRNGKeyArray, inputs: int, outputs: int, last_gain: float) -> Params:
    shapes, params = pairwise([inputs, WIDTH, WIDTH, outputs]), {}
    for layer, (shape, gain) in enumerate(zip(shapes, (1, 1, last_gain), strict=True)):
        kernel = jax.random.normal(jax.random.fold_in(key, layer), shape)
        params[f"kernel{layer}"] = kernel * gain * shape[0] ** -0.5
        params[f"bias{layer}"] = jnp.zeros(shape[1])
    return params


def unscaled(actor: Params, scaling: Scaling) -> Params:
    """The same function, with the input scaling folded into its first layer."""
    kernel = actor["kernel0"] / scaling.spread[:, None]
    return {**actor, "kernel0": kernel, "bias0": actor["bias0"] - scaling.mean @ kernel}


def export(game: Game, actor: Params, scaling: Scaling) -> Policy:
    params = dict(jax.device_get(unscaled(actor, scaling)))
    kernel = np.zeros((len(game.obs_names), WIDTH), np.float32)
    kernel[game.compact.places] = params["kernel0"]
    return Policy("mlp", {**params, "kernel0": kernel})


def resume(game: Game, params: Params, scaling: Scaling) -> Params:
    """The inverse of `export`."""
    params = narrowed(game, params)
    kernel, bias = params["kernel0"], params["bias0"] + scaling.mean @ params["kernel0"]
    return {**params, "kernel0": kernel * scaling.spread[:, None], "bias0": bias}
