"""A trial's boards as a film."""

from collections.abc import Sequence

import numpy as np

from bte.boxnet.world import COLOURS, ITEMS, Board
from bte.games.films import Film, Sprite

_PAINTS = dict(zip(COLOURS, ("#1f6fd0", "#d23c3c", "#2e9447", "#8a4fc7", "#e07b00"), strict=True))


def boxnet_film(boards: Sequence[Board], spies: Sequence[tuple[int, int]]) -> Film:
    counts, layers = np.array(boards), []
    for item, name in enumerate(ITEMS):
        kind, colour = name.split("_")
        place = (item % len(COLOURS) - 2) * 0.19, -0.17 if kind == "box" else 0.12
        for count in range(1, int(counts[..., item].max()) + 1):
            shape, text = "square" if kind == "box" else "ring", str(count) * (count > 1)
            sprite = Sprite(shape, _PAINTS[colour], 0.17, text, *place)
            layers.append((sprite, np.argwhere(counts[..., item] == count)))
    marks = [(Sprite("label", "#b3261e", 0.2, "spy", 0, 0.38), *cell) for cell in spies]
    return Film(counts.shape[1:3], len(counts), layers, marks)
