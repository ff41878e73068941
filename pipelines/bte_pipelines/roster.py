"""Finding each teammate and best response that the settings name, and the study's copies."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from bte.games import Game
from bte.policies.catalogue import best_response_name, bundled_policies
from bte.policies.policy import Policy, load_mlp
from bte_pipelines.settings import Request, is_weights_file
from bte_schemas.config import Teammate
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import PolicyRecord, Role, StudyRecord
from bte_storage import Study

MAX_WEIGHTS_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Member:
    policy: Policy | None
    """None for a best response that has yet to be trained."""
    trained_steps: int | None = None

    def record(self) -> PolicyRecord:
        assert self.policy
        return PolicyRecord(
            kind=self.policy.kind, digest=self.policy.digest(), trained_steps=self.trained_steps
        )


Roster = dict[Role, dict[str, Member]]


def resolve(request: Request, game: Game) -> Roster:
    bundled, population = bundled_policies(game), request.config.population
    origin = request.origin and (request.origin, request.origin.record())

    def find(role: Role, teammate: Teammate, source: str | None) -> Member:
        on_disk = source and is_weights_file(source) and Path(source).exists()
        if origin and not on_disk and (kept := _unchanged(*origin, request, role, teammate)):
            return kept
        if source is None:
            return Member(None, population.steps)
        if is_weights_file(source):
            return Member(_read_weights(Path(source), game))
        if source not in bundled:
            raise InputError(
                f"Unknown {'teammate' if role == 'teammates' else 'best response'} "
                f"{source[:100]!r} for {game.name}. {suggest(source, bundled)}"
            )
        return Member(bundled[source])

    roster: Roster = {"teammates": {}, "best_responses": {}}
    for teammate in request.config.teammates:
        source, response = teammate.policy or teammate.name, teammate.best_response
        if not response and population.bundled and best_response_name(source) in bundled:
            response = best_response_name(source)
        roster["teammates"][teammate.name] = find("teammates", teammate, source)
        roster["best_responses"][teammate.name] = find("best_responses", teammate, response)
    return roster


def stored_policy(study: Study, record: StudyRecord, role: Role, name: str) -> Policy | None:
    """The study's own copy, unless it is missing or damaged."""
    with suppress(KeyError, FileNotFoundError, SafetensorError):
        entry = record.policies[role][name]
        policy = Policy.from_bytes(entry.kind, study.folder.read(study.policy_path(role, name)))
        if policy.digest() == entry.digest:
            return policy
    return None


def damaged_policies(study: Study) -> list[str]:
    record = study.record()
    return [
        study.folder.url(study.policy_path(role, name))
        for role, entries in record.policies.items()
        for name in entries
        if not stored_policy(study, record, role, name)
    ]


def _unchanged(
    origin: Study, record: StudyRecord, request: Request, role: Role, teammate: Teammate
) -> Member | None:
    """A study that is run by name plays its own copies, whatever became of their sources."""
    before, now = record.config, request.config
    if teammate not in before.teammates or before.game != now.game:
        return None
    if role == "best_responses" and before.population != now.population:
        return None
    if policy := stored_policy(origin, record, role, teammate.name):
        return Member(policy, record.policies[role][teammate.name].trained_steps)
    return None


def _read_weights(path: Path, game: Game) -> Policy:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Check the path.")
    if path.stat().st_size > MAX_WEIGHTS_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_WEIGHTS_BYTES >> 20} MiB for weights.")
    return load_mlp(path.read_bytes(), game, str(path))
