"""What every stage is given."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import polars as pl

from bte.analysis.scale import UNLIMITED, Limits
from bte.encoder.recipes import Recipe, choose_recipe
from bte.encoder.task import Task
from bte.games.adapter import Outline, recall_game
from bte.games.base import Game
from bte.games.compact import Compact
from bte.games.registry import GAMES
from bte.policies.policy import Policy
from bte_pipelines.sources.rollouts.policies import stored_policy
from bte_schemas.config import MAX_TEAMMATES, SPLITS, PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.record import FORMAT_VERSION, ActionLayout, Role, StudyRecord
from bte_schemas.stages import stages_until
from bte_schemas.tables import EPISODES, GROUP, METRICS, PAIR, TRIAL_FACTORS, TRIAL_METRICS, TRIALS
from bte_storage import Study
from bte_storage.results import Result
from bte_storage.views import Views

_METHODS = {
    "stats": 2, "metrics": 1, "ceiling": 3, "roster": 2, "train": 3, "encode": 4, "embed": 3,
    "baseline": 2, "clusters": 2, "spies": 2, "compare": 2, "place": 3, "report": 4,
}  # fmt: skip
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
        known = self.record.game_version, self.record.user_game
        return GAMES.get(name) or recall_game(name, self.config.code, *known)

    @property
    def outline(self) -> Game:
        """The game for a stage that never steps it, which then needs none of the user's code."""
        record = self.record
        if not record.user_game:
            return self.game
        return Outline(
            name=self.config.game,
            version=record.game_version,
            facts=record.user_game,
            obs_dtype=record.obs.dtype,
            names=tuple(record.obs.names),
        )

    @cached_property
    def task(self) -> Task:
        pairs, imported = tuple(self.record.pairs), self.record.imported
        if imported:
            compact = Compact.without(imported.constants, len(self.record.obs.names))
            actions, sizes = imported.actions or ActionLayout(), tuple(self.record.counts("train"))
            return Task(pairs, compact, imported.longest, actions, sizes=sizes)
        return Task.of_game(self.outline, pairs)

    @cached_property
    def recipe(self) -> Recipe:
        recipe = choose_recipe(self.config.train, self.task, self.record.count("train"))
        given = self.record.imported and self.record.imported.classifier
        if given and self.config.train.recipe == "imported":
            return replace(recipe, name="imported", **given.model_dump())
        return recipe

    @property
    def distance_kind(self) -> Literal["exact", "learned", "mean-latent"]:
        if not self.record.imported:
            return "exact"
        return "learned" if self.recipe.name == "fast" and self.recipe.labels else "mean-latent"

    @property
    def untrained(self) -> list[str]:
        """The teammates that lack their own policy or a best response."""
        if self.record.imported:
            return []
        stored = self.record.policies.values()
        return [name for name in self.config.names if not all(name in role for role in stored)]

    @property
    def horizon(self) -> int:
        """The number of steps over which finished and unfinished episodes are compared."""
        return self.config.boxnet.max_steps if self.config.boxnet else self.task.longest

    @cached_property
    def limits(self) -> dict[str, Limits]:
        """What is known beforehand of the values that a metric can take."""
        trials, imported = self.record.of_trials, self.record.imported
        game = None if trials else self.task.game
        steps = (0 if trials else 1, max(imported.longest if imported else 0, self.horizon))
        if not (trials or (game and game.has_goal)):
            # Episodes that all have one length, and no goal to end them, were cut to it.
            lengths = self.table("episodes").select(pl.col("length").unique()).collect()["length"]
            steps = (lengths[0], lengths[0]) if len(lengths) == 1 else steps
        return {
            "converged": (0, 1),
            "episode_return": game.return_limits if game else UNLIMITED,
            **dict.fromkeys(["length", "responses", "responses_with_plan"], steps),
        }

    @cached_property
    def own_columns(self) -> list[str]:
        """The columns of an import's source that have one plain value for each episode."""
        trials = self.record.of_trials
        taken = {*EPISODES.names, *TRIALS.names * trials, "source_index"}
        if not trials and self.task.paired:
            taken.add("label")  # JaxAHT's name for the pair.
        return [
            name
            for name, kind in self.table("episodes").collect_schema().items()
            if name not in taken
            and not name.startswith(("_", "^"))
            and name != "*"
            and not kind.is_nested()
            and kind != pl.Binary
        ]

    @cached_property
    def factors(self) -> list[str]:
        """The columns of `episodes` that it can be compared by."""
        trials = self.record.of_trials
        ours = TRIAL_FACTORS if trials else [*(PAIR if self.task.paired else PAIR[:1]), "split"]
        theirs = [n for n in self.own_columns if n not in {*METRICS.names, *TRIAL_METRICS}]
        # A column with a value for each episode is an ID or a measurement.
        most = (
            MAX_TEAMMATES
            if trials
            else min(MAX_TEAMMATES, sum(map(self.record.count, SPLITS)) // 2)
        )
        levels = self.table("episodes").select(pl.col(name).n_unique() for name in theirs).collect()
        return [*ours, *(name for name in theirs if levels[name].item() <= most)]

    def with_groups(self, episodes: pl.LazyFrame) -> pl.LazyFrame:
        """With the column GROUP, where the study's episodes come in groups."""
        episodes = episodes.drop(GROUP, strict=False)
        if not (column := self.record.group):
            return episodes
        groups = self.table("episodes").select(
            "episode_id", pl.col(column).cast(pl.String).alias(GROUP)
        )
        return episodes.join(groups, on="episode_id", maintain_order="left")

    def stages_until(self, last: str) -> list[str]:
        record = self.record
        return stages_until(last, record.of_trials, bool(record.imported), record.labelled)

    def keyed(self) -> StudyRecord:
        """Within a study a name always means the same episodes, so names stand in for them."""
        record, config, keys = self.record, self.config, {}

        def key(name: str, *inputs: Any) -> str:
            stage = name.partition("/")[0]
            described = json.dumps([stage, _METHODS[stage], *inputs], sort_keys=True)
            keys[name] = hashlib.sha256(described.encode()).hexdigest()[:12]
            return keys[name]

        source, counts = [config.game, config.seed, config.names], config.episodes
        metrics = key("metrics", source, counts.model_dump(), record.trial_runs, self.horizon)
        for asked in record.all_comparisons:
            key(f"compare/{asked.by}", self.study.name, metrics, asked.model_dump())
        if record.of_trials:
            spies = key("spies", metrics, record.sentence_model_checksum)
            key("report", spies, keys["compare/condition"])
        else:
            stats = key("stats", source, counts.model_dump())
            recipe, workers = asdict(self.recipe), config.train.workers
            encode = key(
                "encode",
                key("train", source, counts.train, counts.val, recipe, workers),
                counts.test,
            )
            distances = encode if record.imported else key("ceiling", source, counts.test)
            embed = key("embed", encode, distances, config.embed.model_dump())
            beside = key("baseline", stats) if record.labelled else key("clusters", encode)
            key("report", self.study.name, embed, beside, key("roster", stats, distances))
            for name, digest in record.placements.items():
                key(f"place/{name}", embed, distances, name, digest)
        return record.model_copy(update={"keys": keys, "format_version": FORMAT_VERSION})

    def amend(self, **fields: Any) -> None:
        """Change the record, and with it the keys that depend on those fields."""
        for name, value in fields.items():
            setattr(self.record, name, value)
        self.record.keys = self.keyed().keys
        self.study.save(self.record)

    def renew_keys(self, *names: str) -> None:
        """Only these, so that results of an earlier bte's methods stay in view."""
        present = self.keyed().keys
        self.record.keys |= {name: present[name] for name in names}
        self.record.format_version = FORMAT_VERSION

    def amend_keys(self, *names: str) -> None:
        self.renew_keys(*names)
        self.study.save(self.record)

    def result(self, name: str) -> Result:
        return self.study.result(name.partition("/")[0], self.record.keys[name])

    @property
    def views(self) -> Views:
        return Views(self.study, self.record, trusted=True)

    def table(self, view: str) -> pl.LazyFrame:
        return self.views.frame(view)

    def policy(self, role: Role, name: str) -> Policy:
        if policy := stored_policy(self.study, self.record, role, name):
            return policy
        path = self.study.folder.url(self.study.policy_path(role, name))
        raise InputError(f"{path} is missing or damaged. Restore it, or start over with --replace.")
