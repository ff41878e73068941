"""A policy that a user wrote as a JAX function."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from bte import user_code
from bte.fingerprints import calls_back, code_record
from bte.games.base import Game, observe
from bte.policies.base import Memory, Params, PolicyInput
from bte.rollout.turn import draw_start
from bte_schemas.errors import InputError
from bte_schemas.record import CodeRecord

_PROBES = 16


@dataclass(frozen=True)
class UserPolicy:
    """`function(obs, legal)` gives the chance of each action.

    With an attribute `fresh_memory`, it is `function(obs, legal, memory)` and gives the chances
    and the next memory.
    """

    fingerprint: str
    function: Callable[..., Any] = field(compare=False)
    draws: int = 1

    def fresh_memory(self) -> Memory:
        return jax.tree.map(jnp.asarray, getattr(self.function, "fresh_memory", ()))

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        obs = given.obs.astype(widened(given.obs.dtype))
        if hasattr(self.function, "fresh_memory"):
            chances, memory = self.function(obs, given.legal, memory)
        else:
            chances = self.function(obs, given.legal)
        return jnp.asarray(chances, jnp.float32), memory


class Inspected(NamedTuple):
    policy: UserPolicy
    code: CodeRecord
    format_2_fingerprint: str
    """It missed numbers in nested calls and scalars, but is all that such a study stores."""


def inspect(reference: str, folder: str, game: Game) -> Inspected:
    """Load it and trace it on `game`. All that it computes with counts towards its fingerprint."""
    code = user_code.load(reference, folder)
    policy = UserPolicy(code.fingerprint, code.function)
    obs, legal = np.zeros(len(game.obs_names), game.obs_dtype), np.ones(game.actions, bool)

    def trial(obs: Array, legal: Array) -> Array:
        given, memory = PolicyInput(obs, legal, jnp.int32(0)), policy.fresh_memory()
        # In a loop, which is what checks that the memory keeps its shape and type.
        return jax.lax.scan(lambda m, _: policy.act({}, m, given)[::-1], memory, length=1)[1]

    try:
        traced = jax.make_jaxpr(trial)(obs, legal)
    except Exception as error:
        raise InputError(
            f"{reference} cannot play {game.name}: {type(error).__name__}: "
            f"{str(error).partition(chr(10))[0]} It must be a JAX function of (obs, legal)."
        ) from error
    if (shape := traced.out_avals[0].shape[1:]) != (game.actions,):
        raise InputError(f"{reference} returns shape {shape}. Return a chance for each action.")
    answers = [_answers(jax.jit(trial), game)] if calls_back(traced) else []
    record = code_record(code.fingerprint, traced, *answers)
    earlier = hashlib.sha256(code.fingerprint.encode())
    for constant in traced.consts:
        if not jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
            earlier.update(np.asarray(constant).tobytes())
    fingerprint = hashlib.sha256(f"{record.source}{record.program}".encode()).hexdigest()
    return Inspected(UserPolicy(fingerprint, code.function), record, earlier.hexdigest())


def _answers(act: Callable[[Array, Array], Array], game: Game) -> np.ndarray:
    """A policy's answers at some starts, coarsely, as another processor can round otherwise."""
    keys = np.arange(2 * _PROBES, dtype=np.uint32).reshape(-1, 2)
    starts = jax.vmap(partial(draw_start, game))(keys).state
    seen = jax.vmap(lambda state: (observe(game, state, 0), game.legal(state, 0)))(starts)
    return np.array([act(*one) for one in zip(*seen, strict=True)], np.float16)


@cache
def recall(reference: str, folder: str, game: Game, fingerprint: str) -> UserPolicy:
    """The policy that the run began with, on any worker."""
    policy = inspect(reference, folder, game).policy
    if policy.fingerprint != fingerprint:
        raise InputError(
            f"{reference} in {folder} has other code or weights than this run began with."
        )
    return policy


def widened(dtype: DTypeLike) -> type:
    """What a user's function is given, so that its arithmetic cannot wrap round."""
    return np.float32 if np.issubdtype(dtype, np.floating) else np.int32
