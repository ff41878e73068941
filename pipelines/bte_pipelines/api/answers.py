"""What the commands on an existing study share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from bte_pipelines.api.figures import figures_in, redrawn
from bte_pipelines.arguments import checked
from bte_pipelines.config.relocation import modules_named, relocated
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.notebook import framed
from bte_pipelines.report.page import page_of_section
from bte_pipelines.sources.rollouts.compatibility import with_code
from bte_schemas.errors import InputError, suggest
from bte_storage import Study
from bte_storage.results import Result

if TYPE_CHECKING:
    from bte.figures.style import Figure


@dataclass(frozen=True)
class Answer:
    result: Result = field(repr=False)
    notes: list[str]
    report: str

    @checked
    def table(self, name: str) -> pl.LazyFrame:
        if name not in (known := self.result.table_names()):
            raise InputError(f"This answer has no table {name[:100]!r}. {suggest(name, known)}")
        self.result.verify(name)
        return self.result.scan(name)

    @property
    def figures(self) -> list[str]:
        return list(figures_in(self.result))

    @checked
    def figure(
        self, name: str, *, size: tuple[float, float] | None = None, title: str | None = None
    ) -> "Figure":
        return redrawn(figures_in(self.result), name, size, title)

    def _repr_html_(self) -> str:
        return framed(page_of_section(self.result))


def open_inputs(study: Study) -> Inputs:
    """A study's inputs. Of its paths, these commands can need only that of the user's code."""
    record = study.record()
    return Inputs.of(study, relocated(study) if modules_named(record.config) else record)


def with_checked_code(study: Study, inputs: Inputs) -> Inputs:
    """Refused if the user's game or policies are no longer those that played."""
    if not modules_named(inputs.config):
        return inputs
    with_code(Request(inputs.config, study.name, study), inputs.record.partner_role)(study)
    return Inputs.of(study)
