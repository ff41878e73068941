"""An episode as sprites on a grid, which a GIF and the report's player both draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Num

TEAMMATE_COLOUR, PARTNER_COLOUR = "#1f6fd0", "#e07b00"
_SHADES = 16
_MOST_SHADED_VALUES = 256


class Sprite(NamedTuple):
    shape: str
    """`square`, `circle`, `ring`, `frame` or `label`."""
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
    pictures: Sequence[bytes] = ()
    """An image file for each frame, in place of sprites."""
    key: Sequence[tuple[Sprite, str]] = ()
    """What each kind of sprite stands for."""


SEATS_KEY = (
    (Sprite("circle", TEAMMATE_COLOUR, 0.8), "the teammate"),
    (Sprite("circle", PARTNER_COLOUR, 0.8), "its partner"),
)


def shades(obs: Num[np.ndarray, "frames obs"]) -> Film:
    """With no board to draw, each number is a cell that is darker the higher it is, or blank."""
    values = np.ma.masked_invalid(obs[:, :_MOST_SHADED_VALUES].astype(float))
    shares = (values - values.min(0)) / np.ma.maximum(values.max(0) - values.min(0), 1e-30)
    levels = np.round(shares.filled(-1) * (_SHADES - 1))
    cols, layers = int(np.ceil(np.sqrt(values.shape[1]))), []
    for level in range(_SHADES):
        frame, place = np.nonzero(levels == level)
        grey = f"#{f'{240 - 14 * level:02x}' * 3}"
        layers.append((Sprite("square", grey, 0.9), np.c_[frame, *np.divmod(place, cols)]))
    key = [(Sprite("square", "#777777", 0.9), "an observed number, in order: darker is higher")]
    return Film((-(-values.shape[1] // cols), cols), len(obs), layers, key=key)
