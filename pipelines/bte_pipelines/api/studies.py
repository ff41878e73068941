"""A study from Python: its tables, latents, figures and episodes."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

import bte_pipelines
from bte_pipelines.api.figures import Figures, figures_in, redrawn
from bte_pipelines.arguments import checked
from bte_pipelines.report.notebook import listing
from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError, suggest
from bte_storage import Lake
from bte_storage.lake import Where
from bte_storage.results import Result

if TYPE_CHECKING:
    from bte.figures.style import Figure

_WITH_FIGURES = ("report", "evaluate", "explain", "place", "compare")


@dataclass(frozen=True)
class OpenStudy:
    """It always shows the study as it is now."""

    lake: Lake
    study: str

    @property
    def tables(self) -> list[str]:
        """Those that are ready."""
        views = self.lake.views(self.study)
        return [name for name in views.names if views.is_ready(name)]

    @checked
    def table(self, name: str) -> pl.LazyFrame:
        return self.lake.table(self.study, name)

    @checked
    def sql(self, query: str) -> pl.DataFrame:
        from bte_storage import sql

        return pl.DataFrame(sql.query(self.lake.views(self.study), query))

    @checked
    def latents(self, split: str | None = None) -> np.ndarray:
        """A row for each row of the table `latents`, or of one split of it, in that order."""
        if split not in (None, *SPLITS):
            raise InputError(f"split is {split!r}. {suggest(str(split), SPLITS)}")
        rows = self.table("latents").filter(pl.col("split").is_in([split] if split else SPLITS))
        column = rows.select("latent").collect()["latent"]
        return (
            column.explode().to_numpy(writable=True).reshape(len(column), -1 if len(column) else 0)
        )

    @property
    def figures(self) -> list[str]:
        return list(self._figures())

    @checked
    def figure(
        self, name: str, *, size: tuple[float, float] | None = None, title: str | None = None
    ) -> "Figure":
        """A new matplotlib figure. `size` is in inches."""
        return redrawn(self._figures(), name, size, title)

    def replay(self, episode_id: str) -> bytes:
        return bte_pipelines.replay(self.study, episode_id, lake=self.lake)

    @property
    def findings(self) -> list[str]:
        """Empty until the study is run to its report."""
        found = self.lake.study(self.study)
        reports = found.present_results(found.record(), "report").values()
        return [
            note for result in reports if result.folder.has("notes.json") for note in result.notes()
        ]

    def _figures(self) -> Figures:
        found, figures = self.lake.study(self.study), dict[str, tuple[Result, str]]()
        record = found.record()
        for stage in _WITH_FIGURES:
            for key, result in found.present_results(record, stage).items():
                named = (
                    "/".join([stage, *json.loads(key.partition("/")[2])[1:]])
                    if stage == "explain"
                    else key
                )
                figures |= figures_in(result, "" if stage in _WITH_FIGURES[:2] else f"{named}/")
        return figures

    def _repr_html_(self) -> str:
        contents = [
            f"{kind}: {', '.join(names)}"
            for kind, names in (("Tables", self.tables), ("Figures", self.figures))
            if names
        ]
        return listing(self.study, [*self.findings, *contents])


def open_study(study: str, *, lake: Where = None) -> OpenStudy:
    """Refused if the lake has no such study."""
    return OpenStudy(opened := Lake.of(lake), opened.study(study).name)
