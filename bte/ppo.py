"""Clipped PPO with GAE: trains an MLP in the partner's seat to play with one frozen teammate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bte.games.base import PARTNER, Game
from bte.play import Match, Matchup, Start, draw_start
from bte.policies.base import Params
from bte.policies.mlp import Mlp, forward, mask_logits
from bte.policies.policy import Policy
from bte.seeding import RawKey, as_key
from bte.trees import select, take


@dataclass(frozen=True)
class PpoSettings:
    steps: int
    width: int = 64
    environments: int = 256
    horizon: int = 32
    epochs: int = 2
    minibatches: int = 8
    learning_rate: float = 4e-3
    discount: float = 0.98
    gae_lambda: float = 0.9
    clip: float = 0.2
    value_weight: float = 0.5
    entropy_weight: float = 0.02
    starts: int = 32_768

    @property
    def updates(self) -> int:
        return -(-self.steps // (self.environments * self.horizon))


class _Networks(NamedTuple):
    actor: Params
    critic: Params


class _Scaling(NamedTuple):
    mean: Float[Array, "obs"]
    spread: Float[Array, "obs"]


class _Learner(NamedTuple):
    networks: _Networks
    optimiser: optax.OptState
    matches: Match
    key: PRNGKeyArray


class _Samples(NamedTuple):
    inputs: Float[Array, "... obs"]
    legal: Bool[Array, "... actions"]
    action: Int[Array, "..."]
    log_prob: Float[Array, "..."]
    advantage: Float[Array, "..."]
    target: Float[Array, "..."]


def train_best_response(
    game: Game,
    teammate: Policy,
    settings: PpoSettings,
    key: RawKey,
    on_update: Callable[[], None] = lambda: None,
) -> Policy:
    matchup = Matchup(game, (teammate.architecture(game), Mlp()))
    learner, starts, scaling = _set_up(matchup, settings, key)
    for _ in range(settings.updates):
        learner = jax.block_until_ready(
            _update(matchup, settings, teammate.params, starts, scaling, learner)
        )
        on_update()
    return Policy("mlp", jax.tree.map(np.asarray, _on_raw_inputs(learner.networks.actor, scaling)))


def advantages(
    rewards: Float[Array, "time"],
    values: Float[Array, "time+1"],
    over: Bool[Array, "time"],
    discount: float,
    gae_lambda: float,
) -> Float[Array, "time"]:
    """Generalised advantage estimates. Nothing flows back across the end of an episode."""
    carried = discount * ~over
    errors = rewards + carried * values[1:] - values[:-1]

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * gae_lambda * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.float32(0), (errors, carried), reverse=True)[1]


def _optimiser(settings: PpoSettings) -> optax.GradientTransformation:
    steps = settings.updates * settings.epochs * settings.minibatches
    rate = optax.linear_schedule(settings.learning_rate, 0.0, steps)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, eps=1e-5))


def _new_network(key: PRNGKeyArray, widths: list[int], last_gain: float) -> Params:
    params = {}
    for layer, (shape, gain) in enumerate(zip(pairwise(widths), (1, 1, last_gain), strict=True)):
        kernel = jax.random.normal(jax.random.fold_in(key, layer), shape)
        params[f"kernel{layer}"] = kernel * gain * shape[0] ** -0.5
        params[f"bias{layer}"] = jnp.zeros(shape[1])
    return params


def _on_raw_inputs(actor: Params, scaling: _Scaling) -> Params:
    """Fold the input scaling into the first layer, which leaves an ordinary MLP."""
    kernel = actor["kernel0"] / scaling.spread[:, None]
    return {**actor, "kernel0": kernel, "bias0": actor["bias0"] - scaling.mean @ kernel}


@partial(jax.jit, static_argnums=(0, 1))
def _set_up(
    matchup: Matchup, settings: PpoSettings, raw_key: RawKey
) -> tuple[_Learner, Start, _Scaling]:
    game = matchup.game
    starts_key, actor_key, critic_key, key = jax.random.split(as_key(raw_key), 4)
    starts = jax.vmap(partial(draw_start, game))(jax.random.bits(starts_key, (settings.starts, 2)))
    obs = jax.vmap(lambda state: game.observe(state, PARTNER))(starts.state)
    hidden = [len(game.obs_names), settings.width, settings.width]
    networks = _Networks(
        _new_network(actor_key, [*hidden, game.actions], 0.01),
        _new_network(critic_key, [*hidden, 1], 0.1),
    )
    matches = jax.vmap(matchup.begin)(take(starts, jnp.arange(settings.environments)))
    learner = _Learner(networks, _optimiser(settings).init(networks), matches, key)
    return learner, starts, _Scaling(obs.mean(0), jnp.maximum(obs.std(0), 1.0))


def _log_probs(actor: Params, inputs: Array, legal: Array) -> Float[Array, "... actions"]:
    return jax.nn.log_softmax(mask_logits(forward(actor, inputs), legal))


def _of_action(log_probs: Float[Array, "... actions"], action: Array) -> Float[Array, "..."]:
    return (log_probs * jax.nn.one_hot(action, log_probs.shape[-1])).sum(-1)


def _loss(networks: _Networks, batch: _Samples, settings: PpoSettings) -> Float[Array, ""]:
    log_probs = _log_probs(networks.actor, batch.inputs, batch.legal)
    ratio = jnp.exp(_of_action(log_probs, batch.action) - batch.log_prob)
    advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    gain = jnp.minimum(ratio * advantage, clipped * advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()
    error = optax.l2_loss(forward(networks.critic, batch.inputs)[:, 0], batch.target).mean()
    return settings.value_weight * error - gain - settings.entropy_weight * entropy


def _gather(
    matchup: Matchup,
    settings: PpoSettings,
    teammate: Params,
    starts: Start,
    scaling: _Scaling,
    learner: _Learner,
) -> tuple[Match, _Samples]:
    actor, critic = learner.networks
    play = jax.vmap(partial(matchup.play_turn, (teammate, _on_raw_inputs(actor, scaling))))

    def step(matches: Match, bits: Array) -> tuple[Match, tuple[Array, ...]]:
        matches, turn = play(matches)
        # Boards come from the pool, but each use of one gets its own draws and action stream.
        start = Start(take(starts.state, bits[:, 0] % settings.starts), bits[:, 1:3], bits[:, 3:])
        matches = jax.vmap(select)(turn.over, jax.vmap(matchup.begin)(start), matches)
        seen = turn.percepts[PARTNER]
        return matches, (seen.obs, seen.legal, turn.actions[PARTNER], turn.reward, turn.over)

    bits = jax.random.bits(learner.key, (settings.horizon, settings.environments, 5))
    matches, (obs, legal, action, reward, over) = jax.lax.scan(step, learner.matches, bits)
    last = jax.vmap(lambda state: matchup.game.observe(state, PARTNER))(matches.state)
    inputs = (jnp.concatenate([obs, last[None]]) - scaling.mean) / scaling.spread
    values = forward(critic, inputs)[..., 0]
    estimate = partial(advantages, discount=settings.discount, gae_lambda=settings.gae_lambda)
    advantage = jax.vmap(estimate, in_axes=1, out_axes=1)(reward, values, over)
    log_prob = _of_action(_log_probs(actor, inputs[:-1], legal), action)
    samples = _Samples(inputs[:-1], legal, action, log_prob, advantage, advantage + values[:-1])
    return matches, jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), samples)


@partial(jax.jit, static_argnums=(0, 1))
def _update(
    matchup: Matchup,
    settings: PpoSettings,
    teammate: Params,
    starts: Start,
    scaling: _Scaling,
    learner: _Learner,
) -> _Learner:
    play_key, shuffle_key, key = jax.random.split(learner.key, 3)
    learner = learner._replace(key=play_key)
    matches, samples = _gather(matchup, settings, teammate, starts, scaling, learner)

    def descend(learner: _Learner, rows: Array) -> tuple[_Learner, None]:
        grads = jax.grad(_loss)(learner.networks, take(samples, rows), settings)
        updates, optimiser = _optimiser(settings).update(grads, learner.optimiser)
        networks = optax.apply_updates(learner.networks, updates)
        return learner._replace(networks=networks, optimiser=optimiser), None

    shuffle = jax.vmap(lambda key: jax.random.permutation(key, len(samples.action)))
    rows = shuffle(jax.random.split(shuffle_key, settings.epochs))
    rows = rows.reshape(settings.epochs * settings.minibatches, -1)
    return jax.lax.scan(descend, learner._replace(matches=matches, key=key), rows)[0]
