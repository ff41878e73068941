"""The bundled games, by the name that a pipeline file gives them."""

from collections.abc import Sequence

from bte.games.base import Frames, Game
from bte.games.films import Film, shades
from bte.games.lbf.game import FORAGING_GAMES
from bte.games.overcooked.game import OVERCOOKED_GAMES
from bte.games.overcooked.recorded import draw_any_kitchen

GAMES: dict[str, Game] = {game.name: game for game in [*FORAGING_GAMES, *OVERCOOKED_GAMES]}


def game_named_by(names: Sequence[str], obs: Frames) -> Game | None:
    """The game whose own frames these are. Some layouts' have the same names."""
    alike = (game for game in GAMES.values() if game.obs_names == tuple(names))
    return next((game for game in alike if obs.dtype.kind != "f" and game.recognises(obs)), None)


def draw_recorded(obs: Frames, names: Sequence[str]) -> Film:
    """Observations from elsewhere, on the board of a game that they could be from."""
    whole = obs.dtype.kind != "f" or not (obs % 1).any()
    for game in GAMES.values():
        if whole and len(game.obs_names) == obs.shape[1] and game.recognises(obs):
            return game.draw(obs)
    return (whole and draw_any_kitchen(obs, names)) or shades(obs)
