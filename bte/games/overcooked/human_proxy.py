"""JaxAHT's behaviour-cloned Overcooked player: a greedy network on 96 designed features."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, Int

from bte.games.base import Scalar
from bte.games.overcooked.layout import FLOOR, POT, Layout
from bte.games.overcooked.rules import NOTHING, ONION, PLATE, SOUP, OvercookedRules
from bte.games.overcooked.view import KitchenView
from bte.policies.base import Params, PolicyInput
from bte.policies.mlp import forward, mask_logits

FEATURES = 96
_PATIENCE = 3
_UNREACHABLE = 1 << 20


class Recent(NamedTuple):
    poses: Int[Array, "3"]
    actions: Int[Array, "3"]


@cache
def _moves_to_face(layout: Layout) -> Int[np.ndarray, "poses cells"]:
    """For each pose, `4 * cell + facing`, the fewest moves and turns until it faces each cell."""
    grid, floor = layout.grid.ravel(), layout.cells(FLOOR)
    leads = np.zeros((4 * len(grid), 4 * len(grid)), bool)
    for cell, way in product(floor, range(4)):
        ahead = cell + layout.strides[way]
        leads[4 * cell : 4 * cell + 4, 4 * (ahead if grid[ahead] == FLOOR else cell) + way] = True
    between = np.minimum(
        scipy.sparse.csgraph.shortest_path(leads, unweighted=True), _UNREACHABLE
    ).astype(np.int32)
    moves = np.full((4 * len(grid), len(grid)), _UNREACHABLE, np.int32)
    for cell, way in product(floor, range(4)):
        if grid[ahead := cell + layout.strides[way]] != FLOOR:
            moves[:, ahead] = np.minimum(moves[:, ahead], between[:, 4 * cell + way])
    return moves


@dataclass(frozen=True)
class HumanProxy:
    game: OvercookedRules
    draws: int = 1

    def fresh_memory(self) -> Recent:
        return Recent(jnp.full(_PATIENCE, -1), jnp.full(_PATIENCE, -1))

    def act(
        self, params: Params, memory: Recent, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Recent]:
        view, actions = KitchenView(given.obs), self.game.actions
        # The network has a seventh output, which is no action.
        logits = forward(params, self.features(view), "relu")[:actions]
        pose = 4 * view.cell("self") + view.facing("self")
        tried = (memory.actions[:, None] == jnp.arange(actions)).any(0)
        action = mask_logits(logits, ~(tried & (memory.poses == pose).all())).argmax()
        recent = Recent(jnp.append(memory.poses[1:], pose), jnp.append(memory.actions[1:], action))
        return jax.nn.one_hot(action, actions), recent

    def features(self, view: KitchenView) -> Float[Array, "96"]:
        mine, theirs = self._xy(view.cell("self")), self._xy(view.cell("other"))
        parts = [*self._block(view, "self"), *self._block(view, "other"), theirs - mine, mine]
        return jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in parts])

    def _xy(self, cell: Scalar) -> Int[Array, "2"]:
        return jnp.stack(jnp.divmod(cell, self.game.layout.width)[::-1])

    def _block(self, view: KitchenView, who: str) -> list[Array]:
        layout, cell, facing, hand = (
            self.game.layout,
            view.cell(who),
            view.facing(who),
            view.hand(who),
        )
        moves = jnp.asarray(_moves_to_face(layout))[4 * cell + facing]

        def nearest(cells: Bool[Array, "cells"]) -> tuple[Scalar, Bool[Array, ""]]:
            costs = jnp.where(cells, moves, _UNREACHABLE)
            return costs.argmin(), costs.min() < _UNREACHABLE

        def offset(*channels: str, unless_holding: int = -1) -> Int[Array, "2"]:
            target, found = nearest(view.shows(*channels))
            return (self._xy(target) - self._xy(cell)) * (found & (hand != unless_holding))

        pots, about_pots = jnp.asarray(layout.grid.ravel() == POT), []
        for _ in range(2):
            pot, found = nearest(pots)
            pots = pots.at[pot].set(False)
            onions = (view.count("onions_in_pot") + view.count("onions_in_soup"))[pot]
            left, ready = view.count("cooking_time")[pot], view.shows("soup")[pot]
            state = jnp.array([1, onions == 0, onions == 3, left > 0, ready, onions, 0, left])
            about_pots.append(found * jnp.append(state, self._xy(pot) - self._xy(cell)))
        return [
            jax.nn.one_hot(facing, 4),
            hand == jnp.array([ONION, SOUP, PLATE, NOTHING]),
            offset("onion", "onion_pile", unless_holding=ONION),
            jnp.zeros(2),
            offset("plate", "plate_pile", unless_holding=PLATE),
            offset("soup", unless_holding=SOUP),
            jnp.array([3 * view.shows("soup").any(), 0]),
            offset("serving"),
            offset("empty_counter"),
            *about_pots,
            view.shows("empty_counter")[cell + layout.strides],
        ]
