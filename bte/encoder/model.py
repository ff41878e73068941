"""Observations to an LSTM to a latent to a linear head over classes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Num

from bte.encoder.recipes import Recipe
from bte.encoder.task import Task

SCALING = "scaling"
"""The flax collection that holds statistics of the training observations, and is not learned."""

Obs = Num[Array, "batch time compact"]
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
    task: Task

    @nn.compact
    def __call__(self, obs: Obs, lengths: Lengths) -> Outputs:
        def dense(name: str, width: int, gain: float) -> nn.Dense:
            return nn.Dense(width, kernel_init=nn.initializers.orthogonal(gain), name=name)

        hidden = self.recipe.hidden
        steps = self.task.compact.expand(obs.swapaxes(0, 1).astype(jnp.float32))
        inputs = nn.leaky_relu(dense("input_proj", hidden, 2**0.5)(steps))
        states = nn.RNN(nn.OptimizedLSTMCell(hidden, name="lstm"), time_major=True)(inputs)
        assert isinstance(states, jax.Array)
        latent = dense("latent_proj", self.recipe.latent, 1.0)(last_valid(states, lengths))
        return latent, dense("classifier", len(self.task.pairs), 1.0)(latent)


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
    task: Task

    @nn.compact
    def __call__(self, obs: Obs, lengths: Lengths) -> Outputs:
        steps = obs.swapaxes(0, 1)
        t = jnp.arange(len(steps))[:, None, None]
        last = lengths[:, None] - 1
        following = jnp.where(t < last, jnp.roll(steps, -1, axis=0), steps)
        inputs = self._describe(steps, following)
        for _ in range(2):
            inputs = nn.relu(nn.Dense(self.recipe.hidden)(inputs))
        states = Lstm(self.recipe.hidden)(inputs)
        mean = jnp.where(t <= last, states, 0).sum(0) / lengths[:, None]
        pooled = jnp.concatenate([last_valid(states, lengths), mean], axis=-1)
        latent = nn.Dense(self.recipe.latent)(pooled)
        # A pair's logit is its teammate's plus its partner's, so a whole row of pairs teaches
        # each weight.
        n, (teammate, partner) = len(self.task.teammates), self.task.places
        logits = nn.Dense(n + len(self.task.partners))(latent)
        return latent, logits[:, teammate] + logits[:, n + partner]

    def _describe(self, steps: Array, following: Array) -> Float[Array, "time batch _"]:
        if self.task.game and self.task.game.describe:
            return self.task.game.describe(steps, following)
        mean, spread, pace = self.variable(SCALING, "obs", jnp.ones, (3, steps.shape[-1])).value
        steps, following = steps.astype(jnp.float32), following.astype(jnp.float32)
        return jnp.concatenate([(steps - mean) / spread, (following - steps) / pace], axis=-1)


Encoder = PaperEncoder | FastEncoder


def build_encoder(recipe: Recipe, task: Task) -> Encoder:
    return FastEncoder(recipe, task) if recipe.name == "fast" else PaperEncoder(recipe, task)
