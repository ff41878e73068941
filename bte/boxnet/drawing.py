"""A trial's boards as a film."""

from collections.abc import Sequence

import numpy as np

from bte.boxnet.story import Step, short_name
from bte.boxnet.world import COLOURS, ITEMS, Board, Cell, cells
from bte.games.films import Film, Sprite

_PAINTS = dict(zip(COLOURS, ("#0072b2", "#b32400", "#009e73", "#cc79a7", "#e69f00"), strict=True))
_PLANNER = Sprite("frame", "#1c2430", 0.95)
_SPY = Sprite("label", "#b3261e", 0.19, "spy", -0.3, 0.37)
_SUSPECT = Sprite("label", "#332288", 0.19, "suspect", 0.2, 0.37)
_KEY = (
    (Sprite("square", "#777777", 0.7), "a box"),
    (Sprite("ring", "#777777", 0.7), "its target"),
    (_PLANNER, "this step's planner"),
    *((Sprite("square", paint, 0.7), colour) for colour, paint in _PAINTS.items()),
)


def boxnet_film(boards: Sequence[Board], spies: Sequence[Cell], steps: Sequence[Step]) -> Film:
    counts, layers = np.array(boards), []
    for item, name in enumerate(ITEMS):
        kind, colour = name.split("_")
        place = (item % len(COLOURS) - 2) * 0.175, -0.1 if kind == "box" else 0.13
        for count in range(1, int(counts[..., item].max()) + 1):
            shape, text = "square" if kind == "box" else "ring", str(count) * (count > 1)
            sprite = Sprite(shape, _PAINTS[colour], 0.16, text, *place)
            layers.append((sprite, np.argwhere(counts[..., item] == count)))
    known = cells(boards[0])
    for sprite, marked in (
        (_PLANNER, [[s.planner] if s.planner else [] for s in steps]),
        (_SUSPECT, [[*s.suspects] for s in steps]),
    ):
        places = [(t, *cell) for t, some in enumerate(marked) for cell in some if cell in known]
        layers.append((sprite, np.array(places, int).reshape(-1, 3)))
    marks = [
        (Sprite("label", "#566273", 0.2, short_name(cell), -0.32, -0.34), *cell) for cell in known
    ]
    marks += [(_SPY, *cell) for cell in spies]
    return Film(counts.shape[1:3], len(counts), layers, marks, key=_KEY)
