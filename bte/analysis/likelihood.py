"""How likely each policy was to take an episode's logged actions, and the posterior that follows.

Start states and transitions do not depend on who plays, and the seats sample
independently. So a pair's likelihood is its teammate's times its partner's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from bte.analysis.asking import blocks_of
from bte.games.base import PARTNER, TEAMMATE, Game
from bte.policies.policy import Policy
from bte.rollout.replay import Logged

# Finite, so that an episode that rounding makes impossible for everyone still has a best guess.
_IMPOSSIBLE = -1e6
_TIE = 1e-5
"""Log-likelihoods this close are equal but for rounding."""


class Scores(NamedTuple):
    log_likelihoods: list[Float[np.ndarray, "episodes cuts policies"]]
    """For the teammate and for the partner, of its actions up to each cut."""
    gaps: Float[np.ndarray, "episodes policies"]
    """The mean squared Hellinger distance of each candidate from the teammate who played."""


def step_cuts(longest: int) -> list[int]:
    """The numbers of steps seen at which accuracy is given."""
    return [*(2**power for power in range(1, (longest - 1).bit_length())), longest]


def score(
    game: Game,
    rosters: Sequence[Sequence[Policy]],
    logged: Logged,
    played: Int[np.ndarray, "episodes"],
    cuts: Sequence[int],
    softening: float = 0,
) -> Scores:
    """`rosters` holds the candidates for the teammate's seat, and perhaps for all the others.

    `played` is each episode's teammate, as a place in the first. An action that can have no effect
    counts as waiting. `softening` is the share of each chance that is spread over all actions.
    """
    totals = [np.zeros((len(played), len(cuts), len(roster))) for roster in rosters]
    gaps = np.empty((len(played), len(rosters[TEAMMATE])))
    for block in blocks_of(game, logged):
        rows = block.rows
        for seat in range(game.seats if rosters[1:] else 1):
            role, (taken, turns), roots = min(seat, PARTNER), block.actions(seat), []
            for index, chances in enumerate(block.chances(rosters[role], seat)):
                given = np.take_along_axis(chances, taken[None, ..., None], axis=-1)[..., 0]
                given = given * (1 - softening) + softening / game.actions
                totals[role][rows, :, index] += _log_likelihood(given, turns, cuts)
                if seat == TEAMMATE:
                    weighted = chances.mean(0) * (turns / turns.sum(0).clip(1))[..., None]
                    roots.append(np.sqrt(weighted, dtype=np.float32).swapaxes(0, 1))
            if roots:
                stacked = np.stack(roots).reshape(len(roots), len(rows), -1)
                stacked -= stacked[played[rows], np.arange(len(rows))]
                gaps[rows] = np.einsum("pes,pes->ep", stacked, stacked) / 2
    return Scores(totals, gaps)


def posterior(log_likelihoods: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n"]:
    """The posterior under a uniform prior, as every pair plays equally often."""
    return np.asarray(scipy.special.softmax(log_likelihoods, axis=-1))


def credit(log_likelihoods: Float[np.ndarray, "... n"], truth: int) -> Float[np.ndarray, "..."]:
    """The chance that a best guess is right, where ties are broken at random."""
    best = log_likelihoods >= log_likelihoods.max(-1, keepdims=True) - _TIE
    return np.asarray(best[..., truth] / best.sum(-1))


def _log_likelihood(
    chances: Float[np.ndarray, "draws time episodes"],
    real: Bool[np.ndarray, "time episodes"],
    cuts: Sequence[int],
) -> Float[np.ndarray, "episodes cuts"]:
    """A hidden draw holds for a whole episode, so it is summed out after the product over steps."""
    logs = np.log(chances, out=np.full(chances.shape, _IMPOSSIBLE), where=chances > 0)
    at_cuts = np.cumsum(logs * real, axis=1)[:, np.minimum(cuts, len(real)) - 1]
    return np.asarray(np.logaddexp.reduce(at_cuts, axis=0).T - np.log(len(chances)))
