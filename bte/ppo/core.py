"""Clipped PPO with GAE, for any set of MLPs that meet in fixed pairings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from bte.games.base import PARTNER, Game, Learning, State
from bte.policies.base import Architecture, Params
from bte.policies.mlp import CompactMlp, forward, mask_logits
from bte.policies.policy import Policy
from bte.ppo.network import Scaling, export, new_network, resume, unscaled
from bte.rollout.turn import Match, Matchup, Start, draw_start
from bte.seeding import RawKey, as_key
from bte.trees import select, take

if TYPE_CHECKING:
    import optax

_BOARDS = 16_384


@dataclass(frozen=True, kw_only=True)
class Settings(Learning):
    steps: int
    horizon: int = 32
    epochs: int = 2
    minibatches: int = 8
    discount: float = 0.99
    clip: float = 0.2
    value_weight: float = 0.5

    @property
    def updates(self) -> int:
        return -(-self.steps // (self.environments * self.horizon))

    def steps_in(self, update: int) -> int:
        """How much of the budget update number `update` uses, counting from 1."""
        size = self.environments * self.horizon
        return min(size, self.steps - (update - 1) * size)


class Pairing(NamedTuple):
    members: tuple[int, ...]
    """Which member takes each learning seat. The last one takes any further seats."""
    reward_sign: float = 1.0
    weight: float = 1.0


@dataclass(frozen=True)
class League:
    """Who learns with whom: all that a compiled update depends on."""

    game: Game
    settings: Settings
    pairings: tuple[Pairing, ...]
    frozen: Architecture | None = None
    """A teammate that holds its seat in every pairing and does not learn."""

    @property
    def learning_seats(self) -> tuple[int, ...]:
        return tuple(range(bool(self.frozen), self.game.seats))

    @property
    def matchup(self) -> Matchup:
        return Matchup(
            self.game, (self.frozen or CompactMlp(), *[CompactMlp()] * (self.game.seats - 1))
        )

    @property
    def seating(self) -> Int[np.ndarray, "pairings seats"]:
        places = np.minimum(range(len(self.learning_seats)), len(self.pairings[0].members) - 1)
        return np.array([pairing.members for pairing in self.pairings])[:, places]


class _Networks(NamedTuple):
    actors: Params
    """Stacked by member."""
    critics: Params
    """Stacked by pairing."""


class _Learner(NamedTuple):
    networks: _Networks
    optimiser: "optax.OptState"
    matches: Match
    key: PRNGKeyArray


class _Given(NamedTuple):
    teammate: Params
    boards: State
    scaling: Scaling


class _Samples(NamedTuple):
    inputs: Float[Array, "... inputs"]
    legal: Bool[Array, "... actions"]
    action: Int[Array, "..."]
    log_prob: Float[Array, "..."]
    advantage: Float[Array, "..."]
    target: Float[Array, "..."]


@dataclass(frozen=True)
class Snapshot:
    game: Game
    actors: Params
    scaling: Scaling

    def member(self, index: int) -> Policy:
        return export(self.game, take(self.actors, jnp.int32(index)), self.scaling)


def learn(
    league: League, key: RawKey, teammate: Params | None = None, warm_start: Params | None = None
) -> Iterator[Snapshot]:
    """Yield the members after each update."""
    boards, scaling = _draw_boards(league.game, key)
    given = _Given(jax.device_put(teammate or {}), boards, scaling)
    learner = _set_up(league, key, given, warm_start)
    for _ in range(league.settings.updates):
        learner = jax.block_until_ready(_update(league, given, learner))
        yield Snapshot(league.game, learner.networks.actors, scaling)


def advantages(
    rewards: Float[Array, "time ..."],
    values: Float[Array, "time+1 ..."],
    over: Bool[Array, "time ..."],
    settings: Settings,
) -> Float[Array, "time ..."]:
    """Generalised advantage estimates. Nothing flows back across the end of an episode."""
    carried = settings.discount * ~over
    errors = rewards + carried * values[1:] - values[:-1]

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * settings.gae_lambda * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, carried), reverse=True)[1]


def _optimiser(settings: Settings) -> "optax.GradientTransformation":
    import optax  # Every run imports this module, and few train a policy.

    steps = settings.updates * settings.epochs * settings.minibatches
    rate = optax.linear_schedule(settings.learning_rate, 0.0, steps)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, eps=1e-5))


def _seen(game: Game, states: State, seat: int) -> Num[Array, "n inputs"]:
    return jax.vmap(lambda state: game.observe_compact(state, seat))(states)


@partial(jax.jit, static_argnums=0)
def _draw_boards(game: Game, key: RawKey) -> tuple[State, Scaling]:
    boards = jax.vmap(partial(draw_start, game))(jax.random.bits(as_key(key), (_BOARDS, 2))).state
    return boards, Scaling.of(_seen(game, boards, PARTNER))


def _begin(league: League, given: _Given, bits: Array) -> Match:
    """Boards come from a pool, but each use of one gets its own draws and action stream."""
    return league.matchup.begin(Start(take(given.boards, bits[0] % _BOARDS), bits[1:-2], bits[-2:]))


@partial(jax.jit, static_argnums=0)
def _set_up(league: League, raw_key: RawKey, given: _Given, warm_start: Params | None) -> _Learner:
    game, pairings = league.game, len(league.pairings)
    keys = jax.random.split(jax.random.fold_in(as_key(raw_key), 1 << 30), 4)

    def new_actor(key: PRNGKeyArray) -> Params:
        if warm_start is None:
            return new_network(key, len(game.compact.places), game.actions, 0.01)
        return resume(game, warm_start, given.scaling)

    new_critic = partial(new_network, inputs=len(game.compact.places), outputs=1, last_gain=0.1)
    networks = _Networks(
        jax.vmap(new_actor)(jax.random.split(keys[0], league.seating.max() + 1)),
        jax.vmap(new_critic)(jax.random.split(keys[1], pairings)),
    )
    bits = jax.random.bits(
        keys[2], (pairings, league.settings.environments // pairings, 3 + game.seats)
    )
    matches = jax.vmap(jax.vmap(partial(_begin, league, given)))(bits)
    if not game.has_goal:
        # Episodes of one length would stay in step, and each update would see a single phase.
        matches = matches._replace(t=(bits[..., 1] % game.time_limit).astype(jnp.int32))
    return _Learner(networks, _optimiser(league.settings).init(networks), matches, keys[3])


def _log_probs(actor: Params, inputs: Array, legal: Array) -> Float[Array, "... actions"]:
    return jax.nn.log_softmax(mask_logits(forward(actor, inputs), legal))


def _of_action(log_probs: Float[Array, "... actions"], action: Array) -> Float[Array, "..."]:
    return (log_probs * jax.nn.one_hot(action, log_probs.shape[-1])).sum(-1)


def _gather(
    league: League,
    given: _Given,
    actors: list[Params],
    critic: Params,
    reward_sign: Array,
    matches: Match,
    bits: Array,
) -> tuple[Match, list[_Samples]]:
    """Play one pairing's environments for a horizon. Lists run over the learning seats."""
    game, settings, scaling = league.game, league.settings, given.scaling
    params = [given.teammate, *(unscaled(actor, scaling) for actor in actors)][-game.seats :]

    def step(match: Match, bits: Array) -> tuple[Match, list[tuple[Any, ...]]]:
        after, turn = league.matchup.play_turn(params, match)
        return select(turn.over, _begin(league, given, bits), after), [
            (
                turn.inputs[seat].compact,
                turn.inputs[seat].legal,
                turn.actions[seat],
                turn.reward + game.shaping(match.state, after.state, seat),
                turn.over,
            )
            for seat in league.learning_seats
        ]

    matches, played = jax.lax.scan(jax.vmap(step), matches, bits)
    samples = []
    for seat, actor, columns in zip(league.learning_seats, actors, played, strict=True):
        obs, legal, action, reward, over = columns
        obs = jnp.concatenate([obs, _seen(game, matches.state, seat)[None]])
        inputs = (obs - scaling.mean) / scaling.spread
        values = forward(critic, inputs)[..., 0]
        advantage = advantages(reward * reward_sign * settings.reward_scale, values, over, settings)
        log_prob = _of_action(_log_probs(actor, inputs[:-1], legal), action)
        target = advantage + values[:-1]
        samples.append(_Samples(inputs[:-1], legal, action, log_prob, advantage, target))
    return matches, samples


def _seat_loss(settings: Settings, actor: Params, critic: Params, batch: _Samples) -> Array:
    log_probs = _log_probs(actor, batch.inputs, batch.legal)
    ratio = jnp.exp(_of_action(log_probs, batch.action) - batch.log_prob)
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    gain = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()
    error = (0.5 * (forward(critic, batch.inputs)[:, 0] - batch.target) ** 2).mean()
    return settings.value_weight * error - gain - settings.entropy_weight * entropy


def _seated(league: League, networks: _Networks) -> list[Params]:
    """For each learning seat, its actor in each pairing."""
    return [take(networks.actors, members) for members in league.seating.T]


def _loss(league: League, networks: _Networks, batches: list[_Samples]) -> Float[Array, ""]:
    weights = jnp.array([pairing.weight for pairing in league.pairings])[:, None]
    losses = []
    for actors, batch in zip(_seated(league, networks), batches, strict=True):
        centred = batch.advantage - batch.advantage.mean(1, keepdims=True)
        batch = batch._replace(advantage=weights * centred / (centred.std() + 1e-8))
        losses.append(
            jax.vmap(partial(_seat_loss, league.settings))(actors, networks.critics, batch)
        )
    return jnp.stack(losses).mean()


@partial(jax.jit, static_argnums=0)
def _update(league: League, given: _Given, learner: _Learner) -> _Learner:
    settings, networks = league.settings, learner.networks
    play_key, key = jax.random.split(learner.key)
    pairings, environments = learner.matches.t.shape
    matches, samples = jax.vmap(partial(_gather, league, given))(
        _seated(league, networks),
        networks.critics,
        jnp.array([pairing.reward_sign for pairing in league.pairings]),
        learner.matches,
        jax.random.bits(
            play_key, (pairings, settings.horizon, environments, 3 + league.game.seats)
        ),
    )

    def deal(leaf: Array) -> Array:
        """Deal time steps to minibatches in turn, which mixes as well as a costly shuffle."""
        hands = leaf.reshape(pairings, -1, settings.minibatches, *leaf.shape[2:])
        return jnp.moveaxis(hands, 2, 0).reshape(
            settings.minibatches, pairings, -1, *leaf.shape[3:]
        )

    def descend(learner: _Learner, batches: list[_Samples]) -> tuple[_Learner, None]:
        grads = jax.grad(partial(_loss, league))(learner.networks, batches)
        changes, optimiser = _optimiser(settings).update(grads, learner.optimiser)
        networks = jax.tree.map(jnp.add, learner.networks, changes)
        return learner._replace(networks=networks, optimiser=optimiser), None

    dealt = jax.tree.map(deal, samples)
    return jax.lax.fori_loop(
        0,
        settings.epochs,
        lambda _, learner: jax.lax.scan(descend, learner, dealt)[0],
        learner._replace(matches=matches, key=key),
    )
