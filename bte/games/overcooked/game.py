"""Overcooked with its teammates, drawing and settings for learning."""

from importlib.resources import files
from typing import ClassVar

import numpy as np

from bte.games.base import Frames, Learning
from bte.games.films import Film
from bte.games.overcooked.drawing import draw_kitchen
from bte.games.overcooked.human_proxy import HumanProxy
from bte.games.overcooked.layout import LAYOUTS, Layout
from bte.games.overcooked.rules import OvercookedRules
from bte.games.overcooked.teammates import COOKS, ScriptedCook
from bte.games.overcooked.vocabulary import kitchen_vocabulary
from bte.games.vocabulary import Vocabulary
from bte.policies.catalogue import self_play_teammates


class Overcooked(OvercookedRules):
    scripted = COOKS
    families: ClassVar = {"cook": ScriptedCook, "human_proxy": HumanProxy}
    learning = Learning(
        best_response_steps=3_000_000,
        environments=128,
        learning_rate=3e-3,
        gae_lambda=0.9,
        entropy_weight=0.02,
        reward_scale=0.1,
    )

    @property
    def vocabulary(self) -> Vocabulary:
        return kitchen_vocabulary(self.layout)

    def draw(self, obs: Frames) -> Film:
        return draw_kitchen(self.layout.grid, obs)

    def recognises(self, obs: Frames) -> bool:
        return np.array_equal(self.compact.expand_rows(obs[:, self.compact.places]), obs)


class CoordinationRing(Overcooked):
    learned = self_play_teammates(seeds=5, steps=1_500_000, early=0.15, mid=0.35)
    weights = files(__package__) / "weights" / "coord_ring"


OVERCOOKED_GAMES = [
    (CoordinationRing if name == "coord_ring" else Overcooked)(
        name, Layout(plan), shaped=name != "asymm_advantages"
    )
    for name, plan in LAYOUTS.items()
]
