"""One episode of a line-up of policies, a turn at a time. Rollouts and PPO both `vmap` this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

from bte.games.base import IDLE, Game, Scalar, State, observe
from bte.policies.base import Architecture, Memory, Params, PolicyInput
from bte.seeding import RawKey, as_key, derive, random_bits

INVALID = -2
"""What is sampled from numbers that are no distribution, so that the caller can refuse them."""


class Start(NamedTuple):
    """Everything that chance decides about an episode. It does not depend on who plays."""

    state: State
    draw_bits: UInt32[Array, "seats"]
    action_key: UInt32[Array, "2"]


class Match(NamedTuple):
    """An episode under way."""

    state: State
    memories: tuple[Memory, ...]
    draws: tuple[Scalar, ...]
    action_key: UInt32[Array, "2"]
    t: Scalar


class Turn(NamedTuple):
    inputs: tuple[PolicyInput, ...]
    actions: tuple[Scalar, ...]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    """The task is done."""
    over: Bool[Array, ""]
    """The task is done or the time is up."""


def draw_start(game: Game, start_key: RawKey) -> Start:
    # Pinned, as this setting changes what `split` returns and a user's environment can flip it.
    with jax.threefry_partitionable(True):
        state = game.reset(as_key(start_key))
    # `split(key)[i]` equals `fold_in(key, i)`, so low numbers would repeat the reset's keys.
    action_key, *pairs = (derive(start_key, (1 << 30) + n) for n in (1, *range(0, game.seats, 2)))
    return Start(state, jnp.concatenate(pairs)[: game.seats], action_key)


def sample(probabilities: Float[Array, "actions"], bits: UInt32[Array, ""]) -> Scalar:
    """Inverse-CDF sampling that never lands on an action of probability zero."""
    *bounds, whole = accumulate(probabilities)
    point = (bits >> 9).astype(jnp.float32) * 2.0**-23 * whole
    action = sum((bound <= point for bound in bounds), jnp.int32(0))
    valid = (whole > 0) & (whole < jnp.inf) & (reduce(jnp.minimum, probabilities) >= 0)
    return jnp.where(valid, action, INVALID)


def _if_acting(acting: Bool[Array, ""] | bool, action: Scalar) -> Scalar:
    return action if acting is True else jnp.where(acting, action, IDLE)


@dataclass(frozen=True)
class Matchup:
    """A game and the architectures in its seats: all that a compiled program depends on."""

    game: Game
    players: tuple[Architecture, ...]

    def begin(self, start: Start) -> Match:
        return Match(
            start.state,
            tuple(player.fresh_memory() for player in self.players),
            tuple(
                (bits % player.draws).astype(jnp.int32)
                for bits, player in zip(start.draw_bits, self.players, strict=True)
            ),
            start.action_key,
            jnp.int32(0),
        )

    def play_turn(self, params: Sequence[Params], match: Match) -> tuple[Match, Turn]:
        game, state, seats = self.game, match.state, range(self.game.seats)
        bits = [random_bits(match.action_key, game.seats * match.t + s) for s in seats]
        views = [game.observe_compact(state, s) for s in seats]
        inputs = tuple(
            PolicyInput(observe(game, state, s), game.legal(state, s), match.draws[s], views[s])
            for s in seats
        )
        probabilities, memories = zip(
            *(self.players[s].act(params[s], match.memories[s], inputs[s]) for s in seats),
            strict=True,
        )
        actions = tuple(
            _if_acting(game.acting(state, s), sample(probabilities[s], bits[s])) for s in seats
        )
        state, reward, terminated = game.step(state, actions)
        over = terminated | game.expired(state) | (match.t + 1 >= game.time_limit)
        return (
            match._replace(state=state, memories=memories, t=match.t + 1),
            Turn(inputs, actions, reward, terminated, over),
        )
