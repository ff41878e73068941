"""A JAX game stepped from Python, for policies or actions that one compiled loop cannot hold."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from bte.games.base import Game, State
from bte.games.tables import Rows, Stepped, Views
from bte.rollout.loop import draw_starts
from bte.trees import select


class JaxTables:
    """Always `game.slots` of them, so that one compile serves."""

    def __init__(self, game: Game) -> None:
        self._game = game
        self._states: State = None

    def queue(self, keys: UInt32[np.ndarray, "episodes 2"]) -> tuple[np.ndarray, np.ndarray]:
        self._starts = draw_starts(self._game, keys)
        return np.asarray(self._starts.action_key), np.asarray(self._starts.draw_bits)

    def start(self, rows: Rows, episodes: Rows) -> None:
        chosen, changed = np.zeros(self._game.slots, int), np.zeros(self._game.slots, bool)
        chosen[rows], changed[rows] = episodes, True
        fresh = jax.tree.map(lambda starts: starts[chosen], self._starts.state)
        self._states = _refill(changed, fresh, fresh if self._states is None else self._states)

    def look(self) -> Views:
        compact, legal, acting = map(np.asarray, _look(self._game, self._states))
        obs = self._game.compact.expand_rows(compact.reshape(-1, compact.shape[-1]))
        return Views(obs.reshape(*acting.shape, -1), legal, acting)

    def step(self, rows: Rows, actions: np.ndarray) -> Stepped:
        self._states, outcome = _step(self._game, self._states, actions)
        return Stepped(*(np.asarray(part)[rows] for part in outcome))


_refill = jax.jit(jax.vmap(select))


@partial(jax.jit, static_argnums=0)
def _look(game: Game, states: State) -> list[Array]:
    def look(state: State) -> list[Array]:
        asked = (game.observe_compact, game.obs_dtype), (game.legal, bool), (game.acting, bool)
        seats = range(game.seats)
        return [jnp.stack([jnp.asarray(ask(state, s), kind) for s in seats]) for ask, kind in asked]

    return jax.vmap(look)(states)


@partial(jax.jit, static_argnums=0)
def _step(game: Game, states: State, actions: Array) -> tuple[State, list[Array]]:
    def step(state: State, taken: Array) -> tuple[State, list[Array]]:
        taken = taken if game.continuous else taken.astype(jnp.int32)
        state, reward, terminated = game.step(state, tuple(taken))
        return state, [reward, terminated, jnp.asarray(game.expired(state))]

    return jax.vmap(step)(states, actions)
