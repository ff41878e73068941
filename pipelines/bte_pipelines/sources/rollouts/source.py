"""Episodes that each teammate plays with each best response. The driver sees only counts."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from bte.analysis.curves import padded_curves
from bte.games.adapter import Outline
from bte.games.base import TEAMMATE, Frames, Game
from bte.games.films import Film
from bte.policies.policy import Policy
from bte.rollout.loop import line_up_of, max_episodes, roll_out, start_keys
from bte.rollout.replay import partner_frames, replay
from bte.rollout.turn import NO_ACTION
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.capabilities import POLICIES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.source import Admit, Columns, Source
from bte_pipelines.engine.writer import Batch, StudyWriter
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.sources.rollouts import compatibility
from bte_pipelines.tables.episodes import actions, episodes_table, frames, frames_column, logged
from bte_pipelines.tables.sequences import in_parts
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.record import ROLES, StudyRecord
from bte_schemas.tables import PARTNER_OBS
from bte_storage import Shard, Study


class Rollouts(Source):
    capabilities = (TEAMMATES, POLICIES)
    film_columns = ("start_key", "actions")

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
        players = zip(ROLES, (shard.teammate, shard.partner), strict=True)
        policies = [record.policies[role].get(name) for role, name in players]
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
        players = {
            pair for s in missing for pair in zip(ROLES, (s.teammate, s.partner), strict=True)
        }
        policies = {player: inputs.policy(*player) for player in players}
        with bar("collect", sum(len(shard.indices) for shard in missing), "episodes") as advance:
            shared = executor.share(inputs), executor.share(writer)
            policies = {player: executor.share(policy) for player, policy in policies.items()}
            # A pair's small shards share a rollout, which otherwise spends its time draining slots.
            tasks = (
                (*shared, part, *(policies[player] for player in zip(ROLES, pair, strict=True)))
                for pair, shards in groupby(missing, lambda shard: (shard.teammate, shard.partner))
                for part in in_parts(shards, self.shard_size(inputs))
            )
            for count in executor.accelerate(write_rollout, tasks):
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

    def films(self, inputs: Inputs, rows: pa.Table) -> Iterator[Film]:
        game, obs = self.game(inputs), frames(rows["obs"].combine_chunks(), inputs.record.obs)
        episodes = np.split(obs, np.cumsum(rows["length"])[:-1])
        if not game.facts:  # A user's game is drawn without its code.
            episodes = list(
                map(np.vstack, zip(episodes, _final_frames(game, obs, rows), strict=True))
            )
        return map(game.draw, episodes)


def write_rollout(
    inputs: Inputs, writer: StudyWriter, shards: list[Shard], teammate: Policy, partner: Policy
) -> int:
    game, first = inputs.game, shards[0]
    keys = [start_keys(inputs.config.seed, *shard.series, shard.indices) for shard in shards]
    episodes = roll_out(game, line_up_of(game, teammate, partner), np.concatenate(keys))
    for seat in np.flatnonzero((episodes.actions == NO_ACTION).any(0)):
        who = f"The best response to {first.partner}" if seat else first.teammate
        raise InputError(
            f"{who} gave action chances that are negative, NaN or all zero. Mend the policy, and "
            "run with --replace."
        )

    def batches(done: int = 0) -> Iterator[Batch]:
        for shard in shards:
            rows = episodes.between(done, done := done + len(shard.indices))
            table = episodes_table(shard, rows)
            if inputs.record.stores_partner_obs:
                seen = partner_frames(game, logged(table, game))
                table = table.append_column(PARTNER_OBS, frames_column(seen, rows.offsets))
            yield shard, table

    writer.write(batches())
    return len(episodes.lengths)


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
