"""A board's distance from being empty."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Int

from bte.boxnet.world import COLOURS, Board


class Energy(NamedTuple):
    norm1: float
    """RPLH's: for each colour, 1 + the least Manhattan distance from a box to a target."""
    norm2: float
    """RPLH's: for each colour, the mean Euclidean distance over all boxes and targets."""
    remaining_moves: float
    """The fewest actions that clear the board."""


def energy(board: Board) -> Energy:
    norm1 = norm2 = moves = 0.0
    for colour in range(len(COLOURS)):
        boxes, targets = (_places(board, item) for item in (colour, colour + len(COLOURS)))
        if len(boxes) and len(targets):
            offsets = boxes[:, None] - targets
            manhattan = abs(offsets).sum(-1)
            norm1 += 1 + manhattan.min()
            norm2 += np.linalg.norm(offsets, axis=-1).mean()
            moves += manhattan[scipy.optimize.linear_sum_assignment(manhattan)].sum() + len(boxes)
    return Energy(float(norm1), float(norm2), float(moves))


def _places(board: Board, item: int) -> Int[np.ndarray, "n 2"]:
    counts = board[..., item]
    return np.repeat(np.argwhere(counts), counts[counts > 0], axis=0)
