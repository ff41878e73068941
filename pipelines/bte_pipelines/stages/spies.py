"""Who was suspected in each trial, and how like an accusation the texts are."""

from functools import partial

import numpy as np
import polars as pl

from bte.boxnet.detection import describe, detection, similarities
from bte.boxnet.world import agent_name
from bte_pipelines.cluster import Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import bar
from bte_pipelines.trials.sentences import embed
from bte_pipelines.trials.tables import grid_shape


def run(job: Job, cluster: Cluster) -> None:
    model, result = job.record.sentence_model, job.result("spies")
    trials = (
        job.table("episodes")
        .filter(pl.col("outcome") != "aborted")
        .select("episode_id", "condition", "agents", "spy_agents")
        .collect()
    )
    agents = [agent_name((row, col)) for row, col in np.ndindex(grid_shape(job.record.obs))]
    with bar("spies", len(trials), "trials") as advance:
        texts = job.table("texts").collect()
        similarity = similarities(trials, texts, agents, partial(embed, model) if model else None)
        result.publish_table("similarity", similarity)
        result.publish_table("similarity_summary", describe(similarity))
        result.publish_table("detection", detection(similarity))
        advance(len(trials))
