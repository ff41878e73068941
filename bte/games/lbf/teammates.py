"""JaxAHT's scripted foragers, quirks included: none reads the action mask or avoids food."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bte.games.base import Scalar
from bte.games.lbf.rules import MOVES, Cell, ForagingRules, View, any_of, total
from bte.policies.base import Memory, Memoryless, Params, PolicyInput
from bte.policies.policy import Policy
from bte.trees import Tree, select

_FAR = 1 << 20


def path_length(start: Cell, goal: Cell, obstacle: Cell) -> Scalar:
    """The shortest path round one obstacle, which costs a detour only on a straight line."""
    straight = (start.row == goal.row) | (start.col == goal.col)
    direct = start.distance(goal)
    between = start.distance(obstacle) + obstacle.distance(goal) == direct
    length = jnp.where(start.equals(obstacle), _FAR, direct + 2 * (straight & between))
    return jnp.where(obstacle.equals(goal), direct, length)


def _approach(
    view: View, goal: Cell, size: int, *, load: Bool[Array, ""], wait: Bool[Array, ""] | bool
) -> Float[Array, "actions"]:
    """Wait if told to, else load if told to, else take any step that shortens the path."""
    here, obstacle = view.me.cell, view.other.cell
    remaining = path_length(here, goal, obstacle)
    walk = ~(load | wait)
    closer = [
        walk & cell.inside(size) & (path_length(cell, goal, obstacle) < remaining)
        for cell in (here.moved(move) for move in MOVES)
    ]
    active = [*closer, load & ~jnp.bool(wait)]
    weights = [flag.astype(jnp.float32) for flag in (~any_of(active), *active)]
    return jnp.stack(weights) / total(weights)


def _cheapest(options: Sequence[Tree], costs: Sequence[Scalar]) -> Tree:
    """The option of least cost; the earliest, among ties."""
    return reduce(
        lambda best, next_: select(next_[1] < best[1], next_, best),
        zip(options, costs, strict=True),
    )[0]


class Route(NamedTuple):
    stops: tuple[Cell, ...]
    place: Scalar
    """Which stop is the present goal; -1 before the first step."""


@dataclass(frozen=True)
class Sequential:
    """Fixes an order of the foods on its first step, and visits them in it."""

    game: ForagingRules
    draws: int = 1

    @staticmethod
    def ordered_by(*, row: int = 0, col: int = 0, distance: int = 0) -> Params:
        """Foods go in ascending order of this weighted sum."""
        return {"order": np.array([row, col, distance], np.int32)}

    def fresh_memory(self) -> Route:
        return Route((Cell(jnp.int32(0), jnp.int32(0)),) * self.game.foods, jnp.int32(-1))

    def act(
        self, params: Params, memory: Route, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Route]:
        view = View.of(given.obs)
        stops, place = select(memory.place < 0, self._plan(params, view), memory)

        def stop(place: Scalar) -> Cell:
            return _cheapest(stops, [abs(place - index) for index in range(len(stops))])

        gone = ~any_of(food.cell.equals(stop(place)) for food in view.foods)
        place = jnp.minimum(place + gone, len(stops) - 1)
        goal = stop(place)
        load = ~gone & (goal.distance(view.me.cell) == 1)
        return _approach(view, goal, self.game.size, load=load, wait=False), Route(stops, place)

    def _plan(self, params: Params, view: View) -> Route:
        by_row, by_col, by_distance = params["order"]
        cells = [food.cell for food in view.foods]
        costs = [
            (by_row * cell.row + by_col * cell.col + by_distance * cell.distance(view.me.cell))
            * len(cells)
            + index  # Ties go to the lower index.
            for index, cell in enumerate(cells)
        ]
        ranks = [total((other < cost).astype(jnp.int32) for other in costs) for cost in costs]
        stops = tuple(
            _cheapest(cells, [abs(rank - place) for rank in ranks]) for place in range(len(cells))
        )
        return Route(stops, jnp.int32(0))


@dataclass(frozen=True)
class Greedy(Memoryless):
    """Heads for whichever food looks best on this step."""

    game: ForagingRules
    draws: int = 1

    @staticmethod
    def preferring(*, near_self: int = 0, near_other: int = 0, low_level: int = 0) -> Params:
        """Distance is to the weighted mean of the agents' cells."""
        return {"preference": np.array([near_self, near_other, low_level], np.int32)}

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        view = View.of(given.obs)
        near_self, near_other, low_level = params["preference"]

        def offset(food: Scalar, mine: Scalar, theirs: Scalar) -> Scalar:
            return abs(near_self * (food - mine) + near_other * (food - theirs))

        costs = [
            total(map(offset, food.cell, view.me.cell, view.other.cell))
            + low_level * food.level
            + _FAR * ~food.present
            for food in view.foods
        ]
        food = _cheapest(view.foods, costs)
        load = food.beside(view.me.cell)
        return _approach(view, food.cell, self.game.size, load=load, wait=False), memory


@dataclass(frozen=True)
class Entitled(Memoryless):
    """Helps only once the other agent stands on a side of a food that it secretly favours.

    Bit i of its draw says whether it favours food i's north and south, or its west and east.
    """

    game: ForagingRules

    @property
    def draws(self) -> int:
        return 2**self.game.foods

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        view = View.of(given.obs)
        me, other = view.me.cell, view.other.cell
        active = [
            food.beside(other) & ((food.cell.col == other.col) == ((given.draw >> index) & 1))
            for index, food in enumerate(view.foods)
        ]
        costs = [
            food.cell.distance(me) + _FAR * ~wanted
            for food, wanted in zip(view.foods, active, strict=True)
        ]
        food = _cheapest(view.foods, costs)
        opposite = Cell(2 * food.cell.row - other.row, 2 * food.cell.col - other.col)
        load, wait = food.beside(me), ~any_of(active)
        return _approach(view, opposite, self.game.size, load=load, wait=wait), memory


_MAJOR = 100  # Above any board's size, so the other coordinate only breaks ties.
FORAGERS = {
    "seq_agent_lexi": Policy("lbf_sequential", Sequential.ordered_by(row=_MAJOR, col=1)),
    "seq_agent_rlexi": Policy("lbf_sequential", Sequential.ordered_by(row=-_MAJOR, col=-1)),
    "seq_agent_col": Policy("lbf_sequential", Sequential.ordered_by(row=1, col=_MAJOR)),
    "seq_agent_rcol": Policy("lbf_sequential", Sequential.ordered_by(row=-1, col=-_MAJOR)),
    "seq_agent_nearest": Policy("lbf_sequential", Sequential.ordered_by(distance=1)),
    "seq_agent_farthest": Policy("lbf_sequential", Sequential.ordered_by(distance=-1)),
    "entitled_agent": Policy("lbf_entitled", {}),
    "greedy_closest_teammate": Policy("lbf_greedy", Greedy.preferring(near_other=1)),
    "greedy_closest_self": Policy("lbf_greedy", Greedy.preferring(near_self=1)),
    "greedy_closest_avg": Policy("lbf_greedy", Greedy.preferring(near_self=1, near_other=1)),
    "greedy_lowest_level": Policy("lbf_greedy", Greedy.preferring(low_level=1)),
    "greedy_highest_level": Policy("lbf_greedy", Greedy.preferring(low_level=-1)),
}
