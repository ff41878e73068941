"""Bringing a study up to new settings, unless they contradict what it stores."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bte.games import GAMES, Game
from bte.games.adapter import load_game
from bte.seeding import RANDOM_SCHEME
from bte.user_code import is_reference
from bte_pipelines.importers.actions import action_layout
from bte_pipelines.job import Job
from bte_pipelines.roster import Roster, resolve, stored_policy
from bte_pipelines.settings import Request
from bte_pipelines.trials.admission import admit_trials, check_trials
from bte_schemas.config import BOXNET, SPLITS, PipelineConfig
from bte_schemas.errors import ContradictionError, InputError, suggest
from bte_schemas.record import ObsLayout, PolicyRecord, Role, StudyRecord
from bte_storage import Study


def prepare(request: Request, study: Study, replace: bool) -> Callable[[Study], None]:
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
    game = find_game(config)
    return partial(admit, config, game, resolve(request, game))


def find_game(config: PipelineConfig) -> Game:
    if config.train.recipe == "imported":
        raise InputError(
            "train.recipe is 'imported', but this is not an imported study. Use 'fast'."
        )
    if is_reference(config.game):
        return load_game(config.game, config.code)
    if config.game not in GAMES:
        raise InputError(
            f"Unknown game {config.game[:100]!r}. {suggest(config.game, [*GAMES, BOXNET])}"
        )
    return GAMES[config.game]


def admit(config: PipelineConfig, game: Game, roster: Roster, study: Study) -> None:
    """Store the settings and a copy of every policy that exists so far."""
    policies: dict[Role, dict[str, PolicyRecord]] = {role: {} for role in roster}
    asked: dict[str, Any] = {}
    if study.exists and (before := study.record()).names - {""}:
        if changes := list(_contradictions(before, config, game, roster)):
            more = f" (and {len(changes) - 1} more changes)" if len(changes) > 1 else ""
            raise ContradictionError(study.name, changes[0] + more, bool(before.imported))
        policies = before.policies
        asked = {"comparisons": before.comparisons, "placements": before.placements}
    ready = [(r, name, m) for r in roster for name, m in roster[r].items() if m.policy]
    for role, name, member in ready:
        policies[role].setdefault(name, member.record())
    record = StudyRecord(
        game_version=game.version,
        random_scheme=RANDOM_SCHEME,
        obs=ObsLayout(dtype=game.obs_dtype, names=list(game.obs_names)),
        config=config,
        policies=policies,
        **asked,
    )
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
        before.imported.actions = action_layout(Job(study, before).table("stored_episodes"))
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
    study.save(job.keyed())


def _contradictions(
    before: StudyRecord, config: PipelineConfig, game: Game, roster: Roster
) -> Iterator[str]:
    for what, old, new in (
        ("game", before.config.game, config.game),
        ("seed", before.config.seed, config.seed),
        (f"{config.game} at version", before.game_version, game.version),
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
            if not member.policy:
                if stored.source != member.source:
                    yield f"{stored.source!r} as {who}, not one {member.source}"
            elif member.policy.digest() != stored.digest:
                what = "source code" if is_reference(member.policy.kind) else "weights"
                if member.policy.kind.partition("+")[0] == stored.kind.partition("+")[0] and (
                    member.policy.kind != stored.kind
                ):
                    what = "sampling or activation"
                yield f"other {what} for {who}"
