"""`study.json`: what a study's episodes depend on, and its present settings."""

from itertools import product
from typing import Literal, get_args

from pydantic import BaseModel

from bte_schemas.config import BOXNET, PipelineConfig, Split, Teammate

FORMAT_VERSION = 3

SCRIPTED = "scripted"
UNLABELLED = "unlabelled"
"""The `teammate` of imported episodes that have no labels."""

Role = Literal["teammates", "best_responses"]
ROLES: tuple[Role, ...] = get_args(Role)


class CodeRecord(BaseModel, frozen=True):
    """What a user's policy or game was."""

    source: str
    """A hash of its modules."""
    program: str
    """A hash of what they compute, with their weights and data."""
    tracer: str


class UserGame(BaseModel, frozen=True):
    """All that is needed of a user's game by a stage that does not play it."""

    code: CodeRecord
    actions: int
    time_limit: int
    has_goal: bool
    clock: int | None
    """The step from which an ending is a time-out of the game's own."""


class PolicyRecord(BaseModel):
    kind: str
    digest: str
    source: str
    """Its name or file, or how the study trained it."""
    code: CodeRecord | None = None
    """Of a user's function. Format 2 has none."""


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
    classifier: Classifier | None
    classifier_checksum: str | None = None
    actions: ActionLayout | None = None
    """None in format 2, until the study is run."""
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
    """By teammate, for every teammate that the study has had."""
    entries: dict[str, Teammate] = {}
    """The latest settings of each of those, which a bare name in `--set teammates` recalls."""
    user_game: UserGame | None = None
    stores_partner_obs: bool = False
    """In a user's game, so that training need not replay it. Not in a study begun in format 2."""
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
    conditions: list[str] = []
    """Every BoxNet condition that the study has played."""
    trial_runs: int = 0
    """How many runs could have changed a stored trial, as one with a language model can."""
    sentence_model: str | None = None
    sentence_model_checksum: str | None = None

    @property
    def of_trials(self) -> bool:
        return self.config.game == BOXNET

    @property
    def known_teammates(self) -> dict[str, Teammate]:
        return self.entries | {entry.name: entry for entry in self.config.teammates}

    @property
    def labelled(self) -> bool:
        return self.config.train.names_classes(len(self.pairs))

    @property
    def group(self) -> str | None:
        return self.imported.group if self.imported else None

    @property
    def has_best_responses(self) -> bool:
        return not self.imported or self.imported.best_responses or bool(self.imported.classifier)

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
        return {*self.conditions, ""} if self.of_trials else set(self.policies["teammates"])

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each (teammate, partner) that the settings select, in the order of the classes."""
        if not self.imported:
            return list(product(self.config.names, [""] if self.of_trials else self.config.names))
        left_out = {c.teammate for c in self.imported.classes} - set(self.config.names)
        pairs = ((c.teammate, c.partner) for c in self.imported.classes)
        return [pair for pair in pairs if left_out.isdisjoint(pair)]

    def count(self, split: Split) -> int:
        """How many episodes of a split the settings select."""
        return sum(self.counts(split))

    def counts(self, split: Split) -> list[int]:
        asked, imported = self.config.episodes.of(split), self.imported
        if not imported:
            return [0 if self.of_trials and split != "test" else asked] * len(self.pairs)
        stored = {(c.teammate, c.partner): c.counts[split] for c in imported.classes}
        return [min(asked, stored[pair]) for pair in self.pairs]
