"""`study.json`: what a study's episodes depend on, and its present settings."""

from typing import Literal

from pydantic import BaseModel

from bte_schemas.config import PipelineConfig

FORMAT_VERSION = 1

Role = Literal["teammates", "best_responses"]


class PolicyRecord(BaseModel):
    kind: str
    digest: str
    trained_steps: int | None = None
    """Set on a best response that the study trained itself."""


class ObsLayout(BaseModel):
    dtype: str
    names: list[str]


class StudyRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    game_version: int
    random_scheme: int
    obs: ObsLayout
    config: PipelineConfig
    policies: dict[Role, dict[str, PolicyRecord]]
    """By teammate, for every teammate that the study has had."""
    keys: dict[str, str]
    """For each derived stage, the folder that holds or will hold its result under `config`."""
