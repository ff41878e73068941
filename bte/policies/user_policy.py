"""A policy that a user wrote as a JAX function."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bte.fingerprints import calls_back, code_record
from bte.games.base import Game, observe
from bte.games.spaces import Seat
from bte.policies.base import Memory, Params, PolicyInput
from bte.policies.python_policy import size_problem
from bte.rollout.turn import draw_start
from bte.user_code import UserCode
from bte_schemas.record import CodeRecord

_PROBES = 16


@dataclass(frozen=True)
class UserPolicy:
    """`function(obs, legal)` gives the chance of each action, or the action.

    With an attribute `fresh_memory`, it is `function(obs, legal, memory)` and gives the next
    memory too.
    """

    fingerprint: str
    function: Callable[..., Any] = field(compare=False)
    seat: Seat
    masks: bool = False
    draws: int = 1

    def fresh_memory(self) -> Memory:
        start = getattr(self.function, "fresh_memory", ())
        return jax.tree.map(jnp.asarray, start() if callable(start) else start)

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        space, (answer, memory) = self.seat.action, self.output(memory, given)
        if answer.size != space.size:
            choice = answer[0] - space.first
            if answer.size > 1:
                choice = jnp.ravel_multi_index(tuple(answer.astype(int)), space.factors, "clip")
            answer = choice == jnp.arange(space.size)
        answer = jnp.pad(answer.astype(jnp.float32), (0, len(given.legal) - space.size))
        return jnp.where(given.legal | (answer < 0), answer, 0) if self.masks else answer, memory

    def output(self, memory: Memory, given: PolicyInput) -> tuple[Array, Memory]:
        seen = self.seat.obs.restore(given.obs), given.legal[: self.seat.action.size]
        if hasattr(self.function, "fresh_memory"):
            answer, memory = self.function(*seen, memory)
        else:
            answer = self.function(*seen)
        return jnp.ravel(jnp.asarray(answer)), memory


class Traced(NamedTuple):
    fingerprint: str
    code: CodeRecord
    format_2_fingerprint: str
    """It missed numbers in nested calls and scalars, but is all that such a study stores."""
    sizes: dict[Seat, int]
    """How many numbers it returns, in each kind of seat in which it can be traced."""


def trace(code: UserCode, game: Game) -> Traced:
    """All that it computes with counts towards its fingerprint."""
    programs, answers, sizes = [], [], {}
    for seat in dict.fromkeys(game.seating):
        trial = partial(_first_output, UserPolicy("", code.made, seat))
        try:
            traced = jax.make_jaxpr(trial)(
                np.zeros(len(game.obs_names), game.obs_dtype), np.ones(game.actions, bool)
            )
        except Exception:
            continue
        sizes[seat] = traced.out_avals[0].size
        if not size_problem(sizes[seat], seat.action):
            programs.append(traced)
            if calls_back(traced) and not game.in_python:
                answers.append(_answers(jax.jit(trial), game, game.seating.index(seat)))
    record = code_record(code.fingerprint, programs, *answers)
    fingerprint = hashlib.sha256(f"{record.source}{record.program}".encode()).hexdigest()
    return Traced(fingerprint, record, _as_in_format_2(code, programs), sizes)


def _first_output(policy: UserPolicy, obs: Array, legal: Array) -> Array:
    given, memory = PolicyInput(obs, legal, jnp.int32(0)), policy.fresh_memory()
    # In a loop, which is what checks that the memory keeps its shape and type.
    return jax.lax.scan(lambda m, _: policy.output(m, given)[::-1], memory, length=1)[1]


def _as_in_format_2(code: UserCode, programs: Sequence[Any]) -> str:
    digest = hashlib.sha256(code.fingerprint.encode())
    for constant in (constant for traced in programs for constant in traced.consts):
        if not jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
            digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()


def _answers(act: Callable[[Array, Array], Array], game: Game, seat: int) -> np.ndarray:
    """A policy's answers at some starts, coarsely, as another processor can round otherwise."""
    keys = np.arange(2 * _PROBES, dtype=np.uint32).reshape(-1, 2)
    starts = jax.vmap(partial(draw_start, game))(keys).state
    seen = jax.vmap(lambda state: (observe(game, state, seat), game.legal(state, seat)))(starts)
    return np.array([act(*one) for one in zip(*seen, strict=True)], np.float16)
