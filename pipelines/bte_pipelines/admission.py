"""Bringing a study up to new settings, unless they contradict what it stores."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bte.encoder.recipes import Recipe, choose_recipe
from bte.games import Game
from bte.seeding import RANDOM_SCHEME
from bte_pipelines.roster import Roster, stored_policy
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.record import ObsLayout, PolicyRecord, Role, StudyRecord
from bte_storage import Study

_METHODS = {"stats": 1, "train": 1, "encode": 1, "embed": 1, "report": 1}
"""Raise a stage's number when its code changes what it computes, so old results are not reused."""


def recipe_for(config: PipelineConfig, game: Game) -> Recipe:
    return choose_recipe(config.train, game, config.episodes.train * len(config.names) ** 2)


def result_keys(config: PipelineConfig, game: Game, study: str) -> dict[str, str]:
    """Within a study a name always means the same policy, so names stand in for the episodes."""
    keys: dict[str, str] = {}

    def key(stage: str, *inputs: Any) -> str:
        described = json.dumps([stage, _METHODS[stage], *inputs], sort_keys=True)
        keys[stage] = hashlib.sha256(described.encode()).hexdigest()[:12]
        return keys[stage]

    source, counts = [config.game, config.seed, config.names], config.episodes
    stats = key("stats", source, counts.model_dump())
    recipe = asdict(recipe_for(config, game))
    train = key("train", source, counts.train, counts.val, recipe, config.train.workers)
    embed = key("embed", key("encode", train, counts.test), config.embed.model_dump())
    key("report", study, stats, embed)
    return keys


def admit(study: Study, config: PipelineConfig, game: Game, roster: Roster, replace: bool) -> None:
    """Store the settings and a copy of every policy that exists so far."""
    if study.exists and replace:
        study.erase()
    policies: dict[Role, dict[str, PolicyRecord]] = {role: {} for role in roster}
    if study.exists and (before := study.record()).policies["teammates"]:
        if changes := list(_contradictions(before, config, game, roster)):
            more = f" (and {len(changes) - 1} more changes)" if len(changes) > 1 else ""
            raise InputError(
                f"Study {study.name!r} was made with {changes[0]}{more}. Use --name to start "
                "another study, or --replace to delete this one's contents."
            )
        policies = before.policies
    ready = [(r, name, m) for r in roster for name, m in roster[r].items() if m.policy]
    for role, name, member in ready:
        policies[role].setdefault(name, member.record())
    record = StudyRecord(
        game_version=game.version,
        random_scheme=RANDOM_SCHEME,
        obs=ObsLayout(dtype=game.obs_dtype, names=list(game.obs_names)),
        config=config,
        policies=policies,
        keys=result_keys(config, game, study.name),
    )
    study.save(record)
    for role, name, member in ready:
        if member.policy and not stored_policy(study, record, role, name):
            study.folder.publish(study.policy_path(role, name), member.policy.to_bytes())


def _contradictions(
    before: StudyRecord, config: PipelineConfig, game: Game, roster: Roster
) -> Iterator[str]:
    for what, old, new in (
        ("game", before.config.game, config.game),
        ("seed", before.config.seed, config.seed),
        ("game version", before.game_version, game.version),
        ("random scheme", before.random_scheme, RANDOM_SCHEME),
    ):
        if old != new:
            yield f"{what} {old}, not {new}"
            return
    for role, members in roster.items():
        for name, member in members.items():
            if not (stored := before.policies[role].get(name)):
                continue
            who = f"teammate {name!r}" if role == "teammates" else f"the best response to {name!r}"
            if member.policy:
                if member.policy.digest() != stored.digest:
                    yield f"other weights for {who}"
            elif stored.trained_steps is None:
                yield f"ready-made weights for {who}, which these settings would train"
            elif stored.trained_steps != member.trained_steps:
                yield f"population.steps {stored.trained_steps}, not {member.trained_steps}"
