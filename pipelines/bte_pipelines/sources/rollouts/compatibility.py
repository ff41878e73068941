"""Bringing a study up to new settings, unless they contradict what it stores."""

import dataclasses
from collections.abc import Callable
from functools import partial

from bte.games.adapter import load_game
from bte.games.base import Game
from bte.games.registry import GAMES
from bte.seeding import RANDOM_SCHEME
from bte.user_code import is_reference
from bte_pipelines.config.relocation import home_of, modules_named
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.inputs import Job
from bte_pipelines.progress import say
from bte_pipelines.sources.importers.actions import action_layout
from bte_pipelines.sources.importers.recording import require_training_episodes
from bte_pipelines.sources.importers.splitting import nested_group
from bte_pipelines.sources.rollouts.contradictions import contradictions
from bte_pipelines.sources.rollouts.policies import Roster, resolve, stored_policy
from bte_pipelines.sources.trials.compatibility import admit_trials, check_trials
from bte_pipelines.stages import collect
from bte_schemas.config import BOXNET, SPLITS, PipelineConfig, Teammate
from bte_schemas.errors import ContradictionError, InputError, UnloadableCodeError, suggest
from bte_schemas.record import ObsLayout, StudyRecord, UserGame
from bte_storage import Study
from bte_storage.views import Views

Admit = Callable[[Study], None]


def prepare(request: Request, study: Study, replace: bool, until: str) -> Admit:
    """Check all that needs no lock, and return what brings a study up to the settings."""
    config, origin = request.config, request.origin
    if origin and request.imported:
        if replace or study.name != origin.name:
            raise InputError(
                f"Study {origin.name!r} was imported, so --name and --replace could not make its "
                "episodes again. Use them with `bte import`."
            )
        return partial(readmit_import, config)
    if config.game == BOXNET:
        check_trials(config)
        return partial(admit_trials, config)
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
    """None unless the study has a user's code, and no stage up to `until` has a use for it."""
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
    job = Job(study, Job(study, before.model_copy(update={"config": config})).keyed())
    playing = {"ceiling"}
    if job.recipe.partner_view and not before.stores_partner_obs:
        playing |= {"train", "encode"}
    if (
        job.untrained
        or any(job.result(stage).damaged() for stage in playing & set(job.stages_until(until)))
        or collect.has_work(job)
    ):
        return None
    roster = resolve(dataclasses.replace(request, origin=study), job.outline, check_code=False)
    return partial(_admit, config, job.outline, roster)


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
    study.save(Job(study, record).keyed())
    for role, name, member in ready:
        if member.policy and not stored_policy(study, record, role, name):
            study.folder.publish(study.policy_path(role, name), member.policy.to_bytes())


def readmit_import(config: PipelineConfig, study: Study) -> None:
    """An imported study can be subset and trained in other ways, but cannot grow."""
    before = study.record()
    assert before.imported
    known = sorted({entry.teammate for entry in before.imported.classes})
    for name in set(config.names) - set(known):
        raise InputError(f"Study {study.name!r} has no teammate {name!r}. {suggest(name, known)}")
    for key in ("game", "jaxaht", "population", "llm"):
        if getattr(config, key) != getattr(before.config, key):
            raise InputError(f"Study {study.name!r} was imported, so `{key}` does not apply to it.")
    for split in SPLITS[-1:] if before.of_trials else SPLITS:
        most = max(entry.counts[split] for entry in before.imported.classes)
        if config.episodes.of(split) > max(most, 1):
            raise InputError(
                f"Study {study.name!r} was imported, so episodes.{split} cannot exceed {most}."
            )
    if before.imported.actions is None and not before.of_trials:
        episodes = Views(study, before).frame("stored_episodes")
        before.imported.actions = action_layout(episodes)
        plain = [name for name, kind in episodes.collect_schema().items() if not kind.is_nested()]
        before.imported.group = nested_group(episodes.select(plain).collect())
    job = Job(study, before.model_copy(update={"config": config}))
    if config.train.reads == "actions" and not job.task.actions.seats:
        raise InputError(
            f"train.reads is 'actions', but study {study.name!r} has none. Import them, or set "
            "train.reads=observations."
        )
    if config.train.recipe == "paper" and len(job.task.pairs) < 2:
        raise InputError("train.recipe is 'paper', which needs two classes or more. Use 'fast'.")
    if config.train.recipe == "imported" and not (
        before.imported.classifier and config.names == known
    ):
        raise InputError(
            "train.recipe is 'imported', which needs an imported classifier and all its teammates. "
            "Add --set train.recipe=fast."
        )
    if not before.of_trials and not (
        job.record.count("train")
        and job.record.count("test")
        and (job.record.count("val") or max(job.record.counts("train")) > 1)
    ):
        raise InputError("These settings leave nothing to train, validate or test on. Select more.")
    if not before.of_trials:
        require_training_episodes(job.record, "set train.labels=false")
    study.save(job.keyed())
