"""Playing a line-up on the engine that suits it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt32

from bte.games.base import Game
from bte.games.tables import PlayError
from bte.policies.players import NO_DISTRIBUTION
from bte.policies.policy import Policy
from bte.rollout.episodes import Episodes
from bte.rollout.loop import roll_out
from bte.rollout.stepped import step_through
from bte.rollout.turn import INVALID


def line_up_of(game: Game, teammate: Policy, partner: Policy | None) -> list[Policy]:
    """A game for one has no partner."""
    return [
        (partner if seat and partner else teammate).for_seat(seat) for seat in range(game.seats)
    ]


def play(game: Game, line_up: Sequence[Policy], keys: UInt32[np.ndarray, "episodes 2"]) -> Episodes:
    if not (game.compiles and all(policy.compiles for policy in line_up)):
        return step_through(game, line_up, keys)
    played = roll_out(game, line_up, keys)
    if played.actions.min() == INVALID:
        step, seat = np.argwhere(played.actions == INVALID)[0]
        raise PlayError(NO_DISTRIBUTION, played.episode_at(step), int(seat))
    return played
