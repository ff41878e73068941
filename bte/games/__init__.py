"""The games, by the name a pipeline file gives them."""

from bte.games.base import Game
from bte.games.lbf import Foraging
from bte.games.overcooked import Overcooked
from bte.games.overcooked_layout import LAYOUTS, Layout

_GAMES: list[Game] = [
    Foraging("lbf_7x7", size=7, foods=3, solo_foods=False),
    Foraging("lbf_12x12", size=12, foods=6, solo_foods=True),
    *(
        Overcooked(name, Layout(plan), shaped=name != "asymm_advantages")
        for name, plan in LAYOUTS.items()
    ),
]
GAMES = {game.name: game for game in _GAMES}

__all__ = ["GAMES", "Game"]
