"""Episodes that each teammate plays with each partner. The driver sees only counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from bte.analysis.curves import padded_curves
from bte.games.adapters.outline import Outline
from bte.games.base import TEAMMATE, Frames, Game
from bte.games.films import Film, shades
from bte.games.tables import PlayError
from bte.policies.policy import Policy
from bte.rollout.loop import max_episodes, start_keys
from bte.rollout.play import line_up_of, play
from bte.rollout.replay import Logged, others_frames, replay
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.capabilities import POLICIES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.source import Admit, Columns, Source
from bte_pipelines.engine.writer import Batch, StudyWriter
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.sources.rollouts import compatibility
from bte_pipelines.sources.rollouts.loading import player_name
from bte_pipelines.tables.episodes import (
    actions,
    episode_id,
    episodes_table,
    frames,
    logged,
    logged_columns,
    whole_episodes,
)
from bte_pipelines.tables.sequences import in_parts
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.record import Role, StudyRecord
from bte_schemas.tables import FINAL_OBS
from bte_storage import Shard, Study

_ROLLOUTS_A_TASK = 2


class Rollouts(Source):
    capabilities = (TEAMMATES, POLICIES)

    def holds(self, config: PipelineConfig, imported: bool) -> bool:
        return not imported

    def admission(self, request: Request, study: Study, replace: bool, until: str) -> Admit:
        return compatibility.admission(request, study, replace, until)

    def game(self, inputs: Inputs) -> Game:
        record = inputs.record
        if not record.user_game:
            return inputs.game
        return Outline(
            name=record.config.game,
            version=record.game_version,
            facts=record.user_game,
            obs_dtype=record.obs.dtype,
            names=tuple(record.obs.names),
        )

    def shard_size(self, inputs: Inputs) -> int:
        return max_episodes(self.game(inputs))

    def terms(self, record: StudyRecord, shard: Shard) -> object:
        policies = [record.policies[role].get(name) for role, name in _players(record, shard)]
        return (
            record.config.game,
            record.game_version,
            record.user_game,
            record.config.seed,
            policies,
        )

    def play(
        self, inputs: Inputs, missing: list[Shard], writer: StudyWriter, executor: Executor
    ) -> None:
        if not missing:
            return
        record = inputs.record
        players = {player for shard in missing for player in _players(record, shard)}
        policies = {player: inputs.policy(*player) for player in players}
        run = runner_for(self.game(inputs), policies.values(), executor)
        with bar("collect", sum(len(shard.indices) for shard in missing), "episodes") as advance:
            shared = executor.share(inputs), executor.share(writer)
            # A task costs about as much as a small pair's compiled rollout does.
            most = _ROLLOUTS_A_TASK * self.shard_size(inputs) if run == executor.accelerate else 0
            each = _in_tasks(missing, self.shard_size(inputs), most)
            tasks = (
                (*shared, parts, {p: policies[p] for s, *_ in parts for p in _players(record, s)})
                for parts in each
            )
            for count in run(write_rollouts, tasks):
                advance(count)

    def measures(self, inputs: Inputs, shards: list[Shard]) -> tuple[Columns, Columns]:
        game = self.game(inputs)
        if not (game.energy and game.following):
            return {}, {}
        rows = pa.concat_tables(inputs.read(s, ["length", "obs", "actions"]) for s in shards)
        obs, lengths = (
            frames(rows["obs"].combine_chunks(), inputs.record.obs),
            rows["length"].to_numpy(),
        )
        before, after = game.energy(obs), game.energy(_final_frames(game, obs, rows))
        return {
            f"norm{n + 1}": padded_curves(before[n], after[n], lengths, inputs.horizon)
            for n in range(2)
        }, {}

    def film_columns(self, inputs: Inputs) -> Sequence[str]:
        return [
            *logged_columns(self.game(inputs)),
            *[FINAL_OBS.name] * inputs.record.stores_final_obs,
        ]

    def films(self, inputs: Inputs, rows: pa.Table) -> Iterator[Film]:
        game, obs = self.game(inputs), frames(rows["obs"].combine_chunks(), inputs.record.obs)
        episodes = whole_episodes(rows, inputs.record.obs)
        if game.in_python:
            return _rendered(inputs, rows, episodes)
        # A user's game in JAX is drawn without its code.
        if not (game.facts or inputs.record.stores_final_obs):
            episodes = list(
                map(np.vstack, zip(episodes, _final_frames(game, obs, rows), strict=True))
            )
        return map(game.draw, episodes)


def runner_for(
    game: Game, policies: Iterable[Policy], executor: Executor
) -> Callable[..., Iterator[Any]]:
    """Plain Python gains nothing from a GPU, and needs every core."""
    compiled = game.compiles and all(policy.compiles for policy in policies)
    return executor.accelerate if compiled else executor.map


def _rendered(inputs: Inputs, rows: pa.Table, episodes: list[Frames]) -> Iterator[Film]:
    """The environment's own pictures, for as long as it gives them. Its code may not be here."""
    game = None
    with suppress(InputError):
        game = inputs.game
    for at, obs in enumerate(episodes):
        film = None
        if game:
            log = logged(rows.slice(at, 1), game)
            steps = slice(log.lengths[0])
            film = game.rendering(log.start_keys[0], log.actions[0, steps], obs[steps])
        game = game if film else None
        yield film or shades(obs)


def _players(record: StudyRecord, shard: Shard) -> list[tuple[Role, str]]:
    partners = [(record.partner_role, shard.partner)] if record.partner_role else []
    return [("teammates", shard.teammate), *partners]


def _in_tasks(missing: list[Shard], in_a_rollout: int, most: int) -> Iterator[list[list[Shard]]]:
    """One teammate's rollouts, as its architecture is compiled in each worker that it meets."""
    for _, own in groupby(missing, lambda shard: shard.teammate):
        task: list[list[Shard]] = []
        for _, shards in groupby(own, lambda shard: shard.partner):
            # A pair's small shards share a rollout, which otherwise spends its time draining slots.
            for part in in_parts(shards, in_a_rollout):
                if task and sum(len(s.indices) for some in [*task, part] for s in some) > most:
                    yield task
                    task = []
                task.append(part)
        yield task


def write_rollouts(
    inputs: Inputs,
    writer: StudyWriter,
    parts: list[list[Shard]],
    policies: dict[tuple[Role, str], Policy],
) -> int:
    def batches() -> Iterator[Batch]:
        for shards in parts:
            players = (policies[player] for player in _players(inputs.record, shards[0]))
            yield from _rolled_out(inputs, shards, *players)

    return sum(len(shard.indices) for shard in writer.write(batches()))


def _rolled_out(
    inputs: Inputs, shards: list[Shard], teammate: Policy, partner: Policy | None = None
) -> Iterator[Batch]:
    game, record = inputs.game, inputs.record
    keys = [start_keys(inputs.config.seed, *shard.series, shard.indices) for shard in shards]
    try:
        episodes = play(game, line_up_of(game, teammate, partner), np.concatenate(keys))
    except PlayError as error:
        who = "the game"
        if error.seat is not None:
            who = player_name(*_players(record, shards[0])[min(error.seat, 1)])
        ids = [episode_id(shard, index) for shard in shards for index in shard.indices]
        raise error.named(who, ids[error.episode]) from error.__cause__
    if not record.stores_final_obs:
        episodes = replace(episodes, final_obs=None)
    if not record.stores_partner_obs:
        episodes = replace(episodes, others=None)
    elif episodes.others is None:
        episodes = replace(episodes, others=others_frames(game, Logged.of_played(game, episodes)))
    done = 0
    for shard in shards:
        rows = episodes.between(done, done := done + len(shard.indices))
        yield shard, episodes_table(shard, rows, game)


def _final_frames(game: Game, obs: Frames, rows: pa.Table) -> Frames:
    """What the teammate saw after each episode's last step."""
    last, parts = np.cumsum(rows["length"]) - 1, []
    if game.following:
        return game.following(obs[last], actions(rows)[last])
    for first in range(0, len(rows), game.slots):
        block = logged(rows.slice(first, game.slots), game)
        seen = replay(game, block).compact[TEAMMATE]
        parts.append(game.compact.expand_rows(seen[block.lengths, np.arange(len(block.lengths))]))
    return np.concatenate(parts)
