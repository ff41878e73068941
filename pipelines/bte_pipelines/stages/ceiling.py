"""The exact posterior of each test episode, and the distances between teammates that it gives."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from bte.analysis import likeness
from bte.analysis.intervals import wilson
from bte.analysis.likelihood import credit, posterior, score, step_cuts
from bte.games.tables import PlayError
from bte.policies.policy import Policy
from bte.rollout.loop import max_episodes
from bte_pipelines.engine.capabilities import CHANCES, POLICIES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.sources.rollouts.loading import player_name
from bte_pipelines.sources.rollouts.source import runner_for
from bte_pipelines.tables.distances import distance_rows
from bte_pipelines.tables.episodes import logged, logged_columns
from bte_pipelines.tables.sequences import in_parts
from bte_schemas import tables
from bte_schemas.record import Role
from bte_schemas.tables import PAIR
from bte_storage import Shard

_PART_EPISODES, _PYTHON_PART = 2048, 256
_IDENTITY = ["episode_id", "split", *PAIR]


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    names, total = inputs.config.names, inputs.record.count("test")
    shards = [shard for shard in inputs.shards() if shard.split == "test"]
    game, partners = inputs.task.game, inputs.task.partners
    assert game
    with bar("ceiling", total, "episodes") as advance:
        rosters = [[inputs.policy(*player) for player in side] for side in _candidates(inputs)]
        run = runner_for(game, [policy for roster in rosters for policy in roster], executor)
        # Python is slow enough for every core to need a part.
        most = (
            _PART_EPISODES if run == executor.accelerate else min(max_episodes(game), _PYTHON_PART)
        )
        shared = executor.share(inputs), output, executor.share(rosters)
        tasks = ((*shared, *part) for part in enumerate(in_parts(shards, most)))
        counts, sums = [], np.zeros((2, len(names), len(partners), len(names)))
        for part, by_pair in run(_score_part, tasks):
            counts.append(part)
            for (teammate, partner), figures in by_pair:
                sums[:, teammate, partner] += figures
            advance(int(part.filter(steps=inputs.task.longest)["n"].sum()))
    keys = [*PAIR, "split", "steps"]
    by_steps = pl.concat(counts).group_by(keys).sum().sort(keys)
    output.publish_table("ceiling_by_steps", by_steps)
    whole = by_steps.filter(steps=inputs.task.longest)
    output.publish_table(
        "ceiling", whole.with_columns(wilson("accuracy", pl.col("correct"), pl.col("n")))
    )
    played = np.full((len(names), len(partners)), inputs.config.episodes.test)
    distance, separability = likeness.exact_likeness(sums, played, inputs.task.owned)
    group = likeness.groups(distance, separability)
    output.publish_table("distances", distance_rows(names, distance, separability, group, True))


def _candidates(inputs: Inputs) -> list[list[tuple[Role, str]]]:
    """For the teammate's seat, and for the others if there are any."""
    role, teammates = inputs.record.partner_role, inputs.config.names
    sides: list[tuple[Role | None, list[str]]] = [
        ("teammates", teammates),
        (role, inputs.task.partners),
    ]
    return [[(role, name) for name in names] for role, names in sides if role]


def _score_part(
    inputs: Inputs,
    output: Output,
    rosters: Sequence[Sequence[Policy]],
    number: int,
    shards: list[Shard],
) -> tuple[pl.DataFrame, list[tuple[tuple[int, int], np.ndarray]]]:
    """Hits by steps seen, and for each shard its pair and its summed gaps and certainties."""
    names, cuts = inputs.config.names, step_cuts(inputs.task.longest)
    columns = [*_IDENTITY, *logged_columns(inputs.game)]
    parts = [inputs.read(shard, columns) for shard in shards]
    rows = pa.concat_tables(parts)
    played = np.repeat([names.index(shard.teammate) for shard in shards], list(map(len, parts)))
    try:
        sides, gaps = score(inputs.game, rosters, logged(rows, inputs.game), played, cuts)
    except PlayError as error:
        who = player_name(*_candidates(inputs)[bool(error.seat)][error.candidate])
        episode = rows["episode_id"][error.episode].as_py()
        raise error.named(f"asked what it would have done, {who}", episode) from error.__cause__
    first, second = sides[0], sides[1] if sides[1:] else np.zeros((*sides[0].shape[:2], 1))
    figures = np.stack([gaps, likeness.certainty(first[:, -1], played)])
    counts, by_pair, done = [], [], 0
    for shard, part in zip(shards, parts, strict=True):
        own = slice(done, done := done + len(part))
        pair = names.index(shard.teammate), inputs.task.partners.index(shard.partner)
        teammate, partner = credit(first[own], pair[0]), credit(second[own], pair[1])
        by_pair.append((pair, figures[:, own].sum(1)))
        hits = {
            "steps": cuts,
            "n": len(part),
            "correct": (teammate * partner).sum(0),
            "correct_teammate": teammate.sum(0),
            "correct_partner": partner.sum(0),
        }
        counts.append(
            pl.DataFrame(part.select(["split", *PAIR])[:1]).join(pl.DataFrame(hits), how="cross")
        )
    posteriors = pl.DataFrame(rows.select(_IDENTITY)).with_columns(
        p_teammate=pl.Series(posterior(first[:, -1])).arr.to_list(),
        p_partner=pl.Series(posterior(second[:, -1])).arr.to_list(),
    )
    output.publish_table("posterior", posteriors, number)
    return pl.concat(counts), by_pair


ceiling = Stage(
    "ceiling",
    _run,
    version=3,
    needs=["episodes"],
    reads=["episodes.test"],
    writes={
        "ceiling": Table(tables.CEILING),
        "ceiling_by_steps": Table(tables.CEILING_BY_STEPS),
        "posterior": Table(tables.POSTERIOR),
        "distances": Table(tables.DISTANCES),
    },
    requires=[TEAMMATES, POLICIES, CHANCES],
    aside=True,
    plays=lambda inputs: True,
)
