"""Many episodes of one line-up, in a compiled loop that refills each slot as its episode ends."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num, UInt32

from bte.games.base import TEAMMATE, Game
from bte.policies.base import Params
from bte.policies.policy import Policy
from bte.rollout.episodes import Episodes, episode_order
from bte.rollout.turn import Match, Matchup, Start, draw_start
from bte.seeding import derive, stream
from bte.trees import select, take

# Every shape is fixed. So one compile serves any request, and a matrix product rounds the same
# way for an episode however many others were asked for.
MAX_EPISODES = 4096
_MAX_OBS_BYTES = 64 << 20
_MAX_PYTHON_STEPS = 32_768  # Some seconds' work, which is all that an interruption loses.
_STEPS_PER_REFILL = 4  # A refill costs a third of a step, and a slot waits 1.5 steps for one.
_REFILLS_PER_CALL = 8
_STARTS_PER_CALL = 256
_VACANT = np.iinfo(np.int32).max


def max_episodes(game: Game) -> int:
    """The most that one rollout takes, which bounds its memory."""
    size = game.time_limit * len(game.obs_names) * np.dtype(game.obs_dtype).itemsize
    fitting = _MAX_OBS_BYTES // size // (game.seats if game.facts else 1)
    if game.in_python:
        fitting = min(fitting, _MAX_OBS_BYTES // (game.time_limit * game.seats * game.actions))
        return max(min(fitting, _MAX_PYTHON_STEPS // game.time_limit, MAX_EPISODES), game.slots)
    return min(MAX_EPISODES, max(fitting // game.slots, 1) * game.slots)


def slots_for(game: Game, backend: str) -> int:
    """A CPU is fastest on what fits its cache. A GPU pays by the kernel, so it takes them all."""
    return game.slots if backend == "cpu" else max_episodes(game)


def start_keys(
    seed: int, teammate: str, partner: str, split: str, indices: range
) -> UInt32[np.ndarray, "episodes 2"]:
    """One key per episode number, the same however the episodes are sharded."""
    pair_key = stream(seed, "episodes", teammate, partner, split)
    numbers = padded(np.asarray(indices, np.uint32), MAX_EPISODES)
    return np.asarray(_derive_all(pair_key, numbers))[: len(indices)]


def roll_out(
    game: Game,
    line_up: Sequence[Policy],
    keys: UInt32[np.ndarray, "episodes 2"],
    width: int | None = None,
) -> Episodes:
    """Play the episode of each key to its end, from fresh policy memory, `width` side by side."""
    count = len(keys)
    players, params = zip(*(p.seated(game, seat) for seat, p in enumerate(line_up)), strict=True)
    matchup = Matchup(game, players)
    params, queue = jax.device_put((params, _queue(game, keys)))
    slots, pieces = (
        _first_slots(matchup, width or slots_for(game, jax.default_backend()), queue),
        [],
    )
    while np.asarray(slots.episode).min() < count:
        slots, steps = _advance(matchup, params, queue, slots)
        pieces.append(steps)
    return _in_episode_order(
        game, keys, jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)
    )


class _Slots(NamedTuple):
    matches: Match
    episode: Int[Array, "slots"]
    dealt: Int[Array, ""]
    """How many starts have left the queue."""


class _Steps(NamedTuple):
    episode: Int[Array, "refills time slots"]
    t: Int[Array, "refills time slots"]
    obs: Num[Array, "refills time+1 slots compact"]
    """Also after the last step before a refill, so that every episode's final one is there."""
    actions: Int[Array, "refills time slots seats"]
    reward: Float[Array, "refills time slots"]
    terminated: Bool[Array, "refills time slots"]


_derive_all = jax.jit(jax.vmap(derive, in_axes=(None, 0)))


@partial(jax.jit, static_argnums=0)
def _draw_starts(game: Game, keys: UInt32[Array, "n 2"]) -> Start:
    return jax.vmap(partial(draw_start, game))(keys)


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    filled = np.zeros((size, *rows.shape[1:]), rows.dtype)
    filled[: len(rows)] = rows
    return filled


def draw_starts(game: Game, keys: UInt32[np.ndarray, "episodes 2"]) -> Start:
    blocks = [
        _draw_starts(game, padded(keys[at : at + _STARTS_PER_CALL], _STARTS_PER_CALL))
        for at in range(0, len(keys), _STARTS_PER_CALL)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(keys)], *blocks)


def _queue(game: Game, keys: UInt32[np.ndarray, "episodes 2"]) -> Start:
    """Starts are drawn ahead of the loop, since a reset costs several steps' time."""
    return jax.tree.map(lambda rows: padded(rows, max_episodes(game)), draw_starts(game, keys))


@partial(jax.jit, static_argnums=(0, 1))
def _first_slots(matchup: Matchup, width: int, queue: Start) -> _Slots:
    episode = jnp.arange(width)
    return _Slots(jax.vmap(matchup.begin)(take(queue, episode)), episode, jnp.int32(width))


@partial(jax.jit, static_argnums=0)
def _advance(
    matchup: Matchup, params: Sequence[Params], queue: Start, slots: _Slots
) -> tuple[_Slots, _Steps]:
    def step(slots: _Slots, _: None) -> tuple[_Slots, _Steps]:
        matches, turn = jax.vmap(partial(matchup.play_turn, params))(slots.matches)
        return _Slots(matches, jnp.where(turn.over, _VACANT, slots.episode), slots.dealt), _Steps(
            slots.episode,
            slots.matches.t,
            jnp.asarray(turn.inputs[TEAMMATE].compact, matchup.game.obs_dtype),
            jnp.stack(turn.actions, axis=-1).astype(jnp.int8),
            turn.reward,
            turn.terminated,
        )

    def play_and_refill(slots: _Slots, _: None) -> tuple[_Slots, _Steps]:
        slots, steps = jax.lax.scan(step, slots, length=_STEPS_PER_REFILL)
        last = jax.vmap(lambda state: matchup.game.observe_compact(state, TEAMMATE))(
            slots.matches.state
        )
        steps = steps._replace(obs=jnp.vstack([steps.obs, last[None].astype(steps.obs.dtype)]))
        idle = slots.episode == _VACANT
        episode = jnp.where(idle, slots.dealt + jnp.cumsum(idle) - 1, slots.episode)
        fresh = jax.vmap(matchup.begin)(take(queue, episode))
        matches = jax.vmap(select)(idle, fresh, slots.matches)
        return _Slots(matches, episode, slots.dealt + idle.sum()), steps

    return jax.lax.scan(play_and_refill, slots, length=_REFILLS_PER_CALL)


def _in_episode_order(
    game: Game, keys: UInt32[np.ndarray, "episodes 2"], steps: _Steps
) -> Episodes:
    flat = _Steps(*(column.reshape(-1, *column.shape[3:]) for column in steps))
    # Slots that are idle or find the queue empty play filler, numbered past the last episode.
    order, lengths = episode_order(np.asarray(flat.episode), np.asarray(flat.t), len(keys))
    width, ends = steps.t.shape[2], np.cumsum(lengths) - 1
    seen = order + order // (_STEPS_PER_REFILL * width) * width
    return Episodes(
        keys,
        lengths,
        np.take(flat.terminated, order[ends]),
        game.compact.expand_rows(np.take(flat.obs, seen, axis=0)),
        np.take(flat.actions, order, axis=0),
        np.take(flat.reward, order),
        game.compact.expand_rows(np.take(flat.obs, seen[ends] + width, axis=0)),
    )
