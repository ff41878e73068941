"""The declaration of a stage, from which its place in a run, its key and its views follow."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl
import pyarrow as pa
from pydantic import JsonValue

from bte_pipelines.engine.capabilities import Capability
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.writer import StudyWriter
from bte_pipelines.executors.base import Executor
from bte_schemas.config import PipelineConfig
from bte_schemas.record import StudyRecord
from bte_schemas.tables import Row
from bte_storage import Study
from bte_storage.results import Result

Facts = Mapping[str, JsonValue]

_INCOMPLETE = "incomplete"


def key_of(*terms: object) -> str:
    return hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()[:12]


class Table(NamedTuple):
    schema: pa.Schema
    requires: Sequence[Capability] = ()
    """Beyond what its stage does."""


@dataclass(frozen=True)
class Output(Result):
    """The folder in which a stage writes its result."""

    schemas: Mapping[str, pa.Schema]
    variant: str = ""

    def publish_rows(self, name: str, rows: Sequence[Row]) -> None:
        """Write a whole table, even an empty one. What a row lacks is null."""
        self.publish_part(name, 0, pa.Table.from_pylist(list(rows), self.schemas[name]))

    def mark_incomplete(self) -> None:
        """It did without something that may come back, so the next run tries again."""
        self.folder.publish(_INCOMPLETE, b"")

    @property
    def finished(self) -> bool:
        return self.sealed and self.is_whole() and not self.folder.has(_INCOMPLETE)

    def piece(self, kind: str, *terms: JsonValue) -> Result:
        """A result that depends only on these terms, and so outlives this one."""
        return Result(self.study, f"results/{kind}/{key_of(kind, *terms)}")

    def publish_table(
        self, name: str, rows: pl.DataFrame, part: int = 0, others: bool = False
    ) -> None:
        """Write a part of a table. With `others`, columns that its schema lacks are kept."""
        schema = self.schemas[name]
        if others:
            schema = pa.schema([*schema, *rows.drop(schema.names).head(0).to_arrow().schema])
        self.publish_part(name, part, rows.select(schema.names).to_arrow().cast(schema))


Run = Callable[[Inputs, Output, Executor], None] | Callable[[Inputs, StudyWriter, Executor], None]


@dataclass(frozen=True)
class Stage:
    name: str
    run: Run
    version: int = 1
    """Raise it when the code changes what it computes, so that old results are not reused."""
    needs: Sequence[str] = ()
    """The views that it derives from. It can read their stages' tables, and all that those can."""
    reads: Sequence[str] = ()
    """The settings that its result depends on: keys, or fields of the record or of `Inputs`."""
    writes: Mapping[str, Table] = field(default_factory=dict)
    requires: Sequence[Capability] = ()
    consults: Sequence[str] = ()
    """Views that it can also read, and that add nothing to its key."""
    titled: bool = False
    """Whether its files show the study's name, which is then part of its key."""
    variants: Callable[[StudyRecord], Mapping[str, Sequence[JsonValue]]] | None = None
    """Where it has several results: the name of each, and what sets its key apart."""
    grows: str = ""
    """Of a stage that adds to the study itself, through a StudyWriter: what it says when idle."""
    learns: bool = False
    slow_to_start: bool = False
    """It begins as soon as it can, and the stages that do not need it run meanwhile."""
    bulky: bool = False
    """It can hold a gigabyte in the driver, so it does not run beside such a stage."""
    aside: bool = False
    """A run that stops at a stage that `learns` leaves this one out, unless it is needed."""
    plays: Callable[[Inputs], bool] = lambda inputs: False
    """Whether it runs the game and the policies, which may be a user's code."""
    prepare: Callable[[PipelineConfig, Executor], Facts] = lambda config, executor: {}
    """Refuses what cannot work before any stage runs, and gives fields for the study's record."""

    def output(self, study: Study, record: StudyRecord, variant: str = "") -> Output:
        key = record.keys[f"{self.name}/{variant}" if variant else self.name]
        schemas = {name: table.schema for name, table in self.writes.items()}
        return Output(study.folder, study.result(self.name, key).place, schemas, variant)
