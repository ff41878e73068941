"""What spies cost each system, who was suspected, and how like an accusation the texts are."""

from functools import partial

import numpy as np
import polars as pl

from bte.boxnet.detection import describe, detection, similarities
from bte.boxnet.spy_effects import spy_contrasts
from bte.boxnet.world import agent_name
from bte_pipelines.engine import TEXT, Executor, Inputs, Output, Stage, Table
from bte_pipelines.engine.stage import Facts
from bte_pipelines.progress import bar
from bte_pipelines.sources.trials.sentence_model import embed, model_checksum, usable_model
from bte_pipelines.sources.trials.tables import grid_shape
from bte_pipelines.tables.columns import factors_of, limits_of
from bte_schemas import tables
from bte_schemas.config import PipelineConfig


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    model = inputs.record.sentence_model
    trials = (
        inputs.table("episodes")
        .filter(pl.col("outcome") != "aborted")
        .select("episode_id", "condition", "agents", "spy_agents")
        .collect()
    )
    agents = [agent_name((row, col)) for row, col in np.ndindex(grid_shape(inputs.record.obs))]
    with bar("spies", len(trials), "trials") as advance:
        texts = inputs.table("texts").collect()
        similarity = similarities(trials, texts, agents, partial(embed, model) if model else None)
        output.publish_table("similarity", similarity)
        output.publish_table("similarity_summary", describe(similarity))
        output.publish_table("detection", detection(similarity))
        played = inputs.table("metrics").filter(~pl.col("aborted")).collect()
        found = [
            rows.with_columns(agents=pl.lit(inputs.record.agents, pl.String))
            for rows in spy_contrasts(
                played, factors_of(inputs), limits_of(inputs), inputs.config.seed
            )
        ]
        none = pl.DataFrame(tables.CONTRASTS.empty_table())
        output.publish_table("spy_contrasts", pl.concat(found) if found else none)
        advance(len(trials))


def _find_model(config: PipelineConfig, executor: Executor) -> Facts:
    model = usable_model(config.similarity)
    return {"sentence_model": model, "sentence_model_checksum": model and model_checksum(model)}


spies = Stage(
    "spies",
    _run,
    version=2,
    needs=["metrics"],
    reads=["sentence_model_checksum"],
    writes={
        "similarity": Table(tables.SIMILARITY),
        "similarity_summary": Table(tables.SIMILARITY_SUMMARY),
        "detection": Table(tables.DETECTION),
        "spy_contrasts": Table(tables.CONTRASTS),
    },
    requires=[TEXT],
    prepare=_find_model,
)
