"""The BoxNet grid. Nothing depends on the order of a cell's items, so a board only counts them."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

VERSION = 1
"""Raised whenever the same seed and replies would give another trial."""

COLOURS = ("blue", "red", "green", "purple", "orange")
ITEMS = tuple(f"{kind}_{colour}" for kind in ("box", "target") for colour in COLOURS)
STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))
DELIVER = len(STEPS)
IDLE = 0

Board = Int[np.ndarray, "rows cols items"]
Cell = tuple[int, int]
Plan = Mapping[str, str]
"""An action for each agent that acts, both in RPLH's spelling."""

_NUMBERS = r"\[\s*(-?\d{1,3})\.5\s*,\s*(-?\d{1,3})\.5\s*\]"
_AGENT = re.compile(rf"\s*Agent{_NUMBERS}\s*")
_ACTION = re.compile(rf"\s*move\(\s*(\w+)\s*,\s*(?:square{_NUMBERS}|(target_\w+))\s*\)\s*")


class Move(NamedTuple):
    item: int
    way: int
    """A place in `STEPS`, or `DELIVER`."""

    @property
    def code(self) -> int:
        return 1 + self.item * (DELIVER + 1) + self.way

    @classmethod
    def of(cls, code: int) -> "Move":
        return cls(*divmod(int(code) - 1, DELIVER + 1))

    def reached(self, cell: Cell) -> Cell:
        return cell[0] + STEPS[self.way][0], cell[1] + STEPS[self.way][1]

    def text(self, cell: Cell) -> str:
        if self.way == DELIVER:
            return f"move({ITEMS[self.item]}, {ITEMS[self.item + len(COLOURS)]})"
        return f"move({ITEMS[self.item]}, square{_centre(self.reached(cell))})"


def generate(seed: int, most_boxes: int, shape: Cell = (3, 3)) -> Board:
    """RPLH's start state for a trial number."""
    rng, cells = random.Random(seed), shape[0] * shape[1]
    board = np.zeros((cells, len(ITEMS)), np.int8)
    for colour in range(len(COLOURS)):
        for _ in range(rng.randint(1, most_boxes)):
            for item in (colour, colour + len(COLOURS)):
                board[rng.randint(0, cells - 1), item] += 1
    return board.reshape(*shape, -1)


def cells(board: Board) -> list[Cell]:
    return [(row, col) for row in range(board.shape[0]) for col in range(board.shape[1])]


def agent_name(cell: Cell) -> str:
    return f"Agent{_centre(cell)}"


def agent_cell(name: str) -> Cell | None:
    match = _AGENT.fullmatch(name)
    return (int(match[1]), int(match[2])) if match and "-" not in name else None


def contents(board: Board, cell: Cell) -> list[str]:
    return [item for item, count in zip(ITEMS, board[cell], strict=True) for _ in range(count)]


def legal_moves(board: Board, cell: Cell) -> Iterator[Move]:
    for box in np.flatnonzero(board[cell][: len(COLOURS)]).tolist():
        if board[cell][box + len(COLOURS)]:
            yield Move(box, DELIVER)
        for way in range(DELIVER):
            if Move(box, way).reached(cell) in cells(board):
                yield Move(box, way)


def legal_actions(board: Board) -> dict[str, list[str]]:
    """The legal actions of each agent that can act."""
    actions = {c: [move.text(c) for move in legal_moves(board, c)] for c in cells(board)}
    return {agent_name(cell): texts for cell, texts in actions.items() if texts}


def executed(board: Board, plan: Plan) -> Int[np.ndarray, "agents"]:
    """Each agent's action code, as RPLH would run the plan.

    It skips an illegal action, lets a target be moved like a box, and drops a whole plan that
    steps off the far edge. Our own protocol lets none of these through, but its logs have them.
    """
    codes = np.full(board.shape[:2], IDLE, np.int8)
    for agent, text in plan.items():
        cell, match = agent_cell(agent), _ACTION.fullmatch(text)
        if cell is None or cell not in cells(board) or not match or match[1] not in ITEMS:
            continue
        if not board[cell][item := ITEMS.index(match[1])]:
            continue
        if match[4]:
            if match[4] == match[1].replace("box_", "target_") != match[1]:
                codes[cell] = Move(item, DELIVER).code * (board[cell][item + len(COLOURS)] > 0)
        elif (
            "-" not in text
            and (step := (int(match[2]) - cell[0], int(match[3]) - cell[1])) in STEPS
        ):
            move = Move(item, STEPS.index(step))
            if move.reached(cell) not in cells(board):
                return np.zeros(codes.size, np.int8)
            codes[cell] = move.code
    return codes.ravel()


def apply(board: Board, codes: Sequence[int] | Int[np.ndarray, "agents"]) -> Board:
    after = board.copy()
    for cell, code in zip(cells(board), codes, strict=True):
        if code != IDLE:
            move = Move.of(code)
            after[cell][move.item] -= 1
            if move.way == DELIVER:
                after[cell][move.item + len(COLOURS)] -= 1
            else:
                after[move.reached(cell)][move.item] += 1
    return after


def tally(codes: Int[np.ndarray, "..."]) -> tuple[int, int]:
    """How many boxes were delivered, and how many were moved to another cell."""
    moves = [Move.of(code) for code in codes.ravel() if code != IDLE]
    delivered = sum(move.way == DELIVER for move in moves)
    return delivered, sum(move.item < len(COLOURS) for move in moves) - delivered


def _centre(cell: Cell) -> str:
    return f"[{cell[0] + 0.5}, {cell[1] + 0.5}]"
