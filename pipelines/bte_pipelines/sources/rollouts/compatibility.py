"""Bringing a study up to new settings, unless they contradict what it stores."""

import dataclasses
from functools import partial

from bte.games.adapter import load_game
from bte.games.base import Game
from bte.games.registry import GAMES
from bte.seeding import RANDOM_SCHEME
from bte.user_code import is_reference
from bte_pipelines.config.relocation import home_of, modules_named
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.inputs import Inputs, stored_policy
from bte_pipelines.engine.missing import checked_shards, missing_shards
from bte_pipelines.engine.plan import Plan, keyed
from bte_pipelines.engine.source import Admit
from bte_pipelines.progress import say
from bte_pipelines.sources.rollouts.contradictions import contradictions
from bte_pipelines.sources.rollouts.policies import Roster, resolve
from bte_schemas.config import BOXNET, PipelineConfig, Teammate
from bte_schemas.errors import ContradictionError, InputError, UnloadableCodeError, suggest
from bte_schemas.record import ObsLayout, StudyRecord, UserGame
from bte_storage import Study


def admission(request: Request, study: Study, replace: bool, until: str) -> Admit:
    config, origin = request.config, request.origin
    if config.train.recipe == "imported":
        raise InputError(
            "train.recipe is 'imported', but this is not an imported study. Use 'fast'."
        )
    # A study's name means its stored episodes, and a file means the code that it names.
    if origin and not replace and (admit := _without_code(request, study, until)):
        return admit
    try:
        return with_code(request)
    except UnloadableCodeError as error:
        if replace or not (admit := _without_code(request, study, until)):
            raise
        say("note", f"{error} Going on without it, as there is nothing to play.")
        return admit


def with_code(request: Request) -> Admit:
    config = request.config
    if request.origin and modules_named(config):
        say("note", f"Loading your code from {config.code}.")
    game = _find_game(config, request.origin.record().user_game if request.origin else None)
    return partial(_admit, config, game, resolve(request, game))


def _without_code(request: Request, study: Study, until: str) -> Admit | None:
    """An admission that loads no user's code, if no stage up to `until` has a use for it."""
    config = request.config
    if not (modules_named(config) and study.exists):
        return None
    before = study.record()
    if (
        (before.config.game, before.config.seed) != (config.game, config.seed)
        or (is_reference(config.game) and not before.user_game)
        or any(
            _code_of(before.known_teammates.get(e.name)) != _code_of(e) for e in config.teammates
        )
    ):
        return None
    inputs = Inputs.of(study, keyed(study, before.model_copy(update={"config": config})))
    playing = [stage for stage in Plan(inputs.capabilities).until(until) if stage.plays(inputs)]
    if (
        inputs.untrained
        or any(stage.output(study, inputs.record).damaged() for stage in playing)
        or any(missing_shards(inputs, checked_shards(study, inputs)))
    ):
        return None
    outline = inputs.task.game
    assert outline
    roster = resolve(dataclasses.replace(request, origin=study), outline, check_code=False)
    return partial(_admit, config, outline, roster)


def _code_of(entry: Teammate | None) -> list[str]:
    return list(filter(is_reference, entry.sources)) if entry else []


def _find_game(config: PipelineConfig, known: UserGame | None) -> Game:
    if is_reference(config.game):
        return load_game(config.game, config.code, known)
    if config.game not in GAMES:
        raise InputError(
            f"Unknown game {config.game[:100]!r}. {suggest(config.game, [*GAMES, BOXNET])}"
        )
    return GAMES[config.game]


def _admit(config: PipelineConfig, game: Game, roster: Roster, study: Study) -> None:
    """Store the settings and a copy of every policy that exists so far."""
    facts = game.facts
    record = StudyRecord(
        game_version=game.version,
        random_scheme=RANDOM_SCHEME,
        obs=ObsLayout(dtype=game.obs_dtype, names=list(game.obs_names)),
        config=config,
        stores_partner_obs=bool(facts),
    )
    if study.exists and (before := study.record()).names - {""}:
        if changes := list(contradictions(study, before, config, game, roster)):
            more = f" (and {len(changes) - 1} more changes)" if len(changes) > 1 else ""
            raise ContradictionError(study.name, changes[0] + more, bool(before.imported))
        record = before.model_copy(update={"config": config, "entries": before.known_teammates})
    record.entries, record.user_game = record.known_teammates, facts
    record.home = home_of(study, config) or record.home
    ready = [(r, name, m) for r in roster for name, m in roster[r].items() if m.policy]
    for role, name, member in ready:
        # A user's function that still plays the same can have a newer fingerprint.
        if member.code or name not in record.policies[role]:
            record.policies[role][name] = member.record()
    study.save(keyed(study, record))
    for role, name, member in ready:
        if member.policy and not stored_policy(study, record, role, name):
            study.folder.publish(study.policy_path(role, name), member.policy.to_bytes())
