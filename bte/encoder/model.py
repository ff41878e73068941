"""Observations, through an LSTM, to a latent and a logit for each class."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Num

from bte.encoder.recipes import Recipe
from bte.encoder.task import Task

SCALING = "scaling"
"""The flax collection that holds statistics of the training observations, and is not learned."""

Obs = Num[Array, "batch time compact"]
Lengths = Int[Array, "batch"]
Labels = Int[Array | np.ndarray, "batch"]

_MEMORY = 16


class Outputs(NamedTuple):
    latents: Float[Array, "batch latent"]
    logits: Float[Array, "batch pairs"]


def last_valid(
    hidden: Float[Array, "time batch width"], lengths: Lengths
) -> Float[Array, "batch width"]:
    """The state after the final real step, so padding cannot reach the latent."""
    return hidden[lengths - 1, jnp.arange(len(lengths))]


def cross_entropy(logits: Float[Array, "batch pairs"], labels: Labels) -> Float[Array, "batch"]:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1)[:, 0]


class _Classifier(nn.Module):
    def losses(self, obs: Obs, lengths: Lengths, labels: Labels) -> Float[Array, "batch"]:
        return cross_entropy(self(obs, lengths).logits, labels)


class PaperEncoder(_Classifier):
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
        return Outputs(latent, dense("classifier", len(self.task.pairs), 1.0)(latent))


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


class PoolingEncoder(_Classifier):
    """`fast` for observations whose meaning is unknown."""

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
        return Outputs(latent, logits[:, teammate] + logits[:, n + partner])

    def _describe(self, steps: Array, following: Array) -> Float[Array, "time batch _"]:
        mean, spread, pace = self.variable(SCALING, "obs", jnp.ones, (3, steps.shape[-1])).value
        steps, following = steps.astype(jnp.float32), following.astype(jnp.float32)
        return jnp.concatenate([(steps - mean) / spread, (following - steps) / pace], axis=-1)


class MoveEncoder(nn.Module):
    """`fast` for a game that can tell what each agent did between two observations.

    It learns to predict the next move as each teammate and each best response would make it. A
    pair's logit is then the log-likelihood of the moves that were made, as in the exact posterior.
    """

    recipe: Recipe
    task: Task

    def __call__(self, obs: Obs, lengths: Lengths) -> Outputs:
        evidence = self._evidence(obs, lengths, None)
        teammate, partner = self.task.places
        logits = evidence[:, 0, teammate] + evidence[:, 1, partner]
        return Outputs(self._latent(evidence, lengths), logits)

    def losses(self, obs: Obs, lengths: Lengths, labels: Labels) -> Float[Array, "batch"]:
        """Every step is a target, and only the two policies that played need computing."""
        played = jnp.asarray(self.task.places.T)[labels]
        return -self._evidence(obs, lengths, played).sum((1, 2)) / obs.shape[1]

    @nn.compact
    def _evidence(
        self, obs: Obs, lengths: Lengths, played: Int[Array, "batch 2"] | None
    ) -> Float[Array, "batch 2 policies"]:
        game, (batch, time, width) = self.task.game, obs.shape
        assert game
        assert game.describe
        assert game.moves
        rows, following = obs.reshape(-1, width), jnp.roll(obs, -1, axis=1).reshape(-1, width)
        hidden = game.describe(rows)
        for _ in range(2):
            hidden = nn.relu(nn.Dense(self.recipe.hidden)(hidden))
        hidden = hidden.reshape(batch, time, -1)
        memory = Lstm(_MEMORY)(nn.Dense(_MEMORY)(hidden).swapaxes(0, 1)).swapaxes(0, 1)
        made = game.moves(rows, following).reshape(-1, 2, 1, batch, time).transpose(3, 1, 2, 0, 4)
        guesses = self._guess(jnp.concatenate([hidden, memory], axis=-1), made.shape[3], played)
        by_step = (guesses * made).sum(3) - jax.nn.logsumexp(guesses, axis=3)
        real = jnp.arange(time) < lengths[:, None, None, None] - 1
        return jnp.where(real, by_step, 0).sum(-1)

    def _guess(
        self, hidden: Float[Array, "batch time _"], moves: int, played: Int[Array, "batch 2"] | None
    ) -> Float[Array, "batch 2 policies moves time"]:
        """What all policies have in common, plus a small network of each one's own."""
        (batch, time, width), n = hidden.shape, len(self.task.teammates)
        units = self.recipe.own_units
        first, bias, second = (
            self.param(name, nn.initializers.normal(scale), (2, n, *shape))
            for name, scale, shape in (
                ("own_first", 0.01, (moves + units, width)),
                ("own_bias", 0.01, (units, 1)),
                ("own_second", 0.1, (moves, units)),
            )
        )
        if played is None:
            own = (hidden @ first.reshape(-1, width).T).swapaxes(1, 2)
        else:
            first, bias, second = (w[jnp.arange(2), played, None] for w in (first, bias, second))
            own = jnp.einsum("buw,btw->but", first.reshape(batch, -1, width), hidden)
        own = own.reshape(batch, 2, -1, moves + units, time)
        common = nn.Dense(2 * moves)(hidden).swapaxes(1, 2).reshape(batch, 2, 1, moves, time)
        return common + own[..., :moves, :] + second @ nn.relu(own[..., moves:, :] + bias)

    def _latent(
        self, evidence: Float[Array, "batch 2 n"], lengths: Lengths
    ) -> Float[Array, "batch latent"]:
        """How far each policy trails the likeliest, and how surprising even that one finds it."""
        best = evidence.max(-1, keepdims=True)
        # Saturating, since a policy that is ruled out cannot be more so.
        parts = [jnp.exp((evidence - best) / 4), best / lengths[:, None, None] / 4]
        close = jnp.concatenate(parts, axis=-1).reshape(len(lengths), -1)
        side = max(close.shape[1], self.recipe.latent)
        # A fixed rotation, cut to size, gives every roster a latent of the same width.
        rotation = np.linalg.qr(np.random.RandomState(0).normal(size=(side, side)))[0]
        return close @ rotation[: close.shape[1], : self.recipe.latent].astype(np.float32)


Encoder = PaperEncoder | PoolingEncoder | MoveEncoder


def build_encoder(recipe: Recipe, task: Task) -> Encoder:
    if recipe.name != "fast":
        return PaperEncoder(recipe, task)
    return (
        MoveEncoder(recipe, task) if task.game and task.game.moves else PoolingEncoder(recipe, task)
    )
