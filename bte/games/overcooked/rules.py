"""Overcooked-v1 as JaxAHT sets it up: JaxMARL's rules, with JaxAHT's starts and shaping.

The step is written here for speed and tested against JaxMARL's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from bte.games.base import Game, Scalar
from bte.games.compact import Compact
from bte.games.overcooked.layout import CHANNELS, FLOOR, ONIONS, PLATES, POT, SERVING, Layout

UP, DOWN, RIGHT, LEFT, STAY, INTERACT = range(6)
NOTHING, ONION, PLATE, SOUP = range(4)

# A pot's status falls by one with each onion, and then by one each step.
POT_EMPTY, POT_FULL, POT_READY = 23, 20, 0

_DELIVERY = 20.0
URGENT_STEPS = 40


class Cook(NamedTuple):
    cell: Scalar
    facing: Scalar
    hand: Scalar


class Kitchen(NamedTuple):
    cooks: tuple[Cook, ...]
    pots: Int[Array, "pots"]
    counters: Int[Array, "counters"]
    t: Scalar


@dataclass(frozen=True)
class OvercookedRules(Game):
    name: str
    layout: Layout
    shaped: bool = True

    time_limit = 400
    has_goal = False
    return_limits = (0.0, np.inf)
    slots = 72
    actions = 6
    obs_dtype = "uint8"
    wait = STAY

    @cached_property
    def obs_names(self) -> tuple[str, ...]:
        cells = np.ndindex(self.layout.grid.shape)
        return tuple(f"{channel}_{row}_{col}" for row, col in cells for channel in CHANNELS)

    @property
    def compact(self) -> Compact:
        return self.layout.compact

    def reset(self, key: PRNGKeyArray) -> Kitchen:
        """Keys are split as JaxMARL splits them, so one gives the same start in a single room."""
        keys = []
        for _ in range(4):
            key, part = jax.random.split(key)
            keys.append(part)
        return self.kitchen(
            self._start_cells(keys[0]),
            jax.random.randint(keys[1], (2,), 0, 4),
            jax.random.randint(keys[3], (2,), 0, 4),
            jax.random.randint(keys[2], self.layout.cells(POT).shape, 0, POT_EMPTY + 1),
        )

    def kitchen(
        self,
        cells: Int[Array, "2"],
        facings: Int[Array, "2"],
        hands: Int[Array, "2"],
        pots: Int[Array, "pots"],
    ) -> Kitchen:
        cooks = tuple(Cook(cells[seat], facings[seat], hands[seat]) for seat in range(2))
        return Kitchen(cooks, pots, jnp.zeros(len(self.layout.counters), jnp.int32), jnp.int32(0))

    def step(
        self, state: Kitchen, actions: tuple[Scalar, ...]
    ) -> tuple[Kitchen, Float[Array, ""], Bool[Array, ""]]:
        pots, counters, hands, reward = state.pots, state.counters, [], jnp.float32(0)
        # In seat order: the teammate gets an item that both reach for.
        for cook, action in zip(state.cooks, actions, strict=True):
            target = jnp.where(action == INTERACT, self._faced(cook), cook.cell)
            hand, pots, counters, served = self._interact(target, cook.hand, pots, counters)
            hands.append(hand)
            reward += _DELIVERY * served
        cooks = tuple(
            Cook(cell, jnp.where(action < STAY, action, cook.facing), hand)
            for cook, action, cell, hand in zip(
                state.cooks, actions, self._move(state.cooks, actions), hands, strict=True
            )
        )
        pots -= (pots <= POT_FULL) & (pots > POT_READY)
        return Kitchen(cooks, pots, counters, state.t + 1), reward, jnp.bool(False)

    def shaping(self, before: Kitchen, after: Kitchen, seat: int) -> Float[Array, ""]:
        held, holds = before.cooks[seat].hand, after.cooks[seat].hand
        faced = self._kind(self._faced(before.cooks[seat]))
        at_pot = jnp.where(held == ONION, 0.5, 1.0) * (faced == POT)
        at_pile = 0.1 * ((faced == ONIONS) | (faced == PLATES))
        return (at_pot + at_pile) * (held != holds) * self.shaped

    def observe_compact(self, state: Kitchen, seat: int) -> Num[Array, "compact"]:
        floor, items = self.layout.cells(FLOOR), np.array([[ONION], [PLATE], [SOUP]])
        me, other = state.cooks[seat], state.cooks[1 - seat]
        mine, theirs = me.cell == floor, other.cell == floor
        ways, pots = np.arange(4)[:, None], state.pots
        groups = [
            mine,
            theirs,
            mine & (me.facing == ways),
            theirs & (other.facing == ways),
            mine & (me.hand == items) | theirs & (other.hand == items),
            state.counters == np.array([[NOTHING], *items]),
            (POT_EMPTY - pots) * (pots >= POT_FULL),
            3 * (pots < POT_FULL),
            pots * (pots < POT_FULL),
            pots == POT_READY,
            self.time_limit - state.t < URGENT_STEPS,
        ]
        return jnp.concatenate([jnp.ravel(group).astype(jnp.uint8) for group in groups])

    def legal(self, state: Kitchen, seat: int) -> Bool[Array, "actions"]:
        return jnp.ones(self.actions, bool)

    def describe(
        self, obs: Num[Array, "steps compact"], first: Array
    ) -> Float[Array, "steps compact"]:
        channels = [CHANNELS[place % len(CHANNELS)] for place in self.compact.places]
        most = {"cooking_time": POT_FULL, "onions_in_pot": 3, "onions_in_soup": 3}
        scale = np.array([1 / most.get(channel, 1) for channel in channels], np.float32)
        return obs * scale

    def no_effect(self, obs: Num[Array, "steps compact"]) -> Bool[Array, "2 actions steps"]:
        """A step into the fixture that a cook already faces, and a reach that moves nothing."""
        layout, planes = self.layout, obs.T.astype(jnp.float32)
        floor, counters, pots = layout.cells(FLOOR), layout.counters, layout.cells(POT)
        sizes = np.cumsum([2 * len(floor), 8 * len(floor), 3 * len(floor), 4 * len(counters)])
        here, stances, held, on_counters, in_pots = jnp.split(planes[:-1], sizes)
        here, stances = here.reshape(2, len(floor), -1), stances.reshape(2, 4, len(floor), -1)
        onion, plate, soup = (held.reshape(3, 1, len(floor), -1) * here).sum(2) > 0
        empty = ~(onion | plate | soup)
        raw, cooked, _, ready = in_pots.reshape(4, len(pots), -1)
        ahead = layout.strides[:, None] + floor

        def faces(cells: np.ndarray) -> Bool[Array, "2 cells steps"]:
            toward = (cells[:, None, None] == ahead).astype(np.float32)
            return jnp.einsum("cwf,swft->sct", toward, stances) > 0

        def faces_any(*kinds: int) -> Bool[Array, "2 steps"]:
            return faces(np.concatenate([layout.cells(kind) for kind in kinds])).any(1)

        at_pot, at_counter = faces(pots), faces(counters)
        fills = at_pot & onion[:, None] & (raw < 3) & (cooked == 0)
        empties = at_pot & plate[:, None] & (ready > 0)
        trades = at_counter & ((on_counters[: len(counters)] > 0) != empty[:, None])
        works = (fills | empties).any(1) | trades.any(1)
        works |= empty & faces_any(ONIONS, PLATES) | soup & faces_any(SERVING)
        # The teammate reaches first, so the partner may find what it has just left.
        follows = (empties[0] & at_pot[1]).any(0) & onion[1]
        follows |= (trades[0] & at_counter[1]).any(0)
        works = works.at[1].set(works[1] | follows)
        bumps = (stances * (layout.grid.ravel()[ahead] != FLOOR)[..., None]).sum(2) > 0
        return jnp.concatenate([bumps, jnp.zeros_like(works)[:, None], ~works[:, None]], axis=1)

    def _start_cells(self, key: PRNGKeyArray) -> Int[Array, "2"]:
        rooms = self.layout.rooms
        if rooms.max() == 1:
            return jax.random.choice(key, len(rooms), (2,), replace=False, p=rooms.astype(float))
        order, *keys = jax.random.split(key, 3)
        cells = [
            jax.random.choice(key, np.flatnonzero(rooms == room))
            for room, key in enumerate(keys, 1)
        ]
        return jax.random.permutation(order, jnp.stack(cells))

    def _kind(self, cell: Scalar) -> Scalar:
        return jnp.asarray(self.layout.grid.ravel())[cell]

    def _faced(self, cook: Cook) -> Scalar:
        return cook.cell + jnp.asarray(self.layout.strides)[cook.facing]

    def _move(self, cooks: tuple[Cook, ...], actions: tuple[Scalar, ...]) -> list[Scalar]:
        wanted = []
        for cook, action in zip(cooks, actions, strict=True):
            cell = cook.cell + jnp.asarray([*self.layout.strides, 0, 0])[action]
            wanted.append(jnp.where(self._kind(cell) == FLOOR, cell, cook.cell))
        swap = (wanted[0] == cooks[1].cell) & (wanted[1] == cooks[0].cell)
        stuck = swap | (wanted[0] == wanted[1])
        return [jnp.where(stuck, cook.cell, cell) for cook, cell in zip(cooks, wanted, strict=True)]

    def _interact(
        self, target: Scalar, hand: Scalar, pots: Array, counters: Array
    ) -> tuple[Scalar, Int[Array, "pots"], Int[Array, "counters"], Bool[Array, ""]]:
        kind, empty = self._kind(target), hand == NOTHING
        at_pot = target == self.layout.cells(POT)
        filled = at_pot & (pots > POT_FULL) & (hand == ONION)
        emptied = at_pot & (pots == POT_READY) & (hand == PLATE)
        # A counter and a hand trade contents when exactly one of them is empty.
        traded = (target == self.layout.counters) & ((counters == NOTHING) != empty)
        served = (kind == SERVING) & (hand == SOUP)
        after = jnp.where(traded.any(), (counters * traded).sum(), hand)
        after = jnp.where(served | filled.any(), NOTHING, jnp.where(emptied.any(), SOUP, after))
        after += empty * (ONION * (kind == ONIONS) + PLATE * (kind == PLATES))
        pots = jnp.where(emptied, POT_EMPTY, pots - filled)
        return after, pots, jnp.where(traded, hand, counters), served
