"""What a stage is given to read: the settings, the episodes and the tables that it declared."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import polars as pl
import pyarrow as pa

from bte.encoder.recipes import Recipe, choose_recipe
from bte.encoder.task import Task
from bte.games.adapters.loading import Choice, recall_game
from bte.games.base import Game
from bte.games.compact import Compact
from bte.games.registry import GAMES
from bte.games.reseated import reseated
from bte.policies.policy import Policy
from bte_pipelines.engine.capabilities import (
    CHANCES,
    ENERGY,
    GROUPS,
    LABELS,
    NO_CHANCES,
    NO_LABELS,
    POLICIES,
    Capability,
)
from bte_pipelines.engine.source import Source, source_of
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.record import ActionLayout, PolicyRecord, Role, RunRecord, StudyRecord
from bte_storage import Shard, Study
from bte_storage.results import Result
from bte_storage.study import IMPORTED_CHECKPOINT
from bte_storage.views import Views


@dataclass(frozen=True)
class Inputs:
    _study: Study
    record: StudyRecord
    source: Source
    readable: Collection[str] | None = None
    """The stages whose results it may read. None for all."""

    @classmethod
    def of(cls, study: Study, record: StudyRecord | None = None) -> "Inputs":
        record = record or study.record()
        return cls(study, record, source_of(record.config, bool(record.imported)))

    def __reduce__(self) -> tuple[object, ...]:
        # Without the cached game, which a worker can load only once it has the user's code.
        return Inputs, (self._study, self.record, self.source, self.readable)

    @property
    def name(self) -> str:
        return self._study.name

    @property
    def config(self) -> PipelineConfig:
        return self.record.config

    @cached_property
    def capabilities(self) -> set[Capability]:
        game, labels = self.source.game(self), LABELS if self.record.labelled else NO_LABELS
        optional = {ENERGY: game and game.energy, GROUPS: self.record.group}
        exact = POLICIES in self.source.capabilities and self.record.gives_chances
        return {
            *self.source.capabilities,
            labels,
            CHANCES if exact else NO_CHANCES,
            *filter(optional.get, optional),
        }

    def has(self, capability: Capability) -> bool:
        return capability in self.capabilities

    @property
    def game(self) -> Game:
        """The game with its rules, which can be a user's code."""
        if game := GAMES.get(self.config.game):
            return reseated(game, self.config.seat)
        return recall_game(
            game_choice(self.config), self.record.game_version, self.record.user_game
        )

    @cached_property
    def task(self) -> Task:
        pairs, imported = tuple(self.record.pairs), self.record.imported
        if game := self.source.game(self):
            return Task.of_game(game, pairs)
        assert imported
        compact = Compact.without(
            imported.constants, len(self.record.obs.names) + len(imported.fillers)
        )
        actions, sizes = imported.actions or ActionLayout(), tuple(self.record.counts("train"))
        return Task(pairs, compact, imported.longest, actions, sizes=sizes)

    @cached_property
    def recipe(self) -> Recipe:
        recipe = choose_recipe(self.config.train, self.task, self.record.count("train"))
        given = self.record.imported and self.record.imported.classifier
        if given and self.config.train.recipe == "imported":
            return replace(recipe, name="imported", **given.model_dump())
        return recipe

    @property
    def distance_kind(self) -> Literal["exact", "learned", "mean-latent"]:
        if self.has(CHANCES):
            return "exact"
        return "learned" if self.recipe.name == "fast" and self.recipe.labels else "mean-latent"

    @property
    def untrained(self) -> list[tuple[Role, str]]:
        """The policies that the settings need and the study lacks."""
        players = self.record.players * self.has(POLICIES)
        return [(role, name) for role, name in players if name not in self.record.policies[role]]

    @property
    def horizon(self) -> int:
        """The number of steps over which finished and unfinished episodes are compared."""
        return self.config.boxnet.max_steps if self.config.boxnet else self.task.longest

    def table(self, view: str) -> pl.LazyFrame:
        return self._views(view).frame(view)

    def is_ready(self, view: str) -> bool:
        views = Views(self._study, self.record)
        return view in views.declared and views.is_ready(view)

    def parts(self, view: str) -> Iterator[pl.LazyFrame]:
        """A derived table, a file at a time."""
        return (self._study.folder.scan([url]) for url in self._views(view).urls(view))

    def result(self, view: str, variant: str = "") -> Result:
        """The folder of the stage that writes a view, for its other files."""
        stage = self._views(view).stage(view)
        return self._study.result(
            stage, self.record.keys[f"{stage}/{variant}" if variant else stage]
        )

    def shards(self) -> list[Shard]:
        return self._study.selected_shards(self.record)

    def read(
        self, shard: Shard, columns: Sequence[str] | None, per_pair: int | None = None
    ) -> pa.Table:
        """A shard can hold more episodes than the settings, or `per_pair`, ask for."""
        asked = self.config.episodes.of(shard.split) if per_pair is None else per_pair
        return self._study.read_shard(shard, columns).slice(0, asked - shard.first)

    def policy(self, role: Role, name: str) -> Policy:
        if policy := stored_policy(self._study, self.record, role, name):
            return policy
        path = self._study.folder.url(self._study.policy_path(role, name))
        raise InputError(f"{path} is missing or damaged. Restore it, or start over with --replace.")

    def guest_policy(self, run: RunRecord) -> Policy:
        if policy := stored_run(self._study, run):
            return policy
        path = self._study.folder.url(self._study.policy_path("guests", run.digest))
        raise InputError(f"{path} is missing or damaged. Give {run.source} again.")

    def sibling(self, name: str) -> "Inputs":
        if not (study := self._study.sibling(name)).exists:
            raise InputError(f"The lake has no study {name!r}.")
        return Inputs.of(study)

    def imported_classifier(self) -> bytes:
        if not (weights := self._study.imported_classifier(self.record)):
            lost = self._study.folder.url(IMPORTED_CHECKPOINT)
            raise InputError(f"{lost} is damaged or missing. {self.record.remedy}")
        return weights

    def _views(self, view: str) -> Views:
        views = Views(self._study, self.record, trusted=True)
        if self.readable is not None and views.stage(view) not in ("collect", *self.readable):
            raise LookupError(f"This stage reads {view!r}, which is not among its `needs`.")
        return views


def game_choice(config: PipelineConfig) -> Choice:
    return Choice(config.game, config.code, config.seat, config.time_limit, config.reward)


def stored_policy(study: Study, record: StudyRecord, role: Role, name: str) -> Policy | None:
    """The study's own copy, unless it is missing or damaged."""
    if not (entry := record.policies[role].get(name)):
        return None
    return _read_policy(study, study.policy_path(role, name), entry, record.config.code)


def stored_run(study: Study, run: RunRecord) -> Policy | None:
    return _read_policy(study, study.policy_path("guests", run.digest), run, run.folder)


def _read_policy(study: Study, path: str, entry: PolicyRecord, folder: str) -> Policy | None:
    if (params := study.policy_params(path, entry)) is None:
        return None
    args = None if entry.args is None else json.dumps(entry.args, sort_keys=True)
    return Policy(entry.kind, params, folder, args)
