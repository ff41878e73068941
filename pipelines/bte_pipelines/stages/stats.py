"""Each pair's return, length and completion rate, and the cross-play matrix."""

import polars as pl

from bte.analysis.pairs import cross_play, has_cross_play, pair_statistics
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import bar


def run(job: Job, cluster: Cluster) -> None:
    with bar("stats", len(job.task.pairs), "pairs") as advance:
        episodes, result = job.table("episodes"), job.result("stats")
        if job.task.game and not job.task.game.has_goal:
            episodes = episodes.with_columns(terminated=pl.lit(None, pl.Boolean))
        pairs = pair_statistics(job.with_groups(episodes), limits=job.limits)
        result.publish_table("pairs", pairs)
        if has_cross_play(pairs):
            result.folder.publish("cross_play.csv", cross_play(pairs).write_csv().encode())
        advance(len(pairs))
