"""The audit of best responses, and the teammates that best cover the roster for each K."""

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

from bte.audit import audit
from bte.roster import best_cover, coverage, random_coverage
from bte_pipelines.cluster import Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import bar


def run(job: Job, cluster: Cluster) -> None:
    result, (names, distance) = job.result("roster"), distance_matrix(job)
    with bar("roster", len(names), "sizes") as advance:
        result.publish_table("audit", audit(job.table("episodes")))
        rows = []
        for k in range(1, len(names) + 1):
            chosen = best_cover(distance, k)
            rows.append(
                {
                    "k": k,
                    "teammates": [names[place] for place in chosen],
                    "coverage": coverage(distance, chosen),
                    "random_coverage": random_coverage(distance, k),
                }
            )
            advance(1)
        result.publish_table("coverage", pl.DataFrame(rows))


def distance_matrix(job: Job) -> tuple[list[str], np.ndarray]:
    """Of action distributions, or without policies, of the teammates' mean test latents."""
    if not job.record.imported:
        names = job.config.names
        return names, job.table("distances").collect()["distance"].to_numpy().reshape(
            len(names), -1
        )
    means = (
        job.table("latents")
        .filter(split="test")
        .group_by("teammate")
        .agg(pl.col("latent").list.get(at).mean().alias(str(at)) for at in range(job.recipe.latent))
        .sort("teammate")
        .collect(engine="streaming")
    )
    centres = np.nan_to_num(means.drop("teammate").to_numpy())
    return means["teammate"].to_list(), cdist(centres, centres)
