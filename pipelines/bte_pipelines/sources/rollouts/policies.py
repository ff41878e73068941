"""Finding each teammate and partner that the settings name, and the study's copies."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bte.games.base import TEAMMATE, Game
from bte.policies.catalogue import best_response_name
from bte.ppo.leagues import best_response_steps
from bte_pipelines.config.entries import is_weights_file
from bte_pipelines.config.relocation import relocated
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.inputs import stored_policy
from bte_pipelines.progress import say
from bte_pipelines.sources.rollouts.loading import Loader, Member, player_name
from bte_schemas.config import (
    Learn,
    PipelineConfig,
    PolicySource,
    Teammate,
    is_reference,
    sources_in,
)
from bte_schemas.errors import InputError
from bte_schemas.record import Role, StudyRecord

_TRAINED = "trained with"


@dataclass(frozen=True)
class Roster:
    members: dict[Role, dict[str, Member]]
    partner_role: Role | None


def seats_of(role: Role, partner_role: Role | None, game: Game) -> range:
    """Those that a policy fills."""
    if role != "teammates":
        return range(TEAMMATE + 1, game.seats)
    return range(game.seats if partner_role == "teammates" else 1)


def learning(teammate: Teammate, config: PipelineConfig, game: Game) -> Learn | None:
    """How the study trains this teammate, if it does."""
    if teammate.learn or config.population.bundled or config.jaxaht:
        return teammate.learn
    return game.learned.get(str(teammate.policy or teammate.name))


def response_steps(teammate: Teammate, config: PipelineConfig, game: Game) -> int:
    warm = learning(teammate, config, game) is not None
    return config.population.steps or best_response_steps(game, warm)


def training_note(role: Role, teammate: Teammate, config: PipelineConfig, game: Game) -> str:
    if role != "best_responses" and (recipe := learning(teammate, config, game)):
        return f"{_TRAINED} {recipe}"
    return f"{_TRAINED} population.steps {response_steps(teammate, config, game)}"


def resolve(
    request: Request, game: Game, earlier: Role | None = None, check_code: bool = True
) -> Roster:
    """Every policy. Without `check_code`, a user's function is taken to be the stored one.

    `earlier` is the kind of partner that the study has had, which is then its default.
    """
    config = request.config
    role = _partner_role(config, game, earlier)
    finder = _Finder(request, game, role, check_code)
    teammates = {entry.name: finder.find("teammates", entry) for entry in config.teammates}
    members: dict[Role, dict[str, Member]] = {"teammates": teammates}
    if role == "partners":
        members[role] = {entry.name: finder.find(role, entry) for entry in config.fixed_partners}
    if role != "best_responses":
        return Roster(members, role)
    members[role] = {e.name: finder.find(role, e, teammates[e.name]) for e in config.teammates}
    for name in (name for name, response in members[role].items() if not response.policy):
        policy = teammates[name].policy
        if reason := _untrainable(game) or (policy and not policy.compiles and "it is not in JAX"):
            fault = f"bte cannot train a best response to {name!r}, as {reason}."
            if config.partners or earlier or any(e.best_response for e in config.teammates):
                raise InputError(
                    f"{fault} Name one as its best_response, or make a study of cross-play with "
                    "partners: teammates."
                )
            if game.compiles:
                say("note", f"{fault} So the teammates play with each other.")
            return resolve(request, game, "teammates", check_code)
    return Roster(members, role)


def _partner_role(config: PipelineConfig, game: Game, earlier: Role | None) -> Role | None:
    responses = [entry.name for entry in config.teammates if entry.best_response]
    if game.seats == 1:
        if config.partners or responses:
            raise InputError("The game has one seat. Remove `partners` and any best_response.")
        return None
    role = "partners" if isinstance(config.partners, list) else config.partners
    role = role or (earlier if earlier != "partners" else None)
    role = role or ("best_responses" if game.compiles or responses else "teammates")
    if responses and role != "best_responses" and not config.partners:
        raise InputError(
            f"Teammate {responses[0]!r} has a best_response, but this is a study of cross-play. "
            "Remove it, or set `partners`."
        )
    return role


def _untrainable(game: Game) -> str:
    if game.in_python:
        return "the game is not in JAX"
    return "the game's actions are continuous" if game.continuous else ""


@dataclass(frozen=True)
class _Finder:
    request: Request
    game: Game
    partner_role: Role | None
    check_code: bool = True

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.request.config, self.game)

    def find(self, role: Role, entry: Teammate, against: Member | None = None) -> Member:
        """`against` is the teammate that a best response is for."""
        config, kept = self.request.config, self._kept(role, entry, against)
        who = player_name(role, entry.name)
        if kept and not self._can_change(
            entry.best_response if against else entry.policy or entry.name
        ):
            return kept
        if source := self._source(role, entry):
            seats = seats_of(role, self.partner_role, self.game)
            return self.loader.load(who, source, seats, None if against else entry.args)
        if not against and (reason := _untrainable(self.game)):
            raise InputError(f"bte cannot train {who}, as {reason}. Give it a policy.")
        return kept or Member(None, training_note(role, entry, config, self.game))

    def _source(self, role: Role, entry: Teammate) -> PolicySource | None:
        config, own = self.request.config, entry.policy or entry.name
        trained, held_out = learning(entry, config, self.game) is not None, self.loader.held_out
        if role != "best_responses":
            return None if trained else own
        # Ready-made best responses were trained for the second seat.
        if entry.best_response or trained or self.game.seating[TEAMMATE].place:
            return entry.best_response
        if held_out and isinstance(own, str) and own in held_out.teammates:
            return held_out.response_to(own)
        name = best_response_name(str(own))
        return name if config.population.bundled and name in self.loader.bundled else None

    def _can_change(self, source: PolicySource | None) -> bool:
        """Whether its source is still there and may have been edited, which must be noticed."""
        if any(map(is_reference, sources_in(source))):
            return self.check_code
        if any(is_weights_file(one) and Path(one).exists() for one in sources_in(source)):
            return True
        settings = self.request.config.jaxaht
        places = (
            (settings.settings, settings.best_responses or settings.root, settings.root)
            if settings
            else ("",)
        )
        return all(place and Path(place).exists() for place in places)

    def _kept(self, role: Role, entry: Teammate, against: Member | None) -> Member | None:
        """A study that is run by name plays its own copies, whatever became of their sources."""
        if not (self.request.origin and (record := self._origin)):
            return None
        stored, config = record.policies[role].get(entry.name), self.request.config
        if not stored or record.known(role).get(entry.name) != entry:
            return None
        terms = [(c.game, c.seat, c.jaxaht, c.population.bundled) for c in (record.config, config)]
        if terms[0] != terms[1]:
            return None
        if stored.source.startswith(_TRAINED) and not self._trains_alike(record, entry, against):
            return None
        then, now = (seats_of(role, r, self.game) for r in (record.partner_role, self.partner_role))
        if then != now and (stored.code or stored.kind.startswith("[")):
            return None
        policy = stored_policy(self.request.origin, record, role, entry.name)
        return Member(policy, stored.source, stored.code, stored.gives_chances) if policy else None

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
