"""From stored episodes to films."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from bte.boxnet.drawing import boxnet_film
from bte.boxnet.world import agent_cell
from bte.games.base import TEAMMATE, Game
from bte.games.films import Film
from bte.games.registry import draw_recorded
from bte.rollout.replay import replay
from bte_pipelines.engine.inputs import Job
from bte_pipelines.sources.trials.tables import boards
from bte_pipelines.tables.episodes import actions, frames, logged
from bte_schemas.errors import InputError
from bte_storage.views import Views


def film_columns(job: Job) -> list[str]:
    own = ["final_obs", "spy_agents"] if job.record.of_trials else ["start_key", "actions"]
    return ["episode_id", "length", "episode_return", "obs", *own]


def films_of(job: Job, rows: pa.Table) -> Iterator[Film]:
    if job.record.of_trials:
        for row in rows.to_pylist():
            spies = [cell for cell in map(agent_cell, row["spy_agents"]) if cell]
            yield boxnet_film(boards(row, job.record.obs), spies)
        return
    obs, ends = frames(rows["obs"].combine_chunks(), job.record.obs), np.cumsum(rows["length"])
    game, episodes = job.task.game, np.split(obs, ends[:-1])
    if game and not game.facts:
        final = (
            game.following(obs[ends - 1], actions(rows)[ends - 1])
            if game.following
            else np.concatenate(list(_replayed_ends(game, rows)))
        )
        episodes = [np.vstack(parts) for parts in zip(episodes, final, strict=True)]
    yield from map(game.draw if game else draw_recorded, episodes)


def find_episode(job: Job, episode_id: str) -> pa.Table:
    """Any stored one, whether or not the present settings select it."""
    stored = Views(job.study, job.record).frame("stored_episodes")
    found = stored.filter(pl.col("episode_id").str.strip_chars() == episode_id.strip())
    whose: list[Any] = (
        ["condition", pl.lit("")] if job.record.of_trials else ["teammate", "partner"]
    )
    for *series, number in found.select(*whose, "split", "episode_index").collect().rows():
        for shard in job.study.shards(job.record):
            if shard.series == tuple(name or "" for name in series) and number in shard.indices:
                return job.study.read_shard(shard, film_columns(job)).slice(number - shard.first, 1)
    example = stored.select(pl.first("episode_id")).collect().item()
    raise InputError(
        f"Study {job.study.name!r} has no episode {episode_id[:200]!r}. Give an episode_id, "
        f"such as {example}."
    )


def _replayed_ends(game: Game, rows: pa.Table) -> Iterator[np.ndarray]:
    for first in range(0, len(rows), game.slots):
        block = logged(rows.slice(first, game.slots), game)
        seen = replay(game, block).compact[TEAMMATE]
        yield game.compact.expand_rows(seen[block.lengths, np.arange(len(block.lengths))])
