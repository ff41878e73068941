"""Who learns with whom, for each way of making a policy."""

import math
from dataclasses import asdict, replace
from itertools import product

from bte.games.base import Game
from bte.policies.policy import Policy
from bte.ppo.core import League, Pairing, Settings
from bte_schemas.config import Learn

_CROSS_PLAY_WEIGHT = 0.05


def _settings(game: Game, steps: int) -> Settings:
    return Settings(**asdict(game.learning), steps=steps)


def best_response_steps(game: Game, warm: bool) -> int:
    """The default budget, which is smaller when it starts from a partner that can already play."""
    return game.learning.best_response_steps // (3 if warm else 1)


def best_response(game: Game, teammate: Policy, steps: int) -> League:
    """One learner in the partner's seat, which is where it plays in a study."""
    return League(game, _settings(game, steps), (Pairing((0,)),), teammate.seated(game)[0])


def league_for(game: Game, learn: Learn) -> League:
    settings = _settings(game, learn.steps)
    if learn.method == "self_play":
        return League(game, settings, (Pairing((0, 0)),))
    # BRDiv: n teammates, then their n partners. Each gains with its own and loses with the others.
    n, w = learn.members, _CROSS_PLAY_WEIGHT
    pairings = tuple(
        Pairing((i, n + j), 1.0, (1 + 2 * w) * n / 2)
        if i == j
        else Pairing((i, n + j), -1.0, w * n / (2 * (n - 1)))
        for i, j in product(range(n), repeat=2)
    )
    each = max(settings.environments // n**2, 32)
    return League(game, replace(settings, environments=each * n**2), pairings)


def members(learn: Learn) -> tuple[int, int]:
    """Which of the league's members is the teammate, and which was its partner."""
    return (0, 0) if learn.method == "self_play" else (learn.member, learn.members + learn.member)


def snapshot_update(league: League, learn: Learn) -> int:
    return math.ceil(learn.snapshot * league.settings.updates)
