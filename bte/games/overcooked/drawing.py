"""A kitchen's observations as a film."""

import numpy as np
from jaxtyping import Num

from bte.games.films import PARTNER_COLOUR, SEATS_KEY, TEAMMATE_COLOUR, Film, Sprite
from bte.games.overcooked.layout import CHANNELS, FLOOR

_FIXTURES = {"pot": "pot", "onion_pile": "onions", "plate_pile": "plates", "serving": "serve"}
_FOODS = {"onion": "#f2d13c", "plate": "#ffffff", "soup": "#b3261e"}
_FACINGS = {"up": (0, -0.36), "down": (0, 0.36), "right": (0.36, 0), "left": (-0.36, 0)}
_IN_POTS = {
    "onions_in_pot": ("#8a6d00", "onions in a pot"),
    "cooking_time": ("#3d3528", "steps left to cook"),
}
_KEY = (
    *SEATS_KEY,
    *((Sprite("circle", colour, 0.6), food) for food, colour in _FOODS.items()),
    *((Sprite("circle", colour, 0.8, "2"), meaning) for colour, meaning in _IN_POTS.values()),
    (Sprite("square", "#cdbfa5", 1), "counter"),
)


def draw_kitchen(grid: np.ndarray, obs: Num[np.ndarray, "frames obs"]) -> Film:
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
    for who, colour in (("self", TEAMMATE_COLOUR), ("other", PARTNER_COLOUR)):
        masks.append((Sprite("circle", colour, 0.7), planes[who]))
        masks += [
            (Sprite("circle", colour, 0.24, "", *at), planes[f"{who}_{way}"])
            for way, at in _FACINGS.items()
        ]
    masks += [(Sprite("circle", colour, 0.36), planes[food]) for food, colour in _FOODS.items()]
    for channel, (colour, _) in _IN_POTS.items():
        counts = np.unique(planes[channel][planes[channel] > 0]).astype(int)
        masks += [(Sprite("circle", colour, 0.42, str(n)), planes[channel] == n) for n in counts]
    return Film(
        grid.shape, len(obs), [(s, np.argwhere(mask)) for s, mask in masks], scenery, key=_KEY
    )
