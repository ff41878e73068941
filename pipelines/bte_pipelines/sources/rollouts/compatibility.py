"""Bringing a study up to new settings, unless they contradict what it stores."""

import dataclasses
from collections.abc import Iterator
from functools import partial

from bte.games.adapters.loading import load_game
from bte.games.base import Game
from bte.games.registry import GAMES
from bte.games.reseated import reseated
from bte.policies.loading import try_out
from bte.policies.policy import ONNX
from bte.seeding import RANDOM_SCHEME
from bte_pipelines.config.relocation import home_of, modules_named, relocated
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.inputs import Inputs, game_choice, stored_policy
from bte_pipelines.engine.missing import checked_shards, missing_shards
from bte_pipelines.engine.plan import Plan, keyed
from bte_pipelines.engine.source import Admit
from bte_pipelines.progress import say
from bte_pipelines.sources.rollouts.contradictions import contradictions
from bte_pipelines.sources.rollouts.egos import (
    Runs,
    jaxaht_bounds,
    named_runs,
    remember,
    stored_runs,
)
from bte_pipelines.sources.rollouts.loading import player_name, refusing
from bte_pipelines.sources.rollouts.policies import Roster, resolve, seats_of
from bte_schemas.config import BOXNET, GIVEN, PipelineConfig, Teammate, is_reference
from bte_schemas.errors import ContradictionError, InputError, UnloadableCodeError, suggest
from bte_schemas.record import ObsLayout, Role, StudyRecord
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
        return with_code(request, _earlier_partners(request, study, replace))
    except UnloadableCodeError as error:
        if replace or not (admit := _without_code(request, study, until)):
            raise
        say("note", f"{error} Going on without it, as there is nothing to play.")
        return admit


def with_code(request: Request, earlier: Role | None) -> Admit:
    config = request.config
    if request.origin and modules_named(config) - {GIVEN}:
        say("note", f"Loading your code from {config.code}.")
    game = _find_game(config)
    roster, egos = resolve(request, game, earlier), named_runs(request, game)
    return partial(_admit, config, game, roster, egos, True)


def _earlier_partners(request: Request, study: Study, replace: bool) -> Role | None:
    """The kind that the study took by default, which it keeps as teammates come and go."""
    if replace or not study.exists:
        return None
    before = study.record()
    return before.partner_role if before.names - {""} and not before.config.partners else None


def _without_code(request: Request, study: Study, until: str) -> Admit | None:
    """An admission that loads no user's code, if no stage up to `until` has a use for it."""
    config = request.config
    egos = named_runs(request, None)
    if not (modules_named(config) and study.exists) or (config.egos and egos is None):
        return None
    before = study.record()
    entries: list[tuple[Role, Teammate]] = [("teammates", entry) for entry in config.teammates]
    entries += [("partners", entry) for entry in config.fixed_partners]
    if (
        _terms(before.config) != _terms(config)
        or (is_reference(config.game) and not before.user_game)
        or any(_code_of(before.known(role).get(e.name)) != _code_of(e) for role, e in entries)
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
    from_study = dataclasses.replace(request, origin=study)
    roster = resolve(from_study, outline, before.partner_role, False)
    return partial(_admit, config, outline, roster, {} if config.egos == {} else egos, False)


def _terms(config: PipelineConfig) -> object:
    partners = "a list" if config.fixed_partners else config.partners
    return config.game, config.seed, config.seat, config.time_limit, config.reward, partners


def _code_of(entry: Teammate | None) -> object:
    return entry if entry and any(map(is_reference, entry.sources)) else None


def _find_game(config: PipelineConfig) -> Game:
    if is_reference(config.game):
        return load_game(game_choice(config))
    if config.game not in GAMES:
        raise InputError(
            f"Unknown game {config.game[:100]!r}. {suggest(config.game, [*GAMES, BOXNET])} "
            "For any other, name a function that returns it, as module:function."
        )
    return reseated(GAMES[config.game], config.seat)


def _admit(
    config: PipelineConfig,
    game: Game,
    roster: Roster,
    egos: Runs | None,
    loaded: bool,
    study: Study,
) -> None:
    """Store the settings and a copy of every policy that exists so far."""
    record = StudyRecord(
        game_version=game.version,
        random_scheme=RANDOM_SCHEME,
        obs=ObsLayout(dtype=game.obs_dtype, names=list(filter(None, game.obs_names))),
        config=config,
        partner_role=roster.partner_role,
        stores_partner_obs=bool(game.facts) and game.seats > 1,
        stores_final_obs=True,
    )
    if study.exists and (before := study.record()).names - {""}:
        if changes := list(contradictions(study, before, config, game, roster)):
            more = f" (and {len(changes) - 1} more changes)" if len(changes) > 1 else ""
            raise ContradictionError(study.name, changes[0] + more, bool(before.imported))
        if not config.evaluate.episodes:
            config = config.model_copy(update={"evaluate": before.config.evaluate})
        kept = {"config": config, "entries": before.known_teammates, "game_version": game.version}
        record = before.model_copy(update=kept)
        # Only a run that has loaded the code can have brought it mended.
        record.failed_in_user_code &= not loaded
    else:
        for note in _about(game, config):
            say("note", note)
    if egos is None:
        egos = stored_runs(study, relocated(study)) if study.exists else {}
    remember(study, record, egos)
    record.bounds |= dict(jaxaht_bounds(config))
    record.entries, record.user_game = record.known_teammates, game.facts
    record.home = home_of(study, config) or record.home
    ready = [(r, n, m) for r, some in roster.members.items() for n, m in some.items() if m.policy]
    for role, name, member in ready:
        new, seats = name not in record.policies[role], seats_of(role, roster.partner_role, game)
        if new and member.policy and (member.code or member.policy.kind == ONNX):
            with refusing(player_name(role, name), game, seats):
                try_out(member.policy, game, seats)
        # A user's function that still plays the same can have a newer fingerprint.
        if new or member.code:
            record.policies[role][name] = member.record()
    study.save(keyed(study, record))
    for role, name, member in ready:
        if member.policy and not stored_policy(study, record, role, name):
            study.folder.publish(study.policy_path(role, name), member.policy.to_bytes())


def _about(game: Game, config: PipelineConfig) -> Iterator[str]:
    if game.facts and game.facts.reward == "teammate" and not config.reward:
        yield "The seats' rewards add up to 0, so returns are the teammate's own."
    if game.facts and game.facts.reuse == "unrepeatable":
        yield (
            "The environment plays otherwise each time, whatever its seed. So its episodes are "
            "played one at a time, and a lost one is replaced by another."
        )
