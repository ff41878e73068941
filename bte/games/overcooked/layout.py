"""An Overcooked kitchen's fixed geometry, and where each thing shows in an observation."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import scipy
from jaxtyping import Int

from bte.games.compact import Compact

LAYOUTS = {
    "coord_ring": "###P# #...P D.#.# O...# #OS##",
    "forced_coord": "###P# O.#.P O.#.# D.#.# ###S#",
    "cramped_room": "##P## O...O #...# #D#S#",
    "counter_circuit": "###PP### #......# D.####.S #......# ###OO###",
    "asymm_advantages": "######### O.#S#O#.S #...P...# #...P...# ###D#D###",
}
FLOOR, COUNTER, ONIONS, PLATES, POT, SERVING = b".#ODPS"

CHANNELS = (
    "self", "other",
    "self_up", "self_down", "self_right", "self_left",
    "other_up", "other_down", "other_right", "other_left",
    "pot", "empty_counter", "onion_pile", "tomato_pile", "plate_pile", "serving",
    "onions_in_pot", "tomatoes_in_pot", "onions_in_soup", "tomatoes_in_soup",
    "cooking_time", "soup", "plate", "onion", "tomato", "urgent",
)  # fmt: skip

# The compact observation is these channels at these cells, in this order, and then `urgent`.
COOK_CHANNELS = CHANNELS[:10]
ITEM_CHANNELS = ("onion", "plate", "soup")
POT_CHANNELS = ("onions_in_pot", "onions_in_soup", "cooking_time", "soup")

_FIXTURES = {"pot": POT, "onion_pile": ONIONS, "plate_pile": PLATES, "serving": SERVING}

Cells = Int[np.ndarray, "n"]


@dataclass(frozen=True)
class Layout:
    """Cells are numbered in reading order."""

    plan: str

    @cached_property
    def grid(self) -> Int[np.ndarray, "height width"]:
        return np.array([list(row.encode()) for row in self.plan.split()], np.int32)

    @property
    def width(self) -> int:
        return int(self.grid.shape[1])

    @cached_property
    def strides(self) -> Int[np.ndarray, "4"]:
        """What up, down, right and left add to a cell's number."""
        return np.array([-self.width, self.width, 1, -1], np.int32)

    def cells(self, kind: int) -> Cells:
        return np.flatnonzero(self.grid == kind).astype(np.int32)

    @cached_property
    def counters(self) -> Cells:
        """The counters that a cook can reach. The others stay empty."""
        return np.intersect1d(self.cells(COUNTER), self.cells(FLOOR)[:, None] + self.strides)

    @cached_property
    def rooms(self) -> Int[np.ndarray, "cells"]:
        """Each floor cell's connected room, from 1."""
        return np.asarray(scipy.ndimage.label(self.grid == FLOOR)[0]).ravel()

    @cached_property
    def compact(self) -> Compact:
        floor, pots = self.cells(FLOOR), self.cells(POT)
        varying = [
            *product(COOK_CHANNELS + ITEM_CHANNELS, floor),
            *product(("empty_counter", *ITEM_CHANNELS), self.counters),
            *product(POT_CHANNELS, pots),
        ]
        source, factor, constant = np.zeros((3, self.grid.size, len(CHANNELS)), int)
        at = CHANNELS.index
        for channel, kind in _FIXTURES.items():
            constant[self.cells(kind), at(channel)] = 1
        constant[np.setdiff1d(self.cells(COUNTER), self.counters), at("empty_counter")] = 1
        for index, (channel, cell) in enumerate(varying):
            source[cell, at(channel)], factor[cell, at(channel)] = index, 1
            if channel == "soup" and cell not in pots:
                source[cell, at("onions_in_soup")], factor[cell, at("onions_in_soup")] = index, 3
        source[:, at("urgent")], factor[:, at("urgent")] = len(varying), 1
        return Compact(source.ravel(), factor.ravel(), constant.ravel())
