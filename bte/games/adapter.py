"""Any two-player game with discrete actions from Jumanji or JaxMARL, as a `Game`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Num, PRNGKeyArray

from bte import user_code
from bte.fingerprints import code_record
from bte.games.base import Game, Scalar
from bte.games.environments import Frame, JaxMarl, Jumanji
from bte_schemas.errors import InputError
from bte_schemas.record import UserGame

MAX_ACTIONS = 127
MAX_TIME_LIMIT = 10_000
_CLOCKS = ("max_steps", "time_limit", "num_inner_steps", "episode_length", "max_episode_steps")
_PROBES = 64


class Wrapped(NamedTuple):
    source: JaxMarl | Jumanji
    time_limit: int
    has_goal: bool


def adapt(
    env: object,
    time_limit: int,
    *,
    has_goal: bool = True,
    view: Callable[[Any], Array] = lambda observation: observation.agents_view,
) -> Wrapped:
    """Wrap a JaxMARL or Jumanji environment. The team's reward is the mean of the two agents'.

    An episode that ends before `time_limit` and the game's own clock counts as completed. `view`
    takes a Jumanji observation to an array with a row for each agent.
    """
    source = JaxMarl(env) if hasattr(env, "step_env") else Jumanji(env, view)
    return Wrapped(source, time_limit, has_goal)


@dataclass(frozen=True, kw_only=True)
class Outline(Game):
    """A user's game without its rules, which is all that needs none of the user's code."""

    name: str
    version: int
    facts: UserGame = field()
    obs_dtype: str
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        vars(self).update(self.facts.model_dump(include={"actions", "time_limit", "has_goal"}))

    @property
    def obs_names(self) -> tuple[str, ...]:
        return self.names


class _State(NamedTuple):
    frame: Frame
    key: Array
    t: Scalar
    expired: Bool[Array, ""]


@dataclass(frozen=True, kw_only=True)
class Adapted(Outline):
    folder: str
    source: JaxMarl | Jumanji = field(compare=False)

    def __reduce__(self) -> tuple[object, ...]:
        return recall_game, (self.name, self.folder, self.version, self.facts)

    def reset(self, key: PRNGKeyArray) -> _State:
        start, rest = jax.random.key_data(jax.random.split(key))
        return _State(self.source.reset(start), rest, jnp.int32(0), jnp.bool(False))

    def step(
        self, state: _State, actions: tuple[Scalar, ...]
    ) -> tuple[_State, Float[Array, ""], Bool[Array, ""]]:
        key, t = jax.random.fold_in(state.key, state.t), state.t + 1
        frame, rewards, ended = _step(self.source, key, state.frame, jnp.stack(actions))
        late = t >= min(self.time_limit, self.facts.clock or self.time_limit)
        reward = jnp.mean(rewards, dtype=jnp.float32)
        return _State(frame, state.key, t, ended & late), reward, ended & ~late

    def expired(self, state: _State) -> Bool[Array, ""]:
        return state.expired

    def observe_compact(self, state: _State, seat: int) -> Num[Array, "obs"]:
        return state.frame.obs[seat].astype(self.obs_dtype)

    def legal(self, state: _State, seat: int) -> Bool[Array, "actions"]:
        return state.frame.legal[seat]


def load_game(reference: str, folder: str, known: UserGame | None = None) -> Adapted:
    """`known` spares the search for the game's own clock, if the game is still the same."""
    code = user_code.load(reference, folder)
    key, actions = np.zeros(2, np.uint32), np.zeros(2, np.int32)
    try:
        source, time_limit, has_goal = code.function()
        traced, (example, *_) = jax.make_jaxpr(
            lambda key, actions: _step(source, key, source.reset(key), actions), return_shape=True
        )(key, actions)
        start = jax.make_jaxpr(source.reset)(key)
        players, choices = example.legal.shape
    except Exception as error:
        raise InputError(
            f"{reference} must return adapt(env, time_limit) of a game with two players and the "
            f"same discrete actions for both. Trying it gave {type(error).__name__}: {error}"
        ) from error
    if players != 2 or choices > MAX_ACTIONS or not 0 < time_limit <= MAX_TIME_LIMIT:
        raise InputError(
            f"{reference} must have 2 players, at most {MAX_ACTIONS} actions and a time limit "
            f"from 1 to {MAX_TIME_LIMIT:,}."
        )
    record = code_record(code.fingerprint, [start, traced], np.array([time_limit, has_goal]))
    clock = known.clock if known and known.code == record else _own_clock(source, time_limit)
    return Adapted(
        name=reference,
        version=int(code.fingerprint[:12], 16),
        facts=UserGame(
            code=record, actions=choices, time_limit=time_limit, has_goal=has_goal, clock=clock
        ),
        obs_dtype="float32" if np.issubdtype(example.obs.dtype, np.floating) else "int32",
        names=tuple(f"obs_{place}" for place in range(example.obs.shape[1])),
        folder=folder,
        source=source,
    )


@cache
def recall_game(reference: str, folder: str, version: int, facts: UserGame | None) -> Adapted:
    """The game that the run began with. A study of format 2 has no `facts`."""
    game = load_game(reference, folder, facts)
    if game.version != version or facts not in (None, game.facts):
        raise InputError(
            f"{reference} in {folder} has other code or data than this run began with."
        )
    return game


def _step(
    source: JaxMarl | Jumanji, key: Array, before: Frame, actions: Array
) -> tuple[Frame, Array, Bool[Array, ""]]:
    frame, rewards, ended = source.step(key, before.inner, actions)
    # Games are loose about types between their reset and their step, and a loop is not.
    frame = jax.tree.map(
        lambda new, old: jnp.asarray(new, old.dtype).reshape(old.shape), frame, before
    )
    return frame, rewards, jnp.reshape(ended, ()).astype(bool)


def _own_clock(source: JaxMarl | Jumanji, time_limit: int) -> int | None:
    """The limit that the game states, or else one at which random play piles up."""
    for stated in (getattr(source.env, name, None) for name in _CLOCKS):
        if isinstance(stated, int | np.integer) and stated > 0:
            return int(stated)

    def length(key: Array) -> Scalar:
        def advance(carry: tuple[Frame, Scalar, Array]) -> tuple[Frame, Scalar, Array]:
            frame, t, _ = carry
            choosing, stepping = jax.random.split(jax.random.fold_in(key, t))
            actions = jax.random.categorical(choosing, jnp.where(frame.legal, 0, -1e9))
            frame, _, ended = _step(source, stepping, frame, actions)
            return frame, t + 1, ended

        start = source.reset(key), jnp.int32(0), jnp.bool(False)
        return jax.lax.while_loop(lambda c: ~c[2] & (c[1] < time_limit), advance, start)[1]

    lengths = np.asarray(
        jax.jit(jax.vmap(length))(jax.random.split(jax.random.PRNGKey(0), _PROBES))
    )
    return int(lengths.max()) if (lengths == lengths.max()).mean() > 1 / 3 else None
