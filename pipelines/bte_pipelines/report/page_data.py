"""What the report's scripts draw from: the map's points, three matrices, and replays that fit."""

from itertools import zip_longest

import numpy as np
import polars as pl

from bte.figures.colours import CATEGORIES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.map_data import map_data
from bte_pipelines.report.matrix_data import matrix_data
from bte_pipelines.report.replays import packed_replays, replay_columns
from bte_pipelines.tables.encoder import judged, mapped_points
from bte_pipelines.tables.episode_rows import rows_of
from bte_schemas.tables import Row

MOST_POINTS = 5000
_MOST_OBS_BYTES = 400 << 20
_MOST_REPLAYS = 7000
_ABOUT = ["episode_id", "teammate", "partner", "length", "episode_return"]


def pair_data(inputs: Inputs) -> Row:
    named = (
        inputs.table("latents").filter(judged(inputs)).select("episode_id", "predicted_teammate")
    )
    stored = (
        inputs.table("episodes")
        .filter(judged(inputs))
        .select(*_ABOUT, "own_br", "split", "episode_index")
    )
    test = stored.join(named, "episode_id").sort("episode_index", "episode_id").collect()
    mapped = mapped_points(inputs).sort("episode_index", "episode_id").head(MOST_POINTS)
    points = mapped.select("episode_id", "x", "y", "predicted_teammate").collect()
    typical = (
        []
        if inputs.recipe.labels
        else inputs.table("cluster_summary")
        .select("cluster", "typical")
        .drop_nulls()
        .collect()
        .rows()
    )
    shown = matrix_data(inputs, test)
    # Each kind takes its turn, so that none has all the room.
    kinds = [[name for _, some in typical for name in some], points["episode_id"].to_list()]
    kinds += [list(dict.fromkeys(matrix.pop("wanted"))) for matrix in shown.values()]
    ids = pl.Series("episode_id", [n for turn in zip_longest(*kinds) for n in turn if n], pl.String)
    wanted = (
        ids.unique(maintain_order=True).to_frame().join(test, "episode_id", maintain_order="left")
    )
    frame_bytes = len(inputs.record.obs.names) * np.dtype(inputs.record.obs.dtype).itemsize
    fitting = wanted.filter(
        pl.col("length").cast(pl.Int64).cum_sum() * frame_bytes <= _MOST_OBS_BYTES
    )
    fitting = fitting.head(_MOST_REPLAYS) if len(fitting) else wanted.head(1)
    rows = rows_of(inputs, fitting, replay_columns(inputs))
    return {
        "bestResponses": inputs.record.has_best_responses,
        "colours": CATEGORIES,
        "episodes": {
            row[0]: row[1:]
            for row in wanted.select(
                *_ABOUT[:-1], pl.col(_ABOUT[-1]).cast(pl.Float64).round_sig_figs(4)
            ).rows()
        },
        "map": map_data(inputs, points),
        "matrices": shown,
        "typical": typical,
        "replays": packed_replays(inputs, rows, fitting["episode_id"].to_list()),
    }
