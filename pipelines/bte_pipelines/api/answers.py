"""What the commands on an existing study share."""

import os
from dataclasses import dataclass

import polars as pl

from bte_pipelines.config.relocation import modules_named, relocated
from bte_pipelines.engine.inputs import Inputs
from bte_storage import Lake, Study
from bte_storage.results import Result

Where = Lake | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Answer:
    result: Result
    notes: list[str]
    report: str

    def table(self, name: str) -> pl.LazyFrame:
        self.result.verify(name)
        return self.result.scan(name)


def open_inputs(study: Study) -> Inputs:
    """A study's inputs. Of its paths, these commands can need only that of the user's code."""
    record = study.record()
    return Inputs.of(study, relocated(study) if modules_named(record.config) else record)
