"""A policy in one seat of many episodes, asked from Python, with its answers checked."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Num, UInt32

from bte.games.base import Game
from bte.games.tables import PlayError, Rows
from bte.policies.base import Architecture, Memory, Params, PolicyInput
from bte.seeding import random_bits
from bte.trees import select

NO_DISTRIBUTION = "gave action chances that are negative, NaN or all zero"

Answers = Float[np.ndarray, "rows actions"]
"""Each action's chance, or the numbers of a continuous action."""


class Asked(NamedTuple):
    rows: Rows
    """The tables at which it must answer."""
    obs: Num[np.ndarray, "tables obs"]
    legal: Bool[np.ndarray, "tables actions"]
    bits: UInt32[np.ndarray, "tables"]
    """This step's random draw."""
    binding: Bool[np.ndarray, "tables"]
    """Where the answer will be played, and so must be sound."""


class Player:
    """Its faults are `PlayError`s, whose episode is a table's number."""

    draws = 1

    def __init__(self, game: Game, seat: int) -> None:
        self.seat = game.seating[seat]

    def begin(self, rows: Rows, draws: np.ndarray) -> None:
        """Give these tables a fresh memory."""

    def unchecked(self, asked: Asked) -> Answers:
        raise NotImplementedError

    def answer(self, asked: Asked) -> Answers:
        answers, bounds = self.unchecked(asked), self.seat.action.bounds
        sound = np.isfinite(answers).all(1)
        if not bounds:
            sound &= (answers.min(1) >= 0) & (answers.max(1) > 0)
        for at in np.flatnonzero(~sound & asked.binding[asked.rows])[:1]:
            raise PlayError(self._fault(answers[at]), asked.rows[at])
        return answers.clip(*bounds) if bounds else answers

    def _fault(self, answer: np.ndarray) -> str:
        if self.seat.action.continuous:
            return "gave an action that holds NaN or infinity"
        if not answer.any():
            return "chose an illegal action, or gave no legal one a chance"
        return NO_DISTRIBUTION + ". If they are logits, take their softmax" * bool(answer.min() < 0)


class RandomPlayer(Player):
    """Uniform over the legal actions, or between the bounds: -1 and 1 where none is set."""

    def unchecked(self, asked: Asked) -> Answers:
        space = self.seat.action
        if not space.bounds:
            legal = asked.legal[asked.rows, : space.size].astype(np.float32)
            return np.asarray(legal / legal.sum(1, keepdims=True).clip(1))
        bits = asked.bits[asked.rows, None]
        places = np.broadcast_to(np.arange(space.size), (len(bits), space.size))
        shares = np.asarray(random_bits(np.stack([bits, bits]), places)) / 2**32
        low, high = map(np.array, space.bounds)
        low = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2)
        return np.asarray(low + shares * np.where(np.isfinite(high), high - low, 2))


class JaxPlayer(Player):
    def __init__(
        self, game: Game, seat: int, architecture: Architecture, params: Params, tables: int
    ) -> None:
        super().__init__(game, seat)
        self._act = partial(_act, architecture, jax.device_put(params))
        self._compact, self.draws = game.compact, architecture.draws
        self._memories = fresh_memories(architecture, tables)
        self._draws, self._fresh = np.zeros(tables, np.int32), np.zeros(tables, bool)

    def begin(self, rows: Rows, draws: np.ndarray) -> None:
        self._draws[rows], self._fresh[rows] = draws, True

    def unchecked(self, asked: Asked) -> Answers:
        compact = self._compact.narrow_rows(asked.obs)
        given = PolicyInput._make([asked.obs, asked.legal, self._draws, compact])
        moving = np.isin(np.arange(len(self._draws)), asked.rows)
        answers, self._memories = self._act(self._memories, given, self._fresh, moving)
        answers = np.asarray(answers)[asked.rows, : self.seat.action.size]
        self._fresh[:] = False
        return answers


@partial(jax.jit, static_argnums=(0, 1))
def fresh_memories(architecture: Architecture, count: int) -> Memory:
    return jax.vmap(architecture.fresh_memory, axis_size=count)()


@partial(jax.jit, static_argnums=0)
def _act(
    architecture: Architecture,
    params: Params,
    memories: Memory,
    given: PolicyInput,
    fresh: Bool[Array, "tables"],
    moving: Bool[Array, "tables"],
) -> tuple[Float[Array, "tables actions"], Memory]:
    def act(
        memory: Memory, given: PolicyInput, fresh: Array, moving: Array
    ) -> tuple[Array, Memory]:
        memory = select(fresh, architecture.fresh_memory(), memory)
        answer, following = architecture.act(params, memory, given)
        return jnp.asarray(answer), select(moving, following, memory)

    return jax.vmap(act)(memories, given, fresh, moving)
