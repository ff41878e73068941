"""`study.json`: what a study's episodes depend on, and its present settings."""

import hashlib
import json
import math
from itertools import product
from typing import Literal, get_args

from pydantic import BaseModel, JsonValue, field_validator

from bte_schemas.config import (
    BOXNET,
    GIVEN,
    REPORTED_SPLITS,
    SPLITS,
    PipelineConfig,
    Split,
    Teammate,
)

FORMAT_VERSION = 3

SCRIPTED = "scripted"
UNLABELLED = "unlabelled"
"""The `teammate` of imported episodes that have no labels."""

Role = Literal["teammates", "best_responses", "partners"]
ROLES: tuple[Role, ...] = get_args(Role)


class CodeRecord(BaseModel, frozen=True):
    """What a user's policy or game was."""

    source: str
    """A hash of its modules."""
    program: str
    """A hash of what they compute, with their weights and data."""
    tracer: str
    answers: tuple[float, ...] = ()
    """Of plain Python, which can hide its numbers: what it gave in some fixed trials."""

    def matches(self, other: "CodeRecord") -> bool:
        same = (self.source, self.program, self.tracer) == (
            other.source,
            other.program,
            other.tracer,
        )
        return same and self.answers_as(other)

    def answers_as(self, other: "CodeRecord") -> bool:
        """But for rounding, which differs between processors."""
        return len(self.answers) == len(other.answers) and all(
            math.isclose(ours, theirs, rel_tol=1e-4, abs_tol=1e-4)
            for ours, theirs in zip(self.answers, other.answers, strict=True)
        )


class SeatRecord(BaseModel, frozen=True):
    name: str
    place: int = 0
    """Its number in the game's own order."""
    width: int
    """Of its observation."""
    actions: int
    """How many choices it has, or how many numbers its continuous action has."""
    continuous: bool = False


Reuse = Literal["reused", "fresh", "alone", "unrepeatable"]
"""What it takes for a Python environment to repeat an episode: nothing, a new one for each
episode, or also no other beside it."""


class UserGame(BaseModel, frozen=True):
    """All that is needed of a user's game by a stage that does not play it."""

    code: CodeRecord
    actions: int
    time_limit: int
    has_goal: bool
    clock: int | None
    """The step from which an ending is a time-out of the game's own."""
    seats: tuple[SeatRecord, ...] = ()
    """The teammate's first."""
    reward: Literal["team", "teammate", "partner"] = "team"
    """Whose counts. The partner's is that of an ego, and never a study's."""
    reuse: Reuse | None = None
    """None for a game in JAX."""


class PolicyRecord(BaseModel):
    kind: str
    digest: str
    source: str
    """Its name or file, or how the study trained it."""
    code: CodeRecord | None = None
    """Of a user's function. Format 2 has none."""
    args: dict[str, JsonValue] | None = None
    gives_chances: bool = True


class RunRecord(PolicyRecord):
    """A policy from outside the roster: a training run of an ego, or one that was placed."""

    folder: str = "."
    """Where its code is, which need not be the study's."""

    @property
    def identity(self) -> str:
        """The same for the same policy, though an object gets a new reference with each call."""
        if not self.code:
            return self.digest
        answers = "".join(f"{answer:.3g}" for answer in self.code.answers)
        return hashlib.sha256(
            f"{self.code.source}{self.code.program}{answers}".encode()
        ).hexdigest()


class ObsLayout(BaseModel):
    dtype: str
    names: list[str]


class ActionLayout(BaseModel, frozen=True):
    """No seats means that no actions are stored."""

    seats: int = 0
    choices: tuple[int, ...] = ()
    """Every discrete action that occurs. Empty where actions are read as numbers."""
    values: int = 0
    """How many `action_values` a seat has at each step."""


class ImportedClass(BaseModel):
    teammate: str
    partner: str
    """Empty where the labels form no pairs."""
    counts: dict[Split, int]


class Classifier(BaseModel):
    hidden: int
    latent: int
    max_steps: int


class Imported(BaseModel):
    source: str
    classes: list[ImportedClass]
    longest: int
    constants: dict[int, float]
    """The places in an observation that never change, with their values."""
    origins: dict[int, float] = {}
    """What the encoder subtracts at some places, before it rounds to 32 bits."""
    fillers: dict[int, float] = {}
    """The places that can be missing. The encoder reads this value there, and a flag."""
    classifier: Classifier | None
    classifier_checksum: str | None = None
    actions: ActionLayout | None = None
    """None in format 2, until the study is run."""
    action_columns: list[str] = []
    """What the source called them."""
    group: str | None = None
    """The column whose episodes go together, as those of one recording do."""
    best_responses: bool = False
    """Whether a partner is known to be the best response to the teammate of its name."""


class Comparison(BaseModel, frozen=True):
    by: str
    metrics: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    unit: str | None = None
    where: str | None = None
    hold: tuple[str, ...] | None = None
    """The factors to hold fixed. None leaves that to be found, as it does the unit."""


class Explanation(BaseModel, frozen=True):
    teammate: str
    other: str
    by: str = "teammate"
    """The column of which those are values, or `cluster`."""

    @property
    def sides(self) -> list[str]:
        return [self.teammate, self.other]

    @property
    def name(self) -> str:
        return json.dumps([self.by, *self.sides])


class View(BaseModel, frozen=True):
    stage: str
    lacks: str = ""
    """Why this study has no such table, if it has none."""
    on_request: bool = False
    """Whether the command of its stage's name makes it, and not a run."""


class StudyRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    game_version: int
    random_scheme: int
    obs: ObsLayout
    config: PipelineConfig
    policies: dict[Role, dict[str, PolicyRecord]] = {role: {} for role in ROLES}
    """By name, for every teammate and partner that the study has had."""
    partner_role: Role | None = "best_responses"
    """Whose policies fill the other seats. None in a game for one."""
    failed_in_user_code: bool = False
    """Whether the last run stopped so, in which case the next may bring mended code."""
    entries: dict[str, Teammate] = {}
    """The latest settings of each of those, which a bare name in `--set teammates` recalls."""
    user_game: UserGame | None = None
    stores_partner_obs: bool = False
    """In a user's game, so that training need not replay it. Not in a study begun in format 2."""
    stores_final_obs: bool = False
    """Not in a study begun in formats 1 or 2."""
    home: str | None = None
    """Where the study was when its settings were saved, by which their paths follow a copy."""
    imported: Imported | None = None
    keys: dict[str, str] = {}
    """For each derived stage, the folder that holds or will hold its result under `config`."""
    views: dict[str, View] = {}
    """What the stages declare, so that a reader needs none of them. Not in formats 1 and 2."""
    comparisons: dict[str, Comparison] = {}
    """The latest that was asked for by each factor."""
    placements: dict[str, str] = {}
    """The digest of each policy that was placed, by its name."""
    placed_policies: dict[str, RunRecord] = {}
    """So that a run can place them again. Not in format 2."""
    explanations: list[Explanation] = []
    egos: dict[str, list[RunRecord]] = {}
    """What `config.egos` named, in its order."""
    bounds: dict[str, tuple[float, float]] = {}
    """JaxAHT's `performance_bounds` on the return, for each teammate that has them."""
    evaluated_without: list[str] = []
    """The views that were not ready when the egos were last scored."""
    conditions: list[str] = []
    """Every BoxNet condition that the study has played."""
    trial_runs: int = 0
    """How many runs could have changed a stored trial, as one with a language model can."""
    sentence_model: str | None = None
    sentence_model_checksum: str | None = None

    @field_validator("policies")
    @classmethod
    def _with_every_role(cls, policies: dict[Role, object]) -> dict[Role, object]:
        return {role: policies.get(role, {}) for role in ROLES}

    @property
    def game_name(self) -> str:
        return "A game from Python" if self.config.game.startswith(GIVEN) else self.config.game

    @property
    def guests(self) -> list[RunRecord]:
        return [
            *(run for runs in self.egos.values() for run in runs),
            *self.placed_policies.values(),
        ]

    @property
    def of_trials(self) -> bool:
        return self.config.game == BOXNET

    @property
    def known_teammates(self) -> dict[str, Teammate]:
        return self.entries | {entry.name: entry for entry in self.config.teammates}

    def known(self, role: Role) -> dict[str, Teammate]:
        """The entries from which the policies of this role came."""
        if role != "partners":
            return self.known_teammates
        return {entry.name: entry for entry in self.config.fixed_partners}

    @property
    def gives_chances(self) -> bool:
        """Whether every policy that plays says how likely each of its actions was."""
        if self.user_game and any(seat.continuous for seat in self.user_game.seats):
            return False
        stored = (self.policies[role].get(name) for role, name in self.players)
        return all(policy.gives_chances for policy in stored if policy)

    @property
    def labelled(self) -> bool:
        return self.config.train.names_classes(len(self.pairs))

    @property
    def can_train(self) -> bool:
        """Whether it has episodes to train, validate and test on."""
        held_out = self.count("val") or max(self.counts("train")) > 1
        return bool(self.count("train") and self.count("test") and held_out)

    @property
    def maps_all(self) -> bool:
        """Whether one map shows every split, as whole classes were held out of training."""
        return not self.labelled and not all(self.counts("test"))

    @property
    def mapped_splits(self) -> tuple[Split, ...]:
        """The one map of all goes by the name of the test split."""
        return ("test",) if self.maps_all else REPORTED_SPLITS

    @property
    def group(self) -> str | None:
        return self.imported.group if self.imported else None

    @property
    def has_best_responses(self) -> bool:
        if not self.imported:
            return self.partner_role == "best_responses"
        return self.imported.best_responses or bool(self.imported.classifier)

    @property
    def cross_play(self) -> bool:
        """Whether the teammates are each other's partners."""
        return self.partner_role == "teammates"

    @property
    def partners(self) -> list[str]:
        """Those that the settings select, in a study that plays its episodes."""
        if self.of_trials or not self.partner_role:
            return [""]
        return sorted(entry.name for entry in self.config.fixed_partners) or self.config.names

    @property
    def players(self) -> list[tuple[Role, str]]:
        """Each policy that the settings need."""
        players: list[tuple[Role, str]] = [("teammates", name) for name in self.config.names]
        if self.partner_role in ("best_responses", "partners"):
            players += [(self.partner_role, name) for name in self.partners]
        return players

    @property
    def remedy(self) -> str:
        """What to do about a shard that is damaged or missing."""
        if self.imported:
            return f"Import {self.imported.source} again, with --replace."
        return "Run the study to rebuild it."

    @property
    def agents(self) -> str | None:
        """Who plays a BoxNet study's trials."""
        if self.imported or not self.of_trials:
            return None
        return self.config.llm.model if self.config.llm else SCRIPTED

    @property
    def trial_terms(self) -> dict[str, object]:
        """What stored trials depend on."""
        llm, boxnet = self.config.llm, self.config.boxnet
        return {
            "game": "imported episodes" if self.imported else self.config.game,
            "boxnet at version": self.game_version,
            "seed": self.config.seed,
            "agents": self.agents,
            "boxnet.max_steps": boxnet and boxnet.max_steps,
            "llm.temperature": llm and llm.temperature,
            "llm.reasoning_effort": llm and llm.reasoning_effort,
        }

    @property
    def all_comparisons(self) -> list[Comparison]:
        standing = {"condition": Comparison(by="condition")} if self.of_trials else {}
        return list((standing | self.comparisons).values())

    @property
    def names(self) -> set[str]:
        """Every teammate and partner that a stored shard can have."""
        if self.imported:
            return {name for c in self.imported.classes for name in (c.teammate, c.partner)}
        if self.of_trials:
            return {*self.conditions, ""}
        alone = [""] * (not self.partner_role)
        return {*self.policies["teammates"], *self.policies["partners"], *alone}

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each (teammate, partner) that the settings select, in the order of the classes."""
        if not self.imported:
            return list(product(self.config.names, self.partners))
        left_out = {c.teammate for c in self.imported.classes} - set(self.config.names)
        pairs = ((c.teammate, c.partner) for c in self.imported.classes)
        return [pair for pair in pairs if left_out.isdisjoint(pair)]

    def count(self, split: Split) -> int:
        """How many episodes of a split the settings select."""
        return sum(self.counts(split))

    @property
    def total(self) -> int:
        return sum(map(self.count, SPLITS))

    def counts(self, split: Split) -> list[int]:
        asked, imported = self.config.episodes.of(split), self.imported
        if not imported:
            return [0 if self.of_trials and split != "test" else asked] * len(self.pairs)
        stored = {(c.teammate, c.partner): c.counts[split] for c in imported.classes}
        return [min(asked, stored[pair]) for pair in self.pairs]
