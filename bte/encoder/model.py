"""Observations to an LSTM to a latent to a linear head over pairs.

Class `teammate * n + partner` stands for a pair, with teammates in sorted order.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Num

from bte.encoder.recipes import Recipe
from bte.games import Game

Obs = Num[Array, "batch time obs"]
Lengths = Int[Array, "batch"]
Outputs = tuple[Float[Array, "batch latent"], Float[Array, "batch pairs"]]


def last_valid(
    hidden: Float[Array, "time batch width"], lengths: Lengths
) -> Float[Array, "batch width"]:
    """The state after the final real step, so padding cannot reach the latent."""
    return hidden[lengths - 1, jnp.arange(len(lengths))]


class PaperEncoder(nn.Module):
    """JaxAHT's trajectory classifier."""

    recipe: Recipe
    teammates: int

    @nn.compact
    def __call__(self, obs: Obs, lengths: Lengths) -> Outputs:
        def dense(name: str, width: int, gain: float) -> nn.Dense:
            return nn.Dense(width, kernel_init=nn.initializers.orthogonal(gain), name=name)

        hidden = self.recipe.hidden
        steps = obs.swapaxes(0, 1).astype(jnp.float32)
        inputs = nn.leaky_relu(dense("input_proj", hidden, 2**0.5)(steps))
        states = nn.RNN(nn.OptimizedLSTMCell(hidden, name="lstm"), time_major=True)(inputs)
        assert isinstance(states, jax.Array)
        latent = dense("latent_proj", self.recipe.latent, 1.0)(last_valid(states, lengths))
        return latent, dense("classifier", self.teammates**2, 1.0)(latent)


class Lstm(nn.Module):
    """An LSTM whose input product is taken for all steps at once, outside the loop."""

    width: int

    @nn.compact
    def __call__(self, inputs: Float[Array, "time batch _"]) -> Float[Array, "time batch width"]:
        shape = (self.width, 4 * self.width)
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(), shape)

        def step(carry: tuple[Array, Array], driven: Array) -> tuple[tuple[Array, Array], Array]:
            cell, hidden = carry
            write, forget, value, read = jnp.split(driven + hidden @ recurrent, 4, axis=-1)
            cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * nn.tanh(value)
            hidden = nn.sigmoid(read) * nn.tanh(cell)
            return (cell, hidden), hidden

        empty = jnp.zeros((inputs.shape[1], self.width))
        return jax.lax.scan(step, (empty, empty), nn.Dense(4 * self.width)(inputs))[1]


class FastEncoder(nn.Module):
    recipe: Recipe
    teammates: int
    game: Game

    @nn.compact
    def __call__(self, obs: Obs, lengths: Lengths) -> Outputs:
        steps = obs.swapaxes(0, 1)
        t = jnp.arange(len(steps))[:, None, None]
        last = lengths[:, None] - 1
        following = jnp.where(t < last, jnp.roll(steps, -1, axis=0), steps)
        inputs = self.game.describe(steps, following)
        for _ in range(2):
            inputs = nn.relu(nn.Dense(self.recipe.hidden)(inputs))
        states = Lstm(self.recipe.hidden)(inputs)
        mean = jnp.where(t <= last, states, 0).sum(0) / lengths[:, None]
        pooled = jnp.concatenate([last_valid(states, lengths), mean], axis=-1)
        latent = nn.Dense(self.recipe.latent)(pooled)
        # A pair's logit is its teammate's plus its partner's, so n episodes' worth of pairs
        # teach each weight.
        teammate, partner = jnp.split(nn.Dense(2 * self.teammates)(latent), 2, axis=-1)
        return latent, (teammate[:, :, None] + partner[:, None, :]).reshape(len(latent), -1)


Encoder = PaperEncoder | FastEncoder


def build_encoder(recipe: Recipe, game: Game, teammates: int) -> Encoder:
    if recipe.name == "paper":
        return PaperEncoder(recipe, teammates)
    return FastEncoder(recipe, teammates, game)
