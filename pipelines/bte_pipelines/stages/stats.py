"""Each pair's return, length and completion rate, and the cross-play matrix."""

import polars as pl

from bte.analysis.pairs import cross_play, has_cross_play, pair_statistics
from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.tables.columns import limits_of, with_groups
from bte_schemas import tables


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    with bar("stats", len(inputs.task.pairs), "pairs") as advance:
        episodes = inputs.table("episodes")
        if inputs.task.game and not inputs.task.game.has_goal:
            episodes = episodes.with_columns(terminated=pl.lit(None, pl.Boolean))
        pairs = pair_statistics(with_groups(inputs, episodes), limits=limits_of(inputs))
        output.publish_table("pairs", pairs)
        if has_cross_play(pairs):
            prefix = (
                "br_for_" if inputs.record.has_best_responses or inputs.record.imported else "with_"
            )
            output.folder.publish("cross_play.csv", cross_play(pairs, prefix).write_csv().encode())
        advance(len(pairs))


stats = Stage(
    "stats",
    _run,
    version=2,
    needs=["episodes"],
    reads=["episodes"],
    writes={"pairs": Table(tables.PAIRS)},
    requires=[TEAMMATES],
)
