"""Who learns with whom, for each way of making a policy."""

from bte.games import Game
from bte.policies.policy import Policy
from bte.ppo.core import League, Pairing, Settings


def best_response(game: Game, teammate: Policy, steps: int) -> League:
    """One learner in the partner's seat, which is where it plays in a study."""
    return League(game, Settings(steps), (Pairing((0,)),), frozen=teammate.architecture(game))
