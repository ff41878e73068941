"""Finding each teammate and best response that the settings name, and the study's copies."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bte.games.base import Game
from bte.policies.catalogue import best_response_name, bundled_policies
from bte.policies.policy import Policy, load_mlp, user_policy_value
from bte.policies.user_policy import inspect
from bte.ppo.leagues import best_response_steps
from bte.user_code import is_reference
from bte_pipelines.config.jaxaht.heldout import HeldOut
from bte_pipelines.config.relocation import relocated
from bte_pipelines.config.settings import Request, is_weights_file
from bte_pipelines.engine.inputs import stored_policy
from bte_schemas.config import Learn, PipelineConfig, Teammate
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import CodeRecord, PolicyRecord, Role, StudyRecord
from bte_storage import Study

MAX_WEIGHTS_BYTES = 256 * 2**20
_TRAINED = "trained with"


@dataclass(frozen=True)
class Member:
    policy: Policy | None
    """None if it has yet to be trained."""
    source: str
    """Its name or file, or how the study trains it."""
    code: CodeRecord | None = None
    format_2_digest: str | None = None
    """What a study of that format stores for a user's function."""

    def record(self) -> PolicyRecord:
        assert self.policy
        return PolicyRecord(
            kind=self.policy.kind, digest=self.policy.digest(), source=self.source, code=self.code
        )


Roster = dict[Role, dict[str, Member]]


def learning(teammate: Teammate, config: PipelineConfig, game: Game) -> Learn | None:
    """How the study trains this teammate, if it does."""
    if teammate.learn or config.population.bundled or config.jaxaht:
        return teammate.learn
    return game.learned.get(teammate.policy or teammate.name)


def response_steps(teammate: Teammate, config: PipelineConfig, game: Game) -> int:
    warm = learning(teammate, config, game) is not None
    return config.population.steps or best_response_steps(game, warm)


def training_note(role: Role, teammate: Teammate, config: PipelineConfig, game: Game) -> str:
    if role == "teammates" and (recipe := learning(teammate, config, game)):
        return f"{_TRAINED} {recipe}"
    return f"{_TRAINED} population.steps {response_steps(teammate, config, game)}"


def resolve(request: Request, game: Game, check_code: bool = True) -> Roster:
    """Every policy. Without `check_code`, a user's function is taken to be the stored one."""
    finder, entries = _Finder(request, game, check_code), request.config.teammates
    teammates = {entry.name: finder.find("teammates", entry) for entry in entries}
    responses = {e.name: finder.find("best_responses", e, teammates[e.name]) for e in entries}
    return {"teammates": teammates, "best_responses": responses}


def load_teammate(source: str, config: PipelineConfig, game: Game) -> Policy:
    """A policy that is not on the roster. A user's module is looked for in the present folder."""
    here = config.model_copy(update={"code": str(Path.cwd())})
    policy = _Finder(Request(here, "", None), game).load("teammates", source).policy
    assert policy
    return policy


@dataclass(frozen=True)
class _Finder:
    request: Request
    game: Game
    check_code: bool = True

    @cached_property
    def bundled(self) -> dict[str, Policy]:
        return bundled_policies(self.game)

    @cached_property
    def held_out(self) -> HeldOut | None:
        settings = self.request.config.jaxaht
        return HeldOut(settings) if settings else None

    def find(self, role: Role, teammate: Teammate, against: Member | None = None) -> Member:
        """`against` is the teammate that a best response is for."""
        config, kept = self.request.config, self._kept(role, teammate, against)
        if kept and not self._can_change(role, teammate):
            return kept
        if source := self._source(role, teammate):
            return self.load(role, source)
        return kept or Member(None, training_note(role, teammate, config, self.game))

    def _source(self, role: Role, teammate: Teammate) -> str | None:
        config, own = self.request.config, teammate.policy or teammate.name
        trained = learning(teammate, config, self.game) is not None
        if role == "teammates":
            return None if trained else own
        if teammate.best_response or trained:
            return teammate.best_response
        if self.held_out and own in self.held_out.teammates:
            return self.held_out.response_to(own)
        ready = config.population.bundled and best_response_name(own) in self.bundled
        return best_response_name(own) if ready else None

    def load(self, role: Role, source: str) -> Member:
        entries = (
            {**self.held_out.teammates, **self.held_out.best_responses} if self.held_out else {}
        )
        if self.held_out and source in entries:
            return Member(self.held_out.load(entries[source], self.game), source)
        if is_weights_file(source):
            return Member(_read_weights(Path(source), self.game), source)
        if is_reference(source):
            folder = self.request.config.code
            found, code, earlier = inspect(source, folder, self.game)
            digest = user_policy_value(source, folder, earlier).digest()
            return Member(
                user_policy_value(source, folder, found.fingerprint), source, code, digest
            )
        if source not in self.bundled:
            raise InputError(
                f"Unknown {'teammate' if role == 'teammates' else 'best response'} "
                f"{source[:100]!r} for {self.game.name}. "
                + suggest(source, [*entries, *self.bundled])
            )
        return Member(self.bundled[source], source)

    def _can_change(self, role: Role, teammate: Teammate) -> bool:
        """Whether its source is still there and may have been edited, which must be noticed."""
        source = (teammate.policy if role == "teammates" else teammate.best_response) or ""
        if is_reference(source):
            return self.check_code
        if is_weights_file(source) and Path(source).exists():
            return True
        settings = self.request.config.jaxaht
        places = (
            (settings.settings, settings.best_responses or settings.root, settings.root)
            if settings
            else ("",)
        )
        return all(place and Path(place).exists() for place in places)

    def _kept(self, role: Role, teammate: Teammate, against: Member | None) -> Member | None:
        """A study that is run by name plays its own copies, whatever became of their sources."""
        if not (self.request.origin and (record := self._origin)):
            return None
        stored, config = record.policies[role].get(teammate.name), self.request.config
        if not stored or record.known_teammates.get(teammate.name) != teammate:
            return None
        terms = [(c.game, c.jaxaht, c.population.bundled) for c in (record.config, config)]
        if terms[0] != terms[1]:
            return None
        if stored.source.startswith(_TRAINED) and not self._trains_alike(record, teammate, against):
            return None
        policy = stored_policy(self.request.origin, record, role, teammate.name)
        return Member(policy, stored.source, stored.code) if policy else None

    def _trains_alike(
        self, record: StudyRecord, teammate: Teammate, against: Member | None
    ) -> bool:
        """Whether training would give what it gave the study that the settings came from."""
        then, now = record.config, self.request.config
        rules = self.game.version, self.game.facts
        if against and not (
            against.policy
            and against.policy.digest() == record.policies["teammates"][teammate.name].digest
        ):
            return False
        return (then.seed, then.population, record.game_version, record.user_game) == (
            now.seed,
            now.population,
            *rules,
        )

    @cached_property
    def _origin(self) -> StudyRecord | None:
        return relocated(self.request.origin) if self.request.origin else None


def damaged_policies(study: Study) -> list[str]:
    record = study.record()
    return [
        study.folder.url(study.policy_path(role, name))
        for role, entries in record.policies.items()
        for name in entries
        if not stored_policy(study, record, role, name)
    ]


def _read_weights(path: Path, game: Game) -> Policy:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Check the path.")
    if path.stat().st_size > MAX_WEIGHTS_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_WEIGHTS_BYTES >> 20} MiB for weights.")
    return load_mlp(path.read_bytes(), game, str(path))
