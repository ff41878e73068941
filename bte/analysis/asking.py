"""Asking policies what they would have done in the states of logged episodes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jaxtyping import Array, Bool, Float, Int, Num

from bte.games.base import IDLE, TEAMMATE, Game
from bte.games.tables import PlayError
from bte.generators import until_settled
from bte.policies.base import Architecture, Memory, Params, PolicyInput
from bte.policies.players import Asked, fresh_memories
from bte.policies.policy import Policy
from bte.rollout.loop import padded
from bte.rollout.replay import Logged, Seen, replay

_CHUNK = 16
_STATES_A_CALL, _STATES_ON_AN_ACCELERATOR = {"cpu": 512}, 16_384


def teammate_chances(
    game: Game, teammates: Sequence[Policy], logged: Logged
) -> tuple[Float[np.ndarray, "policies steps actions"], Int[np.ndarray, "steps"]]:
    """What each would have done at each step, and what was done, with episodes laid end to end."""
    starts, steps = np.cumsum(logged.lengths) - logged.lengths, logged.lengths.sum()
    found, done = np.zeros((len(teammates), steps, game.actions), np.float32), np.full(steps, IDLE)
    for merged in blocks_of(game, logged):
        # A reader who sees it load in vain should not be told that it waits.
        block = replace(
            merged, seen=merged.seen._replace(no_effect=np.zeros_like(merged.seen.legal))
        )
        taken, turns = block.actions(TEAMMATE)
        places = (starts[block.rows] + np.arange(len(turns))[:, None])[turns]
        done[places] = taken[turns]
        for index, chances in enumerate(block.chances(teammates, TEAMMATE)):
            found[index, places] = chances.mean(0)[turns]
    return found, done


@dataclass(frozen=True)
class Block:
    game: Game
    rows: Int[np.ndarray, "episodes"]
    logged: Logged
    seen: Seen
    seated: Callable[[Policy, int], tuple[Architecture, Params]]

    @property
    def _real(self) -> Bool[np.ndarray, "time episodes"]:
        return np.arange(self.logged.lengths.max())[:, None] < self.logged.lengths

    def actions(
        self, seat: int
    ) -> tuple[Int[np.ndarray, "time episodes"], Bool[np.ndarray, "time episodes"]]:
        """With whether it was the seat's turn, as another's is no evidence about it."""
        taken = self.logged.actions[:, : len(self._real), seat].T
        flags = self.seen.no_effect[seat, : len(taken), : len(self.rows)]
        futile = np.take_along_axis(flags, taken[..., None], axis=-1)[..., 0]
        return np.where(futile, self.game.wait, taken), self._real & (taken != IDLE)

    def chances(
        self, policies: Sequence[Policy], seat: int
    ) -> Iterator[Float[np.ndarray, "draws time episodes actions"]]:
        game, steps = self.game, len(self._real)
        views = Seen(*(part[seat] for part in self.seen))
        in_order, distinct = cache(partial(_chunks, views, steps)), cache(self._distinct)
        for index, policy in enumerate(policies):
            if policy.compiles and not game.in_python:
                architecture, params = self.seated(policy, seat)
                if jax.tree.leaves(architecture.fresh_memory()):
                    found = _chances(game, architecture, params, in_order())
                    yield found[:, :steps, : len(self.rows)]
                else:
                    chunks, places = distinct(seat)
                    found = _chances(game, architecture, params, chunks)
                    yield np.take(found.reshape(len(found), -1, game.actions), places, axis=1)
                continue
            try:
                asked = self.actions(seat)[1] if game.in_python else self._real
                yield until_settled(partial(_asked, game, policy, seat, views, asked))
            except PlayError as error:
                fault = PlayError(error.fault, self.rows[error.episode], seat)
                fault.candidate = index
                raise fault from error.__cause__

    def _distinct(self, seat: int) -> tuple[list[Sequence[Array]], Int[np.ndarray, "time rows"]]:
        """Each state once, for a policy without memory, and every step's place among them."""
        real = self._real
        parts = [part[seat, : len(real), : len(self.rows)][real] for part in self.seen]
        data = np.hstack([part.view(np.uint8) for part in parts])
        kind = pa.binary(data.shape[1])
        keys = pa.Array.from_buffers(kind, len(data), [None, pa.py_buffer(data)])
        numbers = np.frombuffer(keys.dictionary_encode().indices.buffers()[1], np.int32, len(data))
        places, one_of_each = np.zeros(real.shape, np.int32), np.empty(numbers.max() + 1, int)
        places[real], one_of_each[numbers] = numbers, np.arange(len(data))
        width = _STATES_A_CALL.get(jax.default_backend(), _STATES_ON_AN_ACCELERATOR)
        calls = np.resize(one_of_each, (-(-len(one_of_each) // width), 1, width))
        return [jax.device_put([part[rows] for part in parts]) for rows in calls], places


def blocks_of(game: Game, logged: Logged) -> Iterator[Block]:
    """Episodes of like length share a block, which then stops at its longest."""
    seated = cache(lambda policy, seat: policy.for_seat(seat).seated(game, seat))
    order = np.argsort(logged.lengths, kind="stable")
    for first in range(0, len(order), game.slots):
        block = logged.take(rows := order[first : first + game.slots])
        yield Block(game, rows, block, replay(game, block), seated)


def _chances(
    game: Game, architecture: Architecture, params: Params, chunks: Sequence[Sequence[Array]]
) -> Float[np.ndarray, "draws time slots actions"]:
    params, pieces, width = jax.device_put(params), [], chunks[0][0].shape[1]
    for draw in range(architecture.draws):
        memories = fresh_memories(architecture, width)
        for chunk in chunks:
            memories, chances = _act(game, architecture, params, memories, draw, *chunk)
            pieces.append(chances)
    return np.concatenate(pieces).reshape(architecture.draws, -1, width, game.actions)


def _asked(
    game: Game, policy: Policy, seat: int, views: Seen, asked: Bool[np.ndarray, "time episodes"]
) -> Float[np.ndarray, "1 time episodes actions"]:
    """What `_chances` gives, by asking from Python at each step."""
    player = policy.for_seat(seat).player(game, seat, game.slots)
    chances = np.zeros((*asked.shape, game.actions), np.float32)
    nothing = np.zeros(game.slots, np.uint32), np.zeros(game.slots, bool)
    player.begin(np.arange(game.slots), nothing[0])
    for t in np.flatnonzero(asked.any(1)):
        rows, obs = np.flatnonzero(asked[t]), game.compact.expand_rows(views.compact[t])
        answers = player.answer(Asked(rows, obs, views.legal[t], *nothing))
        chances[t, rows, : answers.shape[1]] = answers
    with np.errstate(all="ignore"):
        chances = np.nan_to_num(
            chances.clip(0) / chances.sum(-1, keepdims=True), posinf=0, neginf=0
        )
    futile = views.no_effect[: len(asked), : asked.shape[1]]
    chances[..., game.wait] += (chances * futile).sum(-1)
    return np.where(futile, 0, chances)[None]


def _chunks(views: Seen, steps: int) -> list[Sequence[Array]]:
    return [
        jax.device_put([padded(part[at : at + _CHUNK], _CHUNK) for part in views])
        for at in range(0, steps, _CHUNK)
    ]


@partial(jax.jit, static_argnums=(0, 1))
def _act(
    game: Game,
    architecture: Architecture,
    params: Params,
    memories: Memory,
    draw: Int[Array, ""],
    compact: Num[Array, "time slots compact"],
    legal: Bool[Array, "time slots actions"],
    no_effect: Bool[Array, "time slots actions"],
) -> tuple[Memory, Float[Array, "time slots actions"]]:
    def step(memory: Memory, seen: tuple[Array, Array, Array]) -> tuple[Memory, Array]:
        view, allowed, futile = seen
        given = PolicyInput(game.compact.expand(view), allowed, jnp.int32(draw), view)
        chances, memory = architecture.act(params, memory, given)
        # As the rollout samples them. A policy may fail in a state that it never reaches itself.
        chances = jnp.nan_to_num(jnp.maximum(chances, 0) / chances.sum(), posinf=0, neginf=0)
        waits = jnp.arange(game.actions) == game.wait
        return memory, jnp.where(futile, 0, chances) + waits * (chances * futile).sum()

    return jax.lax.scan(jax.vmap(step), memories, (compact, legal, no_effect))
