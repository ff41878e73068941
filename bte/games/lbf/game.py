"""Level-Based Foraging with its teammates, features, energy and drawing."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from typing import ClassVar

import numpy as np
from jaxtyping import Array, Float, Int, Num

from bte.games.base import Frames
from bte.games.films import PARTNER_COLOUR, SEATS_KEY, TEAMMATE_COLOUR, Film, Layer, Sprite
from bte.games.lbf.features import describe_board
from bte.games.lbf.rules import ForagingRules
from bte.games.lbf.teammates import FORAGERS, Entitled, Greedy, Sequential
from bte.games.lbf.vocabulary import VOCABULARY
from bte.games.vocabulary import Vocabulary
from bte.policies.catalogue import self_play_teammates
from bte_schemas.config import Learn

_FOOD = "#007a59"
_KEY = (*SEATS_KEY, (Sprite("square", _FOOD, 0.8, "2"), "food; numbers are levels"))
_LEARNED_7X7 = {
    **self_play_teammates(seeds=3, steps=2_000_000, early=0.15, mid=0.35),
    **{
        f"brdiv_s{seed}_m{member}": Learn(method="brdiv", seed=seed, steps=8_000_000, member=member)
        for seed in range(2)
        for member in range(3)
    },
}


class Foraging(ForagingRules):
    scripted = FORAGERS
    families: ClassVar = {
        "lbf_sequential": Sequential,
        "lbf_greedy": Greedy,
        "lbf_entitled": Entitled,
    }

    @property
    def vocabulary(self) -> Vocabulary:
        return VOCABULARY

    def describe(
        self, obs: Num[Array, "steps obs"], first: Num[Array, "steps obs"]
    ) -> Float[Array, "steps features"]:
        return describe_board(obs, first, self.size)

    def energy(self, obs: Frames) -> Float[np.ndarray, "2 steps"]:
        """Summed over the remaining foods, the agents' mean Manhattan and Euclidean distance."""
        *foods, me, other = np.ascontiguousarray(obs.T).reshape(-1, 3, len(obs))
        sums = np.zeros((2, len(obs)))
        for food, agent in product(foods, (me, other)):
            down, right = (food[:2] - agent[:2]).astype(np.int16) * (food[2] > 0)
            sums[0] += abs(down) + abs(right)
            sums[1] += np.sqrt(down * down + right * right, dtype=float)
        return sums / 2

    def draw(self, obs: Frames) -> Film:
        return Film((self.size, self.size), len(obs), list(_pieces(obs.astype(int))), key=_KEY)

    def recognises(self, obs: Frames) -> bool:
        return bool(obs.min() >= -1 and obs.max() < self.size and (obs[:, -4::3] > 0).all())


class SmallForaging(Foraging):
    learned = _LEARNED_7X7
    weights = files(__package__) / "weights" / "lbf_7x7"


def _pieces(obs: Int[np.ndarray, "frames obs"]) -> Iterator[Layer]:
    *foods, teammate, partner = obs.reshape(len(obs), -1, 3).swapaxes(0, 1)
    looks = [
        *(("square", _FOOD) for _ in foods),
        ("circle", TEAMMATE_COLOUR),
        ("circle", PARTNER_COLOUR),
    ]
    for piece, (shape, colour) in zip([*foods, teammate, partner], looks, strict=True):
        shown = np.flatnonzero(piece[:, 2] > 0)
        yield Sprite(shape, colour, 0.74, str(piece[0, 2])), np.c_[shown, piece[shown, :2]]


FORAGING_GAMES = [
    SmallForaging("lbf_7x7", size=7, foods=3, solo_foods=False),
    Foraging("lbf_12x12", size=12, foods=6, solo_foods=True),
]
