"""JaxAHT's scripted cooks, quirks included, since its published partners were trained with them.

Each of their coins is tossed afresh on every step, so all of them fold into one distribution.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bte.games.base import Scalar
from bte.games.overcooked.layout import ONIONS, PLATES
from bte.games.overcooked.rules import (
    DOWN,
    INTERACT,
    LEFT,
    NOTHING,
    ONION,
    PLATE,
    RIGHT,
    STAY,
    UP,
    OvercookedRules,
)
from bte.games.overcooked.view import KitchenView
from bte.policies.base import Memory, Memoryless, Params, PolicyInput
from bte.policies.policy import Policy
from bte.trees import select

_WAYS = np.array([[-1, 0], [1, 0], [0, 1], [0, -1]])
_NOWHERE = 1000
_UNSUITABLE = 10 * _NOWHERE
_OBSTACLES = (
    "other", "pot", "empty_counter", "onion_pile", "plate_pile", "serving", "plate", "onion",
)  # fmt: skip

Place = Int[Array, "2"]
Actions = Float[Array, "actions"]


class _Candidates(NamedTuple):
    listed: Bool[Array, "cells"]
    suitable: Bool[Array, "cells"]
    padding: Scalar
    """A cell that the list repeats at its end, or -1."""


@dataclass(frozen=True)
class ScriptedCook(Memoryless):
    game: OvercookedRules
    draws: int = 1

    @staticmethod
    def handling(
        *, onions: bool, plates: bool, p_onion_on_counter: float = 0, p_plate_on_counter: float = 0
    ) -> Params:
        return {
            "handles": np.array([onions, plates]),
            "on_counter": np.array([p_onion_on_counter, p_plate_on_counter], np.float32),
        }

    def act(self, params: Params, memory: Memory, given: PolicyInput) -> tuple[Actions, Memory]:
        view = KitchenView(given.obs)
        onions, plates = params["handles"]
        hand, soup_exists = view.hand("self"), view.shows("soup").any()
        pots = view.shows("pot")
        open_pots = pots & (view.count("onions_in_pot") < 3) & ~view.shows("cooking_time", "soup")

        def among(listed: Array, suitable: Array | None = None) -> _Candidates:
            return _Candidates(listed, listed if suitable is None else suitable, jnp.int32(-1))

        counters = among(view.shows("empty_counter"))
        wants_plate = plates & (soup_exists | ~onions)
        fetch = select(
            wants_plate, self._supply(view, "plate", PLATES), self._supply(view, "onion", ONIONS)
        )
        to_counter = plates & ~open_pots.any()
        goal, busy = among(view.shows("serving")), plates
        for held, its_goal, its_busy in (
            (NOTHING, fetch, wants_plate | ~plates | open_pots.any()),
            (ONION, select(to_counter, counters, among(pots, open_pots)), onions),
            (PLATE, among(pots, view.shows("soup")), plates & soup_exists),
        ):
            goal, busy = select(hand == held, (its_goal, its_busy), (goal, busy))
        usual = jnp.where(busy, self._pursue(view, goal), _only(STAY))
        carried = jnp.stack([hand == ONION, hand == PLATE]) & params["handles"]
        aside = (params["on_counter"] * carried).sum()
        return (1 - aside) * usual + aside * self._pursue(view, counters), memory

    def _supply(self, view: KitchenView, item: str, pile: int) -> _Candidates:
        """The first few cells that show the item or a pile of it, held items included."""
        piles, showing = self.game.layout.cells(pile), view.shows(item, f"{item}_pile")
        listed = showing & (jnp.cumsum(showing) <= len(piles) + 2)
        return _Candidates(listed, listed, jnp.where(showing.sum() < len(piles) + 2, piles[0], -1))

    def _place(self, cell: Array) -> Int[Array, "... 2"]:
        return jnp.stack(jnp.divmod(cell, self.game.layout.width), axis=-1)

    def _picks(self, here: Place, goal: _Candidates) -> list[Place]:
        """Two equally likely picks: the first two nearest, or the only nearest and the first."""
        cells = jnp.append(jnp.arange(len(goal.listed)), goal.padding)
        listed, suitable = (jnp.append(flags, goal.padding >= 0) for flags in goal[:2])
        # Only a counter can be at cell 0, and upstream takes that one for padding.
        places = jnp.where(cells[:, None] == 0, _NOWHERE, self._place(cells))
        distance = jnp.where(suitable, abs(places - here).sum(1), _UNSUITABLE)
        nearest = listed & (distance == jnp.where(listed, distance, _UNSUITABLE).min())
        first = nearest.argmax()
        others = nearest & (jnp.arange(len(cells)) > first)
        return [places[first], places[jnp.where(others.any(), others, listed).argmax()]]

    def _pursue(self, view: KitchenView, goal: _Candidates) -> Actions:
        here, facing = self._place(view.cell("self")), view.facing("self")
        picks = self._picks(here, goal)
        # A pick that is not adjacent is thrown away, and the walk picks again.
        walk = sum(self._walk(view, here, pick) for pick in picks) / 2
        chances = jnp.zeros(self.game.actions)
        for pick in picks:
            way = _towards(pick - here)
            reach = _only(jnp.where(way == facing, INTERACT, way))
            chances += jnp.where(abs(pick - here).sum() == 1, reach, walk) / 2
        return chances

    def _walk(self, view: KitchenView, here: Place, pick: Place) -> Actions:
        shape = np.array(self.game.layout.grid.shape)

        def free_around(place: Place) -> Bool[Array, "4"]:
            around = place + _WAYS
            inside = ((around >= 0) & (around < shape)).all(1)
            return inside & ~view.shows(*_OBSTACLES)[around[:, 0] * shape[1] + around[:, 1]]

        approaches = free_around(pick)
        aim = pick + jnp.asarray(_WAYS)[approaches.argmax()] * approaches.any()
        way = _towards(aim - here)
        possible = jnp.concatenate([free_around(here), jnp.array([True, False])])
        return jnp.where(possible[way], _only(way), possible / possible.sum())


def _only(action: Scalar | int) -> Actions:
    return jax.nn.one_hot(action, 6)


def _towards(gap: Place) -> Scalar:
    sideways = jnp.where(gap[1] > 0, RIGHT, jnp.where(gap[1] < 0, LEFT, STAY))
    return jnp.where(gap[0] > 0, DOWN, jnp.where(gap[0] < 0, UP, sideways))


COOKS = {
    "independent_agent_0": Policy("cook", ScriptedCook.handling(onions=True, plates=True)),
    "onion_agent_0": Policy("cook", ScriptedCook.handling(onions=True, plates=False)),
    "plate_agent_0": Policy("cook", ScriptedCook.handling(onions=False, plates=True)),
}
