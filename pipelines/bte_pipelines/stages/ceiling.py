"""The exact posterior of each test episode, and the distances between teammates that it gives."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import polars as pl
import pyarrow as pa

from bte import roster
from bte.likelihood import credit, posterior, score, step_cuts
from bte.policies.policy import Policy
from bte.statistics import wilson
from bte_pipelines.cluster import Cluster
from bte_pipelines.episode_tables import logged
from bte_pipelines.job import Job
from bte_pipelines.progress import bar
from bte_pipelines.reading import in_parts, read_selected
from bte_schemas.record import ROLES
from bte_schemas.tables import PAIR
from bte_storage import Shard

_PART_EPISODES = 2048
_IDENTITY = ["episode_id", "split", *PAIR]


def run(job: Job, cluster: Cluster) -> None:
    names, result, total = job.config.names, job.result("ceiling"), job.record.count("test")
    shards = [shard for shard in job.study.selected_shards(job.record) if shard.split == "test"]
    with bar("ceiling", total, "episodes") as advance:
        rosters = [[job.policy(role, name) for name in names] for role in ROLES]
        shared = cluster.share(job), cluster.share(rosters)
        tasks = ((*shared, *part) for part in enumerate(in_parts(shards, _PART_EPISODES)))
        counts, sums = [], np.zeros((2, len(names), len(names)))
        for part, matrices in cluster.accelerate(_score_part, tasks):
            counts.append(part)
            sums += matrices
            advance(int(part.filter(steps=job.task.longest)["n"].sum()))
    keys = [*PAIR, "split", "steps"]
    by_steps = pl.concat(counts).group_by(keys).sum().sort(keys)
    result.publish_table("ceiling_by_steps", by_steps)
    whole = by_steps.filter(steps=job.task.longest)
    result.publish_table(
        "ceiling", whole.with_columns(wilson("accuracy", pl.col("correct"), pl.col("n")))
    )
    distance = roster.hellinger(sums[0], total)
    separability = (sums[1] + sums[1].T) / (2 * total / len(names))
    group = roster.groups(distance, separability)
    rows = pl.DataFrame(list(product(names, names)), ["teammate", "other"], orient="row")
    result.publish_table(
        "distances",
        rows.with_columns(
            distance=distance.ravel(),
            separability=separability.ravel(),
            alike=(group[:, None] == group).ravel(),
        ),
    )


def _score_part(
    job: Job, rosters: Sequence[Sequence[Policy]], number: int, shards: list[Shard]
) -> tuple[pl.DataFrame, np.ndarray]:
    names, cuts = job.config.names, step_cuts(job.task.longest)
    columns = [*_IDENTITY, "start_key", "length", "actions"]
    parts = [read_selected(job, shard, columns) for shard in shards]
    rows = pa.concat_tables(parts)
    (first, second), overlap = score(job.game, rosters, logged(rows, job.game), cuts)
    counts, certainty, done = [], np.zeros_like(overlap), 0
    for shard, part in zip(shards, parts, strict=True):
        own, who = slice(done, done := done + len(part)), names.index(shard.teammate)
        teammate, partner = credit(first[own], who), credit(second[own], names.index(shard.partner))
        certainty[who] += roster.certainty(first[own, -1], who)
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
    job.result("ceiling").publish_table("posterior", posteriors, number)
    return pl.concat(counts), np.stack([overlap, certainty])
