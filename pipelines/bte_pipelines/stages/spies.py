"""What spies cost each system, who was suspected, and how like an accusation the texts are."""

from functools import partial

import numpy as np
import polars as pl

from bte.boxnet.detection import describe, detection, similarities
from bte.boxnet.spy_effects import spy_contrasts
from bte.boxnet.world import agent_name
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import bar
from bte_pipelines.sources.trials.sentence_model import embed
from bte_pipelines.sources.trials.tables import grid_shape
from bte_schemas.tables import CONTRASTS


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
        played = job.table("metrics").filter(~pl.col("aborted")).collect()
        found = [
            rows.with_columns(agents=pl.lit(job.record.agents, pl.String))
            for rows in spy_contrasts(played, job.factors, job.limits, job.config.seed)
        ]
        none = pl.DataFrame(CONTRASTS.empty_table())
        result.publish_table("spy_contrasts", pl.concat(found) if found else none)
        advance(len(trials))
