"""Each episode's factors, convergence, and area and slope of its energy."""

import numpy as np
import polars as pl
import pyarrow as pa

from bte.analysis.compare.measures import steps_to_horizon
from bte.analysis.curves import summaries
from bte_pipelines.engine import ENERGY, TEAMMATES, Executor, Inputs, Output, Stage, Table
from bte_pipelines.progress import bar
from bte_pipelines.tables.columns import CURVES_KEPT, factors_of
from bte_pipelines.tables.sequences import in_parts
from bte_schemas import tables
from bte_schemas.tables import METRICS
from bte_storage import Shard

_PART_EPISODES = 16_384
_KEPT = ["episode_id", "split", "episode_index", "length", "episode_return", "terminated"]


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    factors = factors_of(inputs)
    shards = inputs.shards()
    tasks = [
        (inputs, output, factors, *part) for part in enumerate(in_parts(shards, _PART_EPISODES))
    ]
    with bar("metrics", inputs.record.total, "episodes") as advance:
        # One part takes less time than Ray takes to start.
        for count in executor.map(_measure, tasks) if tasks[1:] else [_measure(*tasks[0])]:
            advance(count)


def _measure(
    inputs: Inputs, output: Output, factors: list[str], number: int, shards: list[Shard]
) -> int:
    kept, game = list(dict.fromkeys([*_KEPT, *factors])), inputs.source.game(inputs)
    rows = pa.concat_tables(inputs.read(shard, kept) for shard in shards)
    lengths, horizon = rows["length"].to_numpy(), inputs.horizon
    curves, columns = inputs.source.measures(inputs, shards)
    measured = pl.DataFrame(rows).with_columns(pl.Series(*column) for column in columns.items())
    judged = ~pl.col("aborted") if "aborted" in columns else pl.lit(not game or game.has_goal)
    measured = measured.with_columns(converged=pl.when(judged).then("terminated"))
    for name, values in curves.items():
        measured = measured.with_columns(**summaries(name, values, lengths, horizon))
    if curves:
        measured = measured.with_columns(start_energy=curves["norm1"][:, 0])
    measured = measured.with_columns(
        *(pl.lit(None).alias(name) for name in METRICS.names if name not in measured.columns)
    ).with_columns(steps_horizon=steps_to_horizon(horizon))
    output.publish_table("metrics", measured.drop("terminated").fill_nan(None), number, others=True)
    if curves:
        sample = np.flatnonzero(
            (not inputs.has(TEAMMATES)) | (rows["episode_index"].to_numpy() < CURVES_KEPT)
        )
        lists = {
            name: pl.Series(v[sample, : horizon + 1]).arr.to_list() for name, v in curves.items()
        }
        ids = measured.select("episode_id", remaining_moves=None)[sample]
        if len(sample):
            output.publish_table("energy", ids.with_columns(**lists), number)
    return len(measured)


metrics = Stage(
    "metrics",
    _run,
    needs=["episodes"],
    reads=["horizon"],
    writes={"metrics": Table(tables.METRICS), "energy": Table(tables.ENERGY, [ENERGY])},
    aside=True,
)
