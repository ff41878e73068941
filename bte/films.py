"""An episode as sprites on a grid, which a GIF and the report's player both draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Num

from bte.boxnet.world import COLOURS, ITEMS, Board
from bte.games import GAMES
from bte.games.base import Game
from bte.games.lbf import Foraging
from bte.games.overcooked import Overcooked
from bte.games.overcooked_layout import CHANNELS, FLOOR

TEAMMATE, PARTNER = "#1f6fd0", "#e07b00"
_PAINTS = dict(zip(COLOURS, ("#1f6fd0", "#d23c3c", "#2e9447", "#8a4fc7", "#e07b00"), strict=True))
_FIXTURES = {"pot": "pot", "onion_pile": "onions", "plate_pile": "plates", "serving": "serve"}
_FOODS = {"onion": "#f2d13c", "plate": "#ffffff", "soup": "#b3261e"}
_FACINGS = {"up": (0, -0.36), "down": (0, 0.36), "right": (0.36, 0), "left": (-0.36, 0)}
_SHADES = 16
_MOST_SHADED_VALUES = 256


class Sprite(NamedTuple):
    shape: str
    """`square`, `circle`, `ring` or `label`."""
    colour: str
    size: float
    text: str = ""
    right: float = 0
    down: float = 0


Layer = tuple[Sprite, Int[np.ndarray, "n 3"]]
"""A sprite, and each (frame, row, column) at which it shows."""


@dataclass(frozen=True)
class Film:
    shape: tuple[int, int]
    frames: int
    layers: list[Layer]
    scenery: Sequence[tuple[Sprite, int, int]] = ()


def recognise(obs: Num[np.ndarray, "frames obs"]) -> Game | None:
    """The bundled game whose observations these could be."""
    for game in GAMES.values():
        if len(game.obs_names) != obs.shape[1] or (obs.dtype.kind == "f" and (obs % 1).any()):
            continue
        if isinstance(game, Foraging):
            if obs.min() >= -1 and obs.max() < game.size and (obs[:, -4::3] > 0).all():
                return game
        elif np.array_equal(game.compact.expand_rows(obs[:, game.compact.places]), obs):
            return game
    return None


def film(game: Game | None, obs: Num[np.ndarray, "frames obs"]) -> Film:
    if isinstance(game, Foraging):
        return Film((game.size, game.size), len(obs), list(_foraging(obs.astype(int))))
    return _kitchen(game, obs) if isinstance(game, Overcooked) else _shades(obs)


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


def _foraging(obs: Int[np.ndarray, "frames obs"]) -> Iterator[Layer]:
    *foods, teammate, partner = obs.reshape(len(obs), -1, 3).swapaxes(0, 1)
    looks = [*(("square", "#2e9447") for _ in foods), ("circle", TEAMMATE), ("circle", PARTNER)]
    for piece, (shape, colour) in zip([*foods, teammate, partner], looks, strict=True):
        shown = np.flatnonzero(piece[:, 2] > 0)
        yield Sprite(shape, colour, 0.74, str(piece[0, 2])), np.c_[shown, piece[shown, :2]]


def _kitchen(game: Overcooked, obs: Num[np.ndarray, "frames obs"]) -> Film:
    grid = game.layout.grid
    planes = dict(
        zip(CHANNELS, np.moveaxis(obs.reshape(len(obs), *grid.shape, -1), -1, 0), strict=True)
    )
    scenery = [
        (Sprite("square", "#cdbfa5", 1), r, c) for r, c in np.argwhere(grid != FLOOR).tolist()
    ]
    for channel, text in _FIXTURES.items():
        sprite = Sprite("label", "#3d3528", 0.34, text, 0, 0.34)
        scenery += [(sprite, row, col) for row, col in np.argwhere(planes[channel][0]).tolist()]
    masks = []
    for who, colour in (("self", TEAMMATE), ("other", PARTNER)):
        masks.append((Sprite("circle", colour, 0.7), planes[who]))
        masks += [
            (Sprite("circle", colour, 0.24, "", *at), planes[f"{who}_{way}"])
            for way, at in _FACINGS.items()
        ]
    masks += [(Sprite("circle", colour, 0.36), planes[food]) for food, colour in _FOODS.items()]
    for channel, colour in (("onions_in_pot", "#a8891a"), ("cooking_time", "#3d3528")):
        counts = np.unique(planes[channel][planes[channel] > 0]).astype(int)
        masks += [(Sprite("circle", colour, 0.42, str(n)), planes[channel] == n) for n in counts]
    return Film(grid.shape, len(obs), [(s, np.argwhere(mask)) for s, mask in masks], scenery)


def _shades(obs: Num[np.ndarray, "frames obs"]) -> Film:
    """With no board to draw, each number is a cell that is darker the higher it is."""
    values = obs[:, :_MOST_SHADED_VALUES].astype(float)
    levels = np.round(
        (values - values.min(0)) / np.maximum(np.ptp(values, axis=0), 1e-30) * (_SHADES - 1)
    )
    cols, layers = int(np.ceil(np.sqrt(values.shape[1]))), []
    for level in range(_SHADES):
        frame, place = np.nonzero(levels == level)
        grey = f"#{f'{240 - 14 * level:02x}' * 3}"
        layers.append((Sprite("square", grey, 0.9), np.c_[frame, *np.divmod(place, cols)]))
    return Film((-(-values.shape[1] // cols), cols), len(obs), layers)
