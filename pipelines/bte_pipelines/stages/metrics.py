"""Each episode's factors, convergence, and area and slope of its energy."""

import hashlib
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from bte.analysis.curves import padded_curves, summaries
from bte.boxnet.energy import Energy, energy
from bte.boxnet.world import tally
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import bar
from bte_pipelines.sources.trials.tables import boards
from bte_pipelines.tables.episodes import actions, frames
from bte_pipelines.tables.sequences import in_parts, read_selected
from bte_schemas.config import SPLITS
from bte_schemas.tables import METRICS
from bte_storage import Shard

CURVES_KEPT = 10
"""Whole curves are kept for so many episodes of each pair and split, and for every trial."""

_PART_EPISODES = 16_384
_KEPT = ["episode_id", "split", "episode_index", "length", "episode_return", "terminated"]

Columns = dict[str, Any]


def run(job: Job, cluster: Cluster) -> None:
    factors = job.factors
    shards = job.study.selected_shards(job.record)
    tasks = [(job, factors, *part) for part in enumerate(in_parts(shards, _PART_EPISODES))]
    with bar("metrics", sum(map(job.record.count, SPLITS)), "episodes") as advance:
        # One part takes less time than Ray takes to start.
        for count in cluster.map(_measure, tasks) if tasks[1:] else [_measure(*tasks[0])]:
            advance(count)


def _measure(job: Job, factors: list[str], number: int, shards: list[Shard]) -> int:
    trials, game = job.record.of_trials, None if job.record.of_trials else job.task.game
    has_energy = bool(game and game.energy)
    more = ["obs", "actions"] * (trials or has_energy) + ["final_obs", "plans", "outcome"] * trials
    kept = list(dict.fromkeys([*_KEPT, *factors]))
    rows = pa.concat_tables(read_selected(job, shard, [*kept, *more]) for shard in shards)
    measured = pl.DataFrame(rows.select(kept)).with_columns(converged="terminated")
    lengths, horizon = rows["length"].to_numpy(), job.horizon
    curves: Columns = {}
    if trials:
        curves, columns = _of_trials(job, rows)
        measured = measured.with_columns(
            **{k: pl.Series(v) for k, v in columns.items()}
        ).with_columns(
            converged=pl.when(~pl.col("aborted")).then("terminated"),
            responses="length",
            boxes_to_targets_per_response=pl.col("boxes_to_targets") / pl.col("length"),
        )
    elif game and game.energy and game.following:
        obs, last = frames(rows["obs"].combine_chunks(), job.record.obs), np.cumsum(lengths) - 1
        before, after = (
            game.energy(obs),
            game.energy(game.following(obs[last], actions(rows)[last])),
        )
        curves = {
            f"norm{n + 1}": padded_curves(before[n], after[n], lengths, horizon) for n in range(2)
        }
    elif game and not game.has_goal:
        measured = measured.with_columns(converged=pl.lit(None, pl.Boolean))
    for name, values in curves.items():
        measured = measured.with_columns(**summaries(name, values, lengths, horizon))
    if curves:
        measured = measured.with_columns(start_energy=curves["norm1"][:, 0])
    measured = measured.with_columns(
        *(pl.lit(None).alias(name) for name in METRICS.names if name not in measured.columns)
    ).with_columns(
        steps_horizon=pl.when("converged")
        .then(pl.col("length").clip(0, horizon))
        .when(~pl.col("converged"))
        .then(horizon)
    )
    result = job.result("metrics")
    result.publish_table("metrics", measured.drop("terminated").fill_nan(None), number, others=True)
    if curves:
        sample = np.flatnonzero(trials | (rows["episode_index"].to_numpy() < CURVES_KEPT))
        lists = {
            name: pl.Series(v[sample, : horizon + 1]).arr.to_list() for name, v in curves.items()
        }
        ids = measured.select("episode_id", remaining_moves=None)[sample]
        if len(sample):
            result.publish_table("energy", ids.with_columns(**lists), number)
    return len(measured)


def _of_trials(job: Job, rows: pa.Table) -> tuple[Columns, Columns]:
    trials = rows.to_pylist()
    played = [boards(trial, job.record.obs) for trial in trials]
    energies = [np.array([energy(board) for board in states]) for states in played]
    before = np.concatenate([points[:-1] for points in energies]).T
    after, lengths = np.array([points[-1] for points in energies]).T, rows["length"].to_numpy()
    curves = {
        n: padded_curves(before[at], after[at], lengths, job.horizon)
        for at, n in enumerate(Energy._fields)
    }
    delivered, moved = zip(*(tally(np.array(trial["actions"])) for trial in trials), strict=True)
    return curves, {
        "start_state": [hashlib.sha256(states[0].tobytes()).hexdigest()[:12] for states in played],
        "outcome": [trial["outcome"] for trial in trials],
        "aborted": [trial["outcome"] == "aborted" for trial in trials],
        "responses_with_plan": [sum(plan is not None for plan in t["plans"]) for t in trials],
        "boxes_to_targets": delivered,
        "boxes_to_other": moved,
    }
