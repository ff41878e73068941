"""The stage graph: plan, key, resume and seal. Stages and sources are written with these."""

from bte_pipelines.engine.capabilities import (
    CHANCES,
    ENERGY,
    GROUPS,
    LABELS,
    NO_LABELS,
    POLICIES,
    RECORDED,
    TEAMMATES,
    TEXT,
)
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.source import Source
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.engine.writer import StudyWriter
from bte_pipelines.executors.base import Executor

__all__ = [
    "CHANCES",
    "ENERGY",
    "GROUPS",
    "LABELS",
    "NO_LABELS",
    "POLICIES",
    "RECORDED",
    "TEAMMATES",
    "TEXT",
    "Executor",
    "Inputs",
    "Output",
    "Source",
    "Stage",
    "StudyWriter",
    "Table",
]  # fmt: skip
