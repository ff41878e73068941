"""Policies in the partner's seats with each teammate, who alone decides the starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from bte.games.adapters.trying import with_facts
from bte.games.tables import PlayError
from bte.policies.policy import Policy
from bte.rollout.episodes import Episodes
from bte.rollout.loop import max_episodes, start_keys
from bte.rollout.play import line_up_of, play
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output
from bte_pipelines.executors.base import Executor
from bte_pipelines.executors.in_process import InProcessExecutor
from bte_pipelines.progress import bar
from bte_pipelines.sources.rollouts.source import runner_for
from bte_pipelines.tables.episodes import episodes_table
from bte_schemas.record import StudyRecord
from bte_storage import Shard
from bte_storage.folder import in_threads
from bte_storage.results import Result

_OUTCOMES, _FAILURE = "outcomes", "failure"
_MOST_A_TASK = 16
_FEW_STEPS = 10_000_000
"""Fewer compiled steps than this take less time than Ray does to start."""


class Seated(NamedTuple):
    """A policy for the partner's seats."""

    who: str
    identity: str
    policy: Policy


Pairing = tuple[str, Seated]


@dataclass(frozen=True)
class EgoEpisodes:
    inputs: Inputs
    output: Output
    starts: str = "egos"
    """The name of the random stream that they come from."""
    _whole: set[str] = field(default_factory=set)

    def missing(self, pairings: Sequence[Pairing]) -> list[Pairing]:
        distinct = {self._result(*pairing).place: pairing for pairing in pairings}
        unchecked = [p for place, p in distinct.items() if place not in self._whole]
        whole = in_threads(lambda pairing: self._result(*pairing).is_whole(), unchecked)
        lacking = [pairing for pairing, there in zip(unchecked, whole, strict=True) if not there]
        self._whole.update(distinct.keys() - {self._result(*p).place for p in lacking})
        return lacking

    def play(self, pairings: Sequence[Pairing], executor: Executor) -> None:
        """Those that the study lacks."""
        if not (missing := sorted(self.missing(pairings), key=lambda pairing: pairing[0])):
            return
        inputs, count = self.inputs, self.inputs.config.evaluate.count
        teammates = {name: inputs.policy("teammates", name) for name in dict(missing)}
        policies = [*teammates.values(), *(seated.policy for _, seated in missing)]
        run, shared = runner_for(inputs.game, policies, executor), inputs
        compiled = inputs.game.compiles and all(policy.compiles for policy in policies)
        if compiled and len(missing) * count * inputs.game.time_limit < _FEW_STEPS:
            run = InProcessExecutor().in_threads
        else:
            shared = executor.share(inputs)
        most, tasks = _MOST_A_TASK if compiled else 1, []
        for name, own in groupby(missing, lambda pairing: pairing[0]):
            each = [(seated, self._result(name, seated)) for _, seated in own]
            parts = (each[at : at + most] for at in range(0, len(each), most))
            tasks += [(shared, self.starts, name, teammates[name], part) for part in parts]
        with bar("evaluate", len(missing) * count, "episodes") as advance:
            for played in run(_play_with, tasks):
                advance(played * count)

    def outcomes(self, teammate: str, seated: Seated) -> pl.DataFrame:
        return pl.DataFrame(self._read(teammate, seated, _OUTCOMES))

    def failure(self, teammate: str, seated: Seated) -> pa.Table:
        """A typical one of the episodes that went badly, as a row of `episodes`."""
        return self._read(teammate, seated, _FAILURE)

    def _read(self, teammate: str, seated: Seated, table: str) -> pa.Table:
        data = self._result(teammate, seated).folder.read(f"{table}/000000.parquet")
        return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)

    def _result(self, teammate: str, seated: Seated) -> Result:
        record = self.inputs.record
        terms = record.policies["teammates"][teammate].digest, record.game_version
        count = record.config.evaluate.count
        return self.output.piece(
            "ego_episodes", self.starts, teammate, *terms, seated.identity, count
        )


def has_own_reward(record: StudyRecord) -> bool:
    """Whether the study's returns are the teammate's alone, which say little of an ego's."""
    return bool(record.user_game and record.user_game.reward == "teammate")


def _typical_failure(played: Episodes) -> int:
    """The middle one of those that return less than the mean, or else the longest."""
    order = np.lexsort([-played.lengths, played.returns])
    return int(order[(played.returns < played.returns.mean(dtype=float) - 1e-6).sum() // 2])


def _play_with(
    inputs: Inputs, starts: str, name: str, teammate: Policy, partners: list[tuple[Seated, Result]]
) -> int:
    game, count = inputs.game, inputs.config.evaluate.count
    if has_own_reward(inputs.record):
        game = with_facts(game, reward="partner")  # type: ignore[type-var]
    blocks = [
        range(count)[at : at + max_episodes(game)] for at in range(0, count, max_episodes(game))
    ]
    for seated, result in partners:
        outcomes = []
        for block in blocks:
            keys = start_keys(inputs.config.seed, name, "", starts, block)
            try:
                played = play(game, line_up_of(game, teammate, seated.policy), keys)
            except PlayError as error:
                who = {None: "the game", 0: f"teammate {name!r}"}.get(error.seat, seated.who)
                episode = f"{block[error.episode]} with {seated.who if error.seat == 0 else name}"
                raise error.named(who, episode) from error.__cause__
            if not block.start:
                at = _typical_failure(played)
                one = played.between(at, at + 1)
                one = one if game.in_python else replace(one, others=None)
                failure = episodes_table(Shard(name, "ego", "test", at, at + 1), one, game)
            columns = {"length": played.lengths, "episode_return": played.returns}
            outcomes.append(
                pa.table({"episode_index": block, **columns, "terminated": played.terminated})
            )
        result.reopen()
        result.publish_part(_OUTCOMES, 0, pa.concat_tables(outcomes))
        result.publish_part(_FAILURE, 0, failure)
        result.seal()
    return len(partners)
