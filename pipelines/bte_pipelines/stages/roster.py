"""The audit of best responses, and the teammates that best stand for the roster at each K."""

import numpy as np
import polars as pl

from bte.analysis.audit import audit
from bte.analysis.coverage import coverage, random_coverage
from bte.analysis.selection import Returns, selections
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import bar
from bte_pipelines.report.cautions import tells_teammates_apart
from bte_pipelines.tables.distances import distance_matrix
from bte_schemas.tables import COVERAGE


def run(job: Job, cluster: Cluster) -> None:
    result, (names, distance) = job.result("roster"), distance_matrix(job)
    with bar("roster", len(names), "sizes") as advance:
        episodes = job.with_groups(job.table("episodes"))
        result.publish_table(
            "audit", audit(episodes, job.limits["episode_return"], job.config.seed)
        )
        rows = []
        if len(names) == 1 or tells_teammates_apart(job):
            for chosen, stand_ins, *taus in selections(
                distance, _returns(job, names), job.config.seed
            ):
                members = [[names[at] for at in np.flatnonzero(stand_ins == c)] for c in chosen]
                row = (
                    len(chosen),
                    [names[place] for place in chosen],
                    coverage(distance, chosen),
                    random_coverage(distance, len(chosen)),
                    [len(some) / len(names) for some in members],
                    members,
                    *taus,
                )
                rows.append(row)
        schema = pl.DataFrame(COVERAGE.empty_table()).schema
        result.publish_table("coverage", pl.DataFrame(rows, schema, orient="row"))
        advance(len(names))


def _returns(job: Job, names: list[str]) -> Returns:
    pairs = job.table("pairs").select("teammate", "partner", "mean_return").collect()
    known = {(teammate, partner): value for teammate, partner, value in pairs.rows()}
    return np.array([[known.get((name, p)) for p in job.task.partners] for name in names], float)
