"""Level-Based Foraging as JaxAHT sets it up: Jumanji's start states and Jumanji's rules.

The step is written here for speed and tested against Jumanji's. State is a tree of scalars,
so under `vmap` every operation runs along the batch axis, where it vectorises.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from bte.games.base import Game, Scalar
from bte.games.lbf.starts import draw_layout
from bte.trees import select

NOOP, UP, DOWN, LEFT, RIGHT, LOAD = range(6)
MOVES = (UP, DOWN, LEFT, RIGHT)

_BLOCK = 1024


class Cell(NamedTuple):
    row: Scalar
    col: Scalar

    def distance(self, other: "Cell") -> Scalar:
        return abs(self.row - other.row) + abs(self.col - other.col)

    def equals(self, other: "Cell") -> Bool[Array, ""]:
        return (self.row == other.row) & (self.col == other.col)

    def moved(self, action: Scalar | int) -> "Cell":
        return Cell(
            self.row + (action == DOWN) - (action == UP),
            self.col + (action == RIGHT) - (action == LEFT),
        )

    def inside(self, size: int) -> Bool[Array, ""]:
        return (self.row >= 0) & (self.row < size) & (self.col >= 0) & (self.col < size)


class Piece(NamedTuple):
    """An agent or a food. An eaten food is off the board: (-1, -1) at level 0."""

    cell: Cell
    level: Scalar

    @property
    def present(self) -> Bool[Array, ""]:
        return self.level > 0

    def beside(self, cell: Cell) -> Bool[Array, ""]:
        # No cell of the board is one step from (-1, -1), so this is false once eaten.
        return self.cell.distance(cell) == 1


class Board(NamedTuple):
    agents: tuple[Piece, ...]
    foods: tuple[Piece, ...]
    total_food_level: Scalar


class View(NamedTuple):
    """An observation, by name."""

    foods: tuple[Piece, ...]
    me: Piece
    other: Piece

    @classmethod
    def of(cls, obs: Int[Array, "obs"]) -> "View":
        obs = obs.astype(jnp.int32)
        *foods, me, other = (
            Piece(Cell(obs[at], obs[at + 1]), obs[at + 2]) for at in range(0, len(obs), 3)
        )
        return cls(tuple(foods), me, other)


def any_of(flags: Iterable[Bool[Array, ""]]) -> Bool[Array, ""]:
    return reduce(operator.or_, flags)


def total(terms: Iterable[Array]) -> Array:
    return reduce(operator.add, terms)


@dataclass(frozen=True)
class ForagingRules(Game):
    name: str
    size: int
    foods: int
    solo_foods: bool
    """Whether two foods take the level of one agent each, and so need no help."""

    time_limit = 100
    return_limits = (0.0, 0.5)
    slots = 192
    actions = 6
    obs_dtype = "int8"
    wait = NOOP

    @property
    def obs_names(self) -> tuple[str, ...]:
        pieces = [*(f"food{index}" for index in range(self.foods)), "self", "other"]
        return tuple(f"{piece}_{field}" for piece in pieces for field in ("row", "col", "level"))

    def reset(self, key: PRNGKeyArray) -> Board:
        return self.board(*draw_layout(key, self.size, self.foods, self.solo_foods))

    def board(
        self,
        agent_cells: Int[Array, "2 2"],
        agent_levels: Int[Array, "2"],
        food_cells: Int[Array, "foods 2"],
        food_levels: Int[Array, "foods"],
    ) -> Board:
        return Board(
            tuple(Piece(Cell(*agent_cells[seat]), agent_levels[seat]) for seat in range(2)),
            tuple(Piece(Cell(*food_cells[i]), food_levels[i]) for i in range(self.foods)),
            food_levels.sum(),
        )

    def step(
        self, state: Board, actions: tuple[Scalar, ...]
    ) -> tuple[Board, Float[Array, ""], Bool[Array, ""]]:
        agents = self._move(state, actions)
        foods, shares = [], []
        for food in state.foods:
            efforts = [
                agent.level * (food.beside(agent.cell) & (action == LOAD))
                for agent, action in zip(agents, actions, strict=True)
            ]
            eaten = total(efforts) >= food.level
            foods.append(
                select(eaten, Piece(Cell(jnp.int32(-1), jnp.int32(-1)), jnp.int32(0)), food)
            )
            whole = jnp.maximum(total(efforts), 1) * state.total_food_level
            shares += [effort * eaten * food.level / whole for effort in efforts]
        # Food by food, as Jumanji's compiled step and mean add them, so that the bits agree.
        reward = total(shares) / 2
        cleared = ~any_of(food.present for food in foods)
        return Board(agents, tuple(foods), state.total_food_level), reward, cleared

    def observe_compact(self, state: Board, seat: int) -> Int[Array, "obs"]:
        pieces = (state.foods, state.agents[seat], state.agents[1 - seat])
        return jnp.stack(jax.tree.leaves(pieces))

    def legal(self, state: Board, seat: int) -> Bool[Array, "actions"]:
        here = state.agents[seat].cell
        moves = [self._free(state, seat, here.moved(move)) for move in MOVES]
        load = any_of(food.beside(here) for food in state.foods)
        return jnp.stack([jnp.bool(True), *moves, load])

    def legal_in_view(self, obs: Num[Array, "steps obs"]) -> Bool[Array, "actions steps"]:
        def legal(row: Array) -> Array:
            view = View.of(row)
            return self.legal(Board((view.me, view.other), view.foods, jnp.int32(1)), 0)

        return jax.vmap(legal, out_axes=1)(obs)

    def no_effect(self, obs: Num[Array, "steps obs"]) -> Bool[Array, "2 actions steps"]:
        """A step into the edge or a piece, and a load that could not decide whether food goes."""
        view = View.of(obs.T)
        board, flags = Board((view.me, view.other), view.foods, jnp.int32(1)), []
        for seat in range(2):
            me, other = board.agents[seat], board.agents[1 - seat]
            blocked = [~self._free(board, seat, me.cell.moved(move)) for move in MOVES]
            decides = any_of(
                food.beside(me.cell) & (effort < food.level) & (food.level <= effort + me.level)
                for food in view.foods
                for effort in (0, other.level * food.beside(other.cell))
            )
            flags.append(jnp.stack([jnp.zeros_like(decides), *blocked, ~decides]))
        return jnp.stack(flags)

    def following(
        self, obs: Int[np.ndarray, "n obs"], actions: Int[np.ndarray, "n 2"]
    ) -> Int[np.ndarray, "n obs"]:
        """The observation is the whole board, so it and the actions give the next one."""
        rows = np.resize(np.arange(len(obs)), (-(-len(obs) // _BLOCK), _BLOCK))
        blocks = [_following(self, obs[block], actions[block]) for block in rows]
        return np.concatenate(blocks, dtype=obs.dtype, casting="same_kind")[: len(obs)]

    def _free(self, state: Board, seat: int, cell: Cell) -> Bool[Array, ""]:
        others = (state.agents[1 - seat], *state.foods)
        return cell.inside(self.size) & ~any_of(cell.equals(piece.cell) for piece in others)

    def _move(self, state: Board, actions: tuple[Scalar, ...]) -> tuple[Piece, ...]:
        wanted = []
        for seat, agent in enumerate(state.agents):
            cell = agent.cell.moved(actions[seat])
            wanted.append(select(self._free(state, seat, cell), cell, agent.cell))
        collide = wanted[0].equals(wanted[1])
        return tuple(
            Piece(select(collide, agent.cell, cell), agent.level)
            for agent, cell in zip(state.agents, wanted, strict=True)
        )


@partial(jax.jit, static_argnums=0)
def _following(game: ForagingRules, obs: Int[Array, "n obs"], actions: Int[Array, "n 2"]) -> Array:
    def one(seen: Array, both: Array) -> Array:
        view = View.of(seen)
        board = Board((view.me, view.other), view.foods, jnp.int32(1))
        return game.observe_compact(game.step(board, tuple(both))[0], 0)

    return jax.vmap(one)(obs, actions.astype(jnp.int32))
