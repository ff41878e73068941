"""Each pair's return, length and completion rate, and the cross-play matrix."""

from bte.statistics import cross_play, pair_statistics
from bte_pipelines.cluster import Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import bar


def run(job: Job, cluster: Cluster) -> None:
    with bar("stats", len(job.pairs), "pairs") as advance:
        pairs, result = pair_statistics(job.table("episodes")), job.result("stats")
        result.publish_table("pairs", pairs)
        result.folder.publish("cross_play.csv", cross_play(pairs).write_csv().encode())
        advance(len(pairs))
