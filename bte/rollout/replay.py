"""What each agent saw in stored episodes, rebuilt from their start keys and actions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Num, UInt32

from bte.games.base import PARTNER, TEAMMATE, Game, State
from bte.rollout.episodes import Episodes
from bte.rollout.loop import draw_starts, padded

_BLOCK = 4096


@dataclass(frozen=True)
class Logged:
    start_keys: UInt32[np.ndarray, "episodes 2"]
    lengths: Int[np.ndarray, "episodes"]
    actions: Num[np.ndarray, "episodes time seats *values"]
    """Padded to the game's time limit, or to the longest if that is more."""
    obs: Num[np.ndarray, "episodes time seats obs"] | None = None
    """Only of episodes that cannot be replayed: recorded ones, and a Python game's."""
    legal: Bool[np.ndarray, "episodes time seats actions"] | None = None

    @classmethod
    def of(
        cls,
        game: Game,
        start_keys: UInt32[np.ndarray, "episodes 2"],
        lengths: Int[np.ndarray, "episodes"],
        *by_step: np.ndarray,
    ) -> "Logged":
        """From the actions, and perhaps `obs` and `legal`, with the episodes laid end to end."""
        real, columns = np.arange(lengths.max(initial=game.time_limit)) < lengths[:, None], []
        for column in by_step:
            columns.append(np.zeros((*real.shape, *column.shape[1:]), column.dtype))
            columns[-1][real] = column
        return cls(start_keys, lengths, *columns)

    @classmethod
    def of_played(cls, game: Game, played: Episodes) -> "Logged":
        by_step = [played.actions]
        if game.in_python and played.others is not None and played.legal is not None:
            by_step += [np.hstack([played.obs[:, None], played.others]), played.legal]
        return cls.of(game, played.start_keys, played.lengths, *by_step)

    def take(self, rows: Int[np.ndarray, "n"]) -> "Logged":
        return Logged(*(part[rows] for part in vars(self).values() if part is not None))


class Seen(NamedTuple):
    """Before each step and after the last. What follows an episode's end means nothing."""

    compact: Num[np.ndarray, "seats time+1 slots compact"]
    legal: Bool[np.ndarray, "seats time+1 slots actions"]
    no_effect: Bool[np.ndarray, "seats time+1 slots actions"]


def replay(game: Game, logged: Logged) -> Seen:
    """What was seen in up to `game.slots` episodes, padded so that one compile serves all."""
    if logged.obs is not None and logged.legal is not None:
        obs, legal = (
            padded(part, game.slots).swapaxes(0, 2) for part in (logged.obs, logged.legal)
        )
        if not game.no_effect:
            return Seen(obs, legal, np.zeros_like(legal))
        flags = without_effect(game, obs[TEAMMATE].reshape(-1, obs.shape[-1]))
        return Seen(obs, legal, flags[: len(legal)].reshape(legal.shape))
    states = jax.tree.map(
        lambda rows: padded(rows, game.slots), draw_starts(game, logged.start_keys).state
    )
    actions = padded(padded(logged.actions, game.slots).swapaxes(0, 1), game.time_limit + 1)
    return Seen(*(np.asarray(part) for part in _replay(game, states, actions)))


@partial(jax.jit, static_argnums=0)
def _replay(game: Game, states: State, actions: Int[Array, "time slots seats"]) -> list[Array]:
    def step(state: State, taken: Int[Array, "seats"]) -> tuple[State, list[list[Array]]]:
        views = [
            jnp.asarray(game.observe_compact(state, s), game.obs_dtype) for s in range(game.seats)
        ]
        following = game.step(state, tuple(taken if game.continuous else taken.astype(jnp.int32)))[
            0
        ]
        return following, [views, [game.legal(state, s) for s in range(game.seats)]]

    compact, legal = map(jnp.stack, jax.lax.scan(jax.vmap(step), states, actions)[1])
    if not game.no_effect:
        return [compact, legal, jnp.zeros_like(legal)]
    flags = game.no_effect(compact[TEAMMATE].reshape(-1, compact.shape[-1]))
    return [compact, legal, flags.swapaxes(1, 2).reshape(legal.shape)]


def without_effect(
    game: Game, seen: Num[np.ndarray, "steps compact"]
) -> Bool[np.ndarray, "seats steps actions"]:
    if not game.no_effect:
        return np.zeros((game.seats, len(seen), game.actions), bool)
    return _in_blocks(game.no_effect, seen).swapaxes(1, 2)


def legal_in_views(
    game: Game, seen: Num[np.ndarray, "steps compact"]
) -> Bool[np.ndarray, "steps actions"]:
    """Every action, where the game cannot tell from the teammate's observation."""
    if not game.legal_in_view:
        return np.ones((len(seen), game.actions), bool)
    return _in_blocks(game.legal_in_view, seen).T


def _in_blocks(flags: Callable[[Array], Array], rows: np.ndarray) -> np.ndarray:
    """Blocks of one size share a compile. The result has the rows on its last axis."""
    blocks = (padded(rows[at : at + _BLOCK], _BLOCK) for at in range(0, len(rows), _BLOCK))
    return np.concatenate(list(map(jax.jit(flags), blocks)), axis=-1)[..., : len(rows)]


def others_frames(game: Game, logged: Logged) -> Num[np.ndarray, "steps seats-1 compact"]:
    """What the other seats saw before each action, with the episodes laid end to end."""
    parts = []
    for first in range(0, len(logged.lengths), game.slots):
        block = logged.take(np.arange(first, min(first + game.slots, len(logged.lengths))))
        seen = replay(game, block).compact[PARTNER:].swapaxes(0, 2)[: len(block.lengths)]
        parts.append(seen[np.arange(seen.shape[1]) < block.lengths[:, None]])
    return np.concatenate(parts)
