"""Which teammates recorded play resembles, from the likelihood of its actions under each."""

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from bte.analysis.likelihood import score
from bte.games.base import IDLE, TEAMMATE, Game
from bte.policies.policy import Policy
from bte.rollout.replay import Logged, replay

SOFTENING = 0.001
"""The share of each policy's chances that is spread evenly, so one slip does not rule it out."""
_RESAMPLES = 1000


def log_likelihoods(
    game: Game, teammates: list[Policy], logged: Logged
) -> Float[np.ndarray, "episodes teammates"]:
    anyone, whole = np.zeros(len(logged.lengths), int), [int(logged.lengths.max())]
    return score(game, [teammates], logged, anyone, whole, SOFTENING).log_likelihoods[0][:, 0]


def action_counts(game: Game, logged: Logged) -> Int[np.ndarray, "episodes actions"]:
    """As the likelihood counts them: one that can have no effect is waiting."""
    counts = np.zeros((len(logged.lengths), game.actions), int)
    for first in range(0, len(counts), game.slots):
        block = logged.take(np.arange(first, min(first + game.slots, len(counts))))
        real = np.arange(block.actions.shape[1]) < block.lengths[:, None]
        episode, step = np.nonzero(real & (block.actions[..., TEAMMATE] != IDLE))
        taken = block.actions[episode, step, TEAMMATE]
        futile = replay(game, block).no_effect[TEAMMATE, step, episode, taken]
        np.add.at(counts, (first + episode, np.where(futile, game.wait, taken)), 1)
    return counts


def distance(log_likelihood: np.ndarray | float, turns: float) -> np.ndarray:
    """One less the geometric mean of the chances that were given to the actions taken."""
    return np.asarray(-np.expm1(np.minimum(log_likelihood, 0) / max(turns, 1)) + 0.0)


def blind_distance(counts: Int[np.ndarray, "actions"]) -> float:
    """That of a guess that knows how often each action is taken, and nothing of the state."""
    seen = counts[counts > 0]
    return float(distance(seen @ np.log(seen / seen.sum()), seen.sum()))


def nearest_shares(
    scores: Float[np.ndarray, "episodes teammates"], units: pl.Series, seed: int
) -> Float[np.ndarray, "teammates"] | None:
    """How often each has the best total when the units are drawn again. Ties share it."""
    places = units.rank("dense").to_numpy() - 1
    if (count := int(places.max()) + 1) < 2:
        return None
    totals = np.zeros((count, scores.shape[1]))
    np.add.at(totals, places, scores)
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    best = (drawn := draws @ totals) >= drawn.max(1, keepdims=True) - 1e-6
    return np.asarray((best / best.sum(1, keepdims=True)).mean(0))
