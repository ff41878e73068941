"""A little random play, on which a user's game and policies are tried before any long work."""

from functools import cache

import numpy as np
from jaxtyping import UInt32

from bte.games.base import Game
from bte.policies.players import Asked
from bte.policies.policy import Policy
from bte.rollout.episodes import Episodes, acted
from bte.rollout.stepped import step_through
from bte.seeding import stream

TRIAL_STATES = 32
_EPISODES = 8


def trial_keys(count: int) -> UInt32[np.ndarray, "count 2"]:
    return np.stack([stream(0, "trial", str(number)) for number in range(count)])


def random_play(
    game: Game, keys: UInt32[np.ndarray, "episodes 2"], width: int | None = None
) -> Episodes:
    return step_through(game, [Policy("uniform", {})] * game.seats, keys, width)


def trial_states(game: Game, seat: int) -> Asked:
    """Some states in which this seat had to act."""
    played = getattr(game, "trial", None) or _trial_episodes(game)
    assert played.others is not None
    assert played.legal is not None
    steps = np.flatnonzero(acted(played.actions)[:, seat])
    # A seat that random play never reaches is still tried, on whatever it was shown.
    steps = steps if len(steps) else np.zeros(1, int)
    steps = steps[np.linspace(0, len(steps) - 1, TRIAL_STATES).astype(int)]
    obs, rows = played.others[:, seat - 1] if seat else played.obs, np.arange(TRIAL_STATES)
    bits = (rows * 0x9E3779B9 % 2**32).astype(np.uint32)
    return Asked(rows, obs[steps], played.legal[steps, seat], bits, np.ones(TRIAL_STATES, bool))


@cache
def _trial_episodes(game: Game) -> Episodes:
    return random_play(game, trial_keys(_EPISODES))
