"""What every stage is given."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from bte.encoder.recipes import Recipe, choose_recipe
from bte.encoder.task import Task
from bte.games import GAMES, Game
from bte.games.adapter import recall_game
from bte.games.compact import Compact
from bte.policies.policy import Policy
from bte_pipelines.roster import stored_policy
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.record import FORMAT_VERSION, Role, StudyRecord
from bte_storage import Study
from bte_storage.results import Result
from bte_storage.views import Views

_METHODS = {"stats": 1, "train": 2, "encode": 1, "embed": 1, "report": 1}
"""Raise a stage's number when its code changes what it computes, so old results are not reused."""


@dataclass(frozen=True)
class Job:
    study: Study
    record: StudyRecord

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the cached game, which a worker can load only once it has the user's code.
        return Job, (self.study, self.record)

    @property
    def config(self) -> PipelineConfig:
        return self.record.config

    @property
    def game(self) -> Game:
        name = self.config.game
        return GAMES.get(name) or recall_game(name, self.config.code, self.record.game_version)

    @cached_property
    def task(self) -> Task:
        pairs, imported = tuple(self.record.pairs), self.record.imported
        if imported:
            compact = Compact.without(imported.constants, len(self.record.obs.names))
            return Task(pairs, compact, imported.longest, None)
        return Task(pairs, self.game.compact, self.game.time_limit, self.game)

    @property
    def recipe(self) -> Recipe:
        recipe = choose_recipe(self.config.train, self.task, self.record.count("train"))
        given = self.record.imported and self.record.imported.classifier
        if given and self.config.train.recipe == "imported":
            return replace(recipe, name="imported", **given.model_dump())
        return recipe

    @property
    def untrained(self) -> list[str]:
        """The teammates that lack their own policy or a best response."""
        if self.record.imported:
            return []
        stored = self.record.policies.values()
        return [name for name in self.config.names if not all(name in role for role in stored)]

    def keyed(self) -> StudyRecord:
        """Within a study a name always means the same episodes, so names stand in for them."""
        config, keys = self.config, {}

        def key(stage: str, *inputs: Any) -> str:
            described = json.dumps([stage, _METHODS[stage], *inputs], sort_keys=True)
            keys[stage] = hashlib.sha256(described.encode()).hexdigest()[:12]
            return keys[stage]

        source, counts = [config.game, config.seed, config.names], config.episodes
        stats = key("stats", source, counts.model_dump())
        train = key(
            "train", source, counts.train, counts.val, asdict(self.recipe), config.train.workers
        )
        embed = key("embed", key("encode", train, counts.test), config.embed.model_dump())
        key("report", self.study.name, stats, embed)
        return self.record.model_copy(update={"keys": keys, "format_version": FORMAT_VERSION})

    def result(self, stage: str) -> Result:
        return self.study.result(stage, self.record.keys[stage])

    def table(self, view: str) -> pl.LazyFrame:
        return Views(self.study, self.record).frame(view)

    def policy(self, role: Role, name: str) -> Policy:
        if policy := stored_policy(self.study, self.record, role, name):
            return policy
        path = self.study.folder.url(self.study.policy_path(role, name))
        raise InputError(f"{path} is missing or damaged. Restore it, or start over with --replace.")
