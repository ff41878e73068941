"""The audit of best responses, and the teammates that best stand for the roster at each K."""

import numpy as np
import polars as pl

from bte.analysis.audit import audit
from bte.analysis.coverage import coverage, random_coverage
from bte.analysis.selection import Returns, selections
from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.report.cautions import tells_teammates_apart
from bte_pipelines.tables.columns import limits_of, with_groups
from bte_pipelines.tables.distances import distance_matrix
from bte_schemas import tables


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    names, distance = distance_matrix(inputs)
    with bar("roster", len(names), "sizes") as advance:
        episodes = with_groups(inputs, inputs.table("episodes"))
        output.publish_table(
            "audit", audit(episodes, limits_of(inputs)["episode_return"], inputs.config.seed)
        )
        rows = []
        if len(names) == 1 or tells_teammates_apart(inputs):
            for chosen, stand_ins, *taus in selections(
                distance, _returns(inputs, names), inputs.config.seed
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
        schema = pl.DataFrame(tables.COVERAGE.empty_table()).schema
        output.publish_table("coverage", pl.DataFrame(rows, schema, orient="row"))
        advance(len(names))


def _returns(inputs: Inputs, names: list[str]) -> Returns:
    pairs = inputs.table("pairs").select("teammate", "partner", "mean_return").collect()
    known = {(teammate, partner): value for teammate, partner, value in pairs.rows()}
    return np.array([[known.get((name, p)) for p in inputs.task.partners] for name in names], float)


roster = Stage(
    "roster",
    _run,
    version=2,
    needs=["pairs", "distances"],
    writes={"audit": Table(tables.AUDIT), "coverage": Table(tables.COVERAGE)},
    requires=[TEAMMATES],
    aside=True,
)
