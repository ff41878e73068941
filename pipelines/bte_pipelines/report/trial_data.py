"""What the page of a BoxNet study replays."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from bte.boxnet.energy import Energy, energy
from bte.boxnet.story import moves_in_words, short_name
from bte.boxnet.world import agent_cell
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.replays import packed_replays, replay_columns
from bte_pipelines.sources.trials.tables import boards, story
from bte_pipelines.tables.episode_rows import rows_of
from bte_schemas.tables import Row

_MOST_TRIALS = 4000


def trial_data(inputs: Inputs) -> Row:
    listed = inputs.table("metrics").sort("episode_index", "condition").head(_MOST_TRIALS).collect()
    where = listed.select("episode_id", "episode_index", "split", "condition")
    rows = rows_of(inputs, where, [*replay_columns(inputs), "actions", "plans"])
    replays = packed_replays(
        inputs, rows, listed["episode_id"].to_list(), _commentary(inputs, rows)
    )
    shown = listed.filter(pl.col("episode_id").is_in(list(replays["films"])))
    shown = shown.select("episode_id", "condition", "seed", "outcome", "length")
    return {"trials": shown.sort("condition", maintain_order=True).rows(), "replays": replays}


def _commentary(inputs: Inputs, rows: pa.Table) -> Iterator[Row]:
    for row in rows.to_pylist():
        played, spies = boards(row, inputs.record.obs), set(map(agent_cell, row["spy_agents"]))
        points = np.round([energy(board) for board in played], 2)
        plans = [
            ["No legal plan was found."]
            if plan is None
            else [*moves_in_words(board, codes)] or ["Nothing moves."]
            for board, codes, plan in zip(played, row["actions"], row["plans"], strict=False)
        ]
        steps = [
            {
                "planner": step.planner and short_name(step.planner),
                "plan": plan,
                "said": step.said,
                "suspects": [
                    f"{short_name(cell)}, who is {'a spy' if cell in spies else 'honest'}: {why}"
                    for cell, why in step.suspects.items()
                ],
            }
            for step, plan in zip(story(row), [*plans, ["The trial is over."]], strict=True)
        ]
        yield {"energy": dict(zip(Energy._fields, points.T.tolist(), strict=True)), "steps": steps}
