"""The audit of best responses, and the teammates that best cover the roster for each K."""

import polars as pl

from bte.audit import audit
from bte.roster import best_cover, coverage, random_coverage
from bte_pipelines.cluster import Cluster
from bte_pipelines.distances import distance_matrix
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
