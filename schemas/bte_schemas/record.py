"""`study.json`: what a study's episodes depend on, and its present settings."""

from itertools import product
from typing import Literal, get_args

from pydantic import BaseModel

from bte_schemas.config import PipelineConfig, Split

FORMAT_VERSION = 2

Role = Literal["teammates", "best_responses"]
ROLES: tuple[Role, ...] = get_args(Role)


class PolicyRecord(BaseModel):
    kind: str
    digest: str
    source: str
    """Its name or file, or how the study trained it."""


class ObsLayout(BaseModel):
    dtype: str
    names: list[str]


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
    classifier: Classifier | None


class StudyRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    game_version: int
    random_scheme: int
    obs: ObsLayout
    config: PipelineConfig
    policies: dict[Role, dict[str, PolicyRecord]] = {role: {} for role in ROLES}
    """By teammate, for every teammate that the study has had."""
    imported: Imported | None = None
    keys: dict[str, str] = {}
    """For each derived stage, the folder that holds or will hold its result under `config`."""

    @property
    def names(self) -> set[str]:
        """Every teammate and partner that a stored shard can have."""
        if self.imported:
            return {name for c in self.imported.classes for name in (c.teammate, c.partner)}
        return set(self.policies["teammates"])

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each (teammate, partner) that the settings select, in the order of the classes."""
        if not self.imported:
            return list(product(self.config.names, self.config.names))
        left_out = {c.teammate for c in self.imported.classes} - set(self.config.names)
        pairs = ((c.teammate, c.partner) for c in self.imported.classes)
        return [pair for pair in pairs if left_out.isdisjoint(pair)]

    def count(self, split: Split) -> int:
        """How many episodes of a split the settings select."""
        return sum(self.counts(split))

    def counts(self, split: Split) -> list[int]:
        asked, imported = self.config.episodes.of(split), self.imported
        if not imported:
            return [asked] * len(self.pairs)
        stored = {(c.teammate, c.partner): c.counts[split] for c in imported.classes}
        return [min(asked, stored[pair]) for pair in self.pairs]
