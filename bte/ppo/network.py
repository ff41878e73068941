"""An MLP while it learns: it sees scaled inputs, and is exported as one that sees raw ones."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Num, PRNGKeyArray

from bte.games.base import Game
from bte.policies.base import Memory, Params, Percept
from bte.policies.mlp import Mlp
from bte.policies.policy import Policy

WIDTH = 64


class Scaling(NamedTuple):
    mean: Float[Array, "inputs"]
    spread: Float[Array, "inputs"]

    @classmethod
    def of(cls, inputs: Num[Array, "n inputs"]) -> "Scaling":
        return cls(inputs.mean(0), jnp.maximum(inputs.std(0), 1.0))


def changing(game: Game, obs: Num[Array, "... obs"]) -> Num[Array, "... inputs"]:
    """Constants teach nothing, and most of some games' observations are constants."""
    kept = np.array(game.changing_obs)
    return obs if len(kept) == obs.shape[-1] else obs[..., kept]


@dataclass(frozen=True)
class Learning:
    """The architecture of a seat that learns. Its parameters come from `unscaled`."""

    game: Game
    draws: int = 1

    def fresh_memory(self) -> Memory:
        return ()

    def act(
        self, params: Params, memory: Memory, percept: Percept
    ) -> tuple[Float[Array, "actions"], Memory]:
        return Mlp().act(params, memory, percept._replace(obs=changing(self.game, percept.obs)))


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
    kernel[list(game.changing_obs)] = params["kernel0"]
    return Policy("mlp", {**params, "kernel0": kernel})


def resume(game: Game, params: Params, obs: Num[Array, "obs"], scaling: Scaling) -> Params:
    """The inverse of `export`. Any observation `obs` tells the values of the constants."""
    kernel = params["kernel0"][np.array(game.changing_obs)]
    constant = obs @ params["kernel0"] - changing(game, obs) @ kernel
    bias = params["bias0"] + constant + scaling.mean @ kernel
    return {**params, "kernel0": kernel * scaling.spread[:, None], "bias0": bias}
