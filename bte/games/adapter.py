"""Any two-player game with discrete actions from Jumanji or JaxMARL, as a `Game`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Num, PRNGKeyArray

from bte import user_code
from bte.games.base import Scalar
from bte.games.compact import Compact
from bte_schemas.errors import InputError

MAX_ACTIONS = 127
MAX_TIME_LIMIT = 10_000


class _Frame(NamedTuple):
    inner: Any
    obs: Num[Array, "2 obs"]
    legal: Bool[Array, "2 actions"]


class _State(NamedTuple):
    frame: _Frame
    key: Array
    t: Scalar


_Step = tuple[_Frame, Float[Array, "2"], Bool[Array, ""]]


@dataclass(frozen=True)
class _JaxMarl:
    env: Any

    def reset(self, key: Array) -> _Frame:
        return self._frame(*self.env.reset(key))

    def step(self, key: Array, state: Any, actions: Array) -> _Step:
        by_agent = dict(zip(self.env.agents, actions, strict=True))
        # JaxMARL's games report their ending before any reset that they do themselves.
        obs, state, rewards, dones, _ = self.env.step_env(key, state, by_agent)
        return self._frame(obs, state), self._stack(rewards), dones["__all__"]

    def _stack(self, by_agent: Any) -> Array:
        return jnp.stack([jnp.ravel(by_agent[agent]) for agent in self.env.agents])

    def _frame(self, obs: Any, state: Any) -> _Frame:
        (actions,) = {self.env.action_space(agent).n for agent in self.env.agents}
        try:
            legal = self._stack(self.env.get_avail_actions(state))
        except NotImplementedError:
            legal = jnp.ones((len(self.env.agents), actions))
        return _Frame(state, self._stack(obs), legal.astype(bool))


@dataclass(frozen=True)
class _Jumanji:
    env: Any
    view: Callable[[Any], Array]

    def reset(self, key: Array) -> _Frame:
        return self._frame(*self.env.reset(key))

    def step(self, key: Array, state: Any, actions: Array) -> _Step:
        state, timestep = self.env.step(state, actions)
        return self._frame(state, timestep), timestep.reward, timestep.last()

    def _frame(self, state: Any, timestep: Any) -> _Frame:
        obs = self.view(timestep.observation)
        return _Frame(state, obs.reshape(len(obs), -1), timestep.observation.action_mask)


@dataclass(frozen=True)
class Adapted:
    source: _JaxMarl | _Jumanji = field(compare=False)
    time_limit: int
    has_goal: bool
    name: str = ""
    version: int = 0
    folder: str = ""
    slots: int = 96

    def __reduce__(self) -> tuple[Any, ...]:
        return recall_game, (self.name, self.folder, self.version)

    @cached_property
    def _example(self) -> _Frame:
        frame: _Frame = jax.eval_shape(self.source.reset, np.zeros(2, np.uint32))
        return frame

    @property
    def actions(self) -> int:
        return self._example.legal.shape[1]

    @property
    def obs_dtype(self) -> str:
        return "float32" if np.issubdtype(self._example.obs.dtype, np.floating) else "int32"

    @property
    def obs_names(self) -> tuple[str, ...]:
        return tuple(f"obs_{place}" for place in range(self._example.obs.shape[1]))

    @property
    def compact(self) -> Compact:
        return Compact.without({}, len(self.obs_names))

    def reset(self, key: PRNGKeyArray) -> _State:
        start, rest = jax.random.key_data(jax.random.split(key))
        return _State(self.source.reset(start), rest, jnp.int32(0))

    def step(
        self, state: _State, actions: tuple[Scalar, ...]
    ) -> tuple[_State, Float[Array, ""], Bool[Array, ""]]:
        key = jax.random.fold_in(state.key, state.t)
        frame, rewards, ended = self.source.step(key, state.frame.inner, jnp.stack(actions))
        # Games are loose about types between their reset and their step, and a loop is not.
        frame = jax.tree.map(
            lambda new, old: jnp.asarray(new, old.dtype).reshape(old.shape), frame, state.frame
        )
        done = jnp.reshape(ended, ()) & (state.t + 1 < self.time_limit)
        return _State(frame, state.key, state.t + 1), jnp.mean(rewards, dtype=jnp.float32), done

    def shaping(self, before: _State, after: _State, seat: int) -> Float[Array, ""]:
        return jnp.float32(0)

    def observe_compact(self, state: _State, seat: int) -> Num[Array, "obs"]:
        return state.frame.obs[seat].astype(self.obs_dtype)

    def legal(self, state: _State, seat: int) -> Bool[Array, "actions"]:
        return state.frame.legal[seat]

    wait = 0
    describe = no_effect = energy = None


def adapt(
    env: Any,
    time_limit: int,
    *,
    has_goal: bool = True,
    view: Callable[[Any], Array] = lambda observation: observation.agents_view,
) -> Adapted:
    """Wrap a JaxMARL or Jumanji environment. The team's reward is the mean of the two agents'.

    An episode that ends before `time_limit` counts as completed. `view` takes a Jumanji
    observation to an array with a row for each agent.
    """
    source = _JaxMarl(env) if hasattr(env, "step_env") else _Jumanji(env, view)
    return Adapted(source, time_limit, has_goal)


def load_game(reference: str, folder: str) -> Adapted:
    code = user_code.load(reference, folder)
    try:
        made = code.function()
        version = int(code.fingerprint[:12], 16)
        game = Adapted(made.source, made.time_limit, made.has_goal, reference, version, folder)
        jax.eval_shape(lambda: game.step(game.reset(jax.random.key(0)), (jnp.int32(0),) * 2))
        players = len(game._example.legal)
    except Exception as error:
        raise InputError(
            f"{reference} must return adapt(env, time_limit) of a game with two players and the "
            f"same discrete actions for both. Trying it gave {type(error).__name__}: {error}"
        ) from error
    if players != 2 or game.actions > MAX_ACTIONS or not 0 < game.time_limit <= MAX_TIME_LIMIT:
        raise InputError(
            f"{reference} must have 2 players, at most {MAX_ACTIONS} actions and a time limit "
            f"from 1 to {MAX_TIME_LIMIT:,}."
        )
    return game


@cache
def recall_game(reference: str, folder: str, version: int) -> Adapted:
    game = load_game(reference, folder)
    if game.version != version:
        raise InputError(f"{reference} in {folder} is not the code that this run began with.")
    return game
