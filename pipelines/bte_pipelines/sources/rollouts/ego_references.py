"""What an ego's return with each teammate is measured against."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from bte.analysis.evaluation.normalising import Returns, clearly_positive
from bte.policies.policy import Policy
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.executors.base import Executor
from bte_pipelines.sources.rollouts.ego_episodes import EgoEpisodes, Pairing, Seated, has_own_reward
from bte_pipelines.sources.rollouts.loading import player_name

BOUNDS, RATIO, ABOVE_RANDOM, NONE = "bounds", "ratio", "above random", "none"

_UNIFORM = Policy("uniform", {})
_RANDOM = Seated("a random partner", _UNIFORM.digest(), _UNIFORM)


class References(NamedTuple):
    rows: pl.DataFrame
    """Each teammate, its `rule`, and the `partner` whose return is its reference."""
    floors: Returns
    tops: Returns


def references(episodes: EgoEpisodes, executor: Executor) -> References:
    inputs, partners = episodes.inputs, _partners(episodes, executor)
    names, bounds = inputs.config.names, _bounds(inputs)
    floors, tops = np.zeros((2, len(names), inputs.config.evaluate.count))

    def fill(returns: Returns, pairings: Sequence[Pairing]) -> None:
        episodes.play(pairings, executor)
        for name, seated in pairings:
            returns[names.index(name)] = episodes.outcomes(name, seated)["episode_return"]

    for at, name in enumerate(names):
        floors[at], tops[at] = bounds.get(name, (0, 0))
    fill(tops, [(name, _seated(inputs, partner)) for name, partner in partners.items()])
    given = np.isin(names, list(bounds))
    plain = given | clearly_positive(tops - floors)
    fill(floors, [(names[at], _RANDOM) for at in np.flatnonzero(~plain)])
    rules = np.select(
        [given, plain, clearly_positive(tops - floors)], [BOUNDS, RATIO, ABOVE_RANDOM], NONE
    )
    rows = pl.DataFrame({"teammate": names, "rule": rules}).with_columns(
        partner=pl.Series(list(map(partners.get, names)), dtype=pl.String),
        floor=floors.mean(1),
        reference=tops.mean(1),
    )
    return References(rows, floors, tops)


def _bounds(inputs: Inputs) -> dict[str, tuple[float, float]]:
    return {name: (low, high) for name, (low, high) in inputs.record.bounds.items() if low < high}


def _seated(inputs: Inputs, partner: str) -> Seated:
    role = inputs.record.partner_role
    assert role
    policy = inputs.policy(role, partner)
    return Seated(player_name(role, partner), policy.digest(), policy)


def _partners(episodes: EgoEpisodes, executor: Executor) -> dict[str, str]:
    """For each teammate without bounds, its best response or else the best of its partners.

    The best is chosen on other episodes, so that its luck does not raise the reference.
    """
    inputs, bounds = episodes.inputs, _bounds(episodes.inputs)
    names = [name for name in inputs.config.names if name not in bounds]
    if has_own_reward(inputs.record):
        trials = replace(episodes, starts="references")
        each = {partner: _seated(inputs, partner) for partner in inputs.task.partners}
        trials.play([(name, seated) for name in names for seated in each.values()], executor)
        return {
            name: max(each, key=lambda p: trials.outcomes(name, each[p])["episode_return"].sum())
            for name in names
        }
    if inputs.record.has_best_responses:
        return {name: name for name in names}
    pairs = inputs.table("pairs").sort("mean_return", "partner").collect()
    best = dict(pairs["teammate", "partner"].rows())
    return {name: best[name] for name in names}
