"""A study's tables under its present settings, as polars frames."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import StudyRecord, View
from bte_schemas.tables import LATER_COLUMNS
from bte_storage.folder import in_threads
from bte_storage.results import Result
from bte_storage.shards import Shard
from bte_storage.study import Study, selected

STORED = ("episodes", "stored_episodes", "steps", "texts")
"""The views of the shards themselves."""

SELECTED = ("episodes", "steps", "texts")
"""The views that show only the episodes that the settings ask for."""


@dataclass(frozen=True)
class Views:
    study: Study
    record: StudyRecord
    trusted: bool = False
    """For stages, whose inputs were verified by the stages before them."""
    _intact: set[Shard] = field(default_factory=set, compare=False)

    @cached_property
    def declared(self) -> dict[str, View]:
        stored = dict.fromkeys(STORED, View(stage="collect"))
        if not self.record.of_trials:
            stored["texts"] = View(stage="collect", lacks="only BoxNet trials have texts")
        return stored | (self.record.views or self._found_in_results())

    @property
    def names(self) -> list[str]:
        return list(self.declared)

    def stage(self, view: str) -> str:
        if view not in self.declared:
            more = "" if self.record.views else " Running the study makes those of this bte."
            raise InputError(f"There is no table {view!r}. {suggest(view, self.declared)}{more}")
        return self.declared[view].stage

    def urls(self, view: str) -> list[str]:
        """The files behind a view, refused if it has none or has lost some."""
        stage = self.stage(view)
        if reason := self.declared[view].lacks:
            raise InputError(f"Study {self.study.name!r} has no {view!r} table: {reason}.")
        if view in STORED:
            urls = [self.study.folder.url(shard.path) for shard in self._shards(view)]
        else:
            urls = [url for result in self._results(view) for url in result.table_urls(view)]
            for result in [] if urls else self._results(view):
                result.verify(view)
        if not urls and self.declared[view].on_request:
            raise InputError(f"There is no {view!r} table yet. `bte {stage}` makes it.")
        if not urls:
            raise InputError(
                f"Study {self.study.name!r} has no {view!r} table for its present settings: the "
                f"{self.stage(view)} stage has not finished. Run the study to make it."
            )
        return urls

    def verified_urls(self, view: str) -> list[str]:
        """Neither polars nor DuckDB checks what it reads, so every file is checked first."""
        urls = self.urls(view)
        if self.trusted:
            return urls
        if view not in STORED:
            for result in self._results(view):
                result.verify(view)
        else:
            unchecked = [shard for shard in self._shards(view) if shard not in self._intact]
            in_threads(self.study.verify_shard, unchecked)
            self._intact.update(unchecked)
        return urls

    def verify_result(self, view: str) -> None:
        """Refuse unless all of the result that holds this table is there and whole."""
        self.urls(view)
        for result in self._results(view):
            result.verify()

    def is_ready(self, view: str) -> bool:
        with suppress(InputError):
            return bool(self.urls(view))
        return False

    def applies(self, view: str) -> bool:
        return not self.declared[view].lacks

    def _found_in_results(self) -> dict[str, View]:
        """A record of format 1 or 2 lists no views."""
        return {
            table: View(stage=stage)
            for stage in dict.fromkeys(name.partition("/")[0] for name in self.record.keys)
            for result in self.study.present_results(self.record, stage).values()
            for table in result.table_names()
        }

    def uncollected(self) -> int:
        """How many episodes the settings ask for that the lake does not hold yet."""
        return self._lacking(self.study.selected_shards(self.record))

    def was_collected(self) -> bool:
        """Whether the study once held every episode that the settings ask for."""
        later = (self.study.present_results(self.record, stage) for stage in ("stats", "metrics"))
        return bool(self.record.imported) or any(later)

    def _lacking(self, shards: list[Shard]) -> int:
        counts = self.record.config.episodes
        held = sum(min(shard.stop, counts.of(shard.split)) - shard.first for shard in shards)
        return self.record.total - held

    def frame(self, view: str) -> pl.LazyFrame:
        rows = self.study.folder.scan(self.verified_urls(view))
        later = later_columns(view, rows.collect_schema().names())
        rows = rows.with_columns(
            pl.lit(column[0], column.dtype).alias(column.name) for column in pl.DataFrame(later)
        )
        if view in SELECTED:
            counts = self.record.config.episodes
            rows = rows.filter(
                pl.any_horizontal(
                    (pl.col("split") == split) & (pl.col("episode_index") < counts.of(split))
                    for split in SPLITS
                )
            )
        if view == "texts":
            said = rows.select("episode_id", "texts").explode("texts").drop_nulls("texts")
            return said.unnest("texts")
        return self._steps(rows) if view == "steps" else rows

    def _results(self, view: str) -> list[Result]:
        return list(self.study.present_results(self.record, self.stage(view)).values())

    def _shards(self, view: str) -> list[Shard]:
        study, record = self.study, self.record
        stored = study.shards(record)
        for lost in sorted(study.listed_shards(record) - set(stored)):
            raise InputError(f"{study.folder.url(lost.path)} is missing. {record.remedy}")
        if view == "stored_episodes":
            return stored
        shards = selected(stored, record)
        if (lacking := self._lacking(shards)) and self.was_collected():
            had = "lost" if lacking > 0 else "repeats"
            raise InputError(
                f"Study {study.name!r} {had} {abs(lacking):,} episodes. {record.remedy}"
            )
        return shards

    def _steps(self, episodes: pl.LazyFrame) -> pl.LazyFrame:
        layout = self.record.obs
        frame = pl.Array(pl.Series(np.empty(0, layout.dtype)).dtype, len(layout.names))
        return (
            episodes.filter(pl.col("length") > 0)
            .select(
                "episode_id",
                pl.int_ranges("length").alias("t"),
                "obs",
                _per_step("actions", pl.List(pl.Int8)),
                _per_step("rewards", pl.Float32()).alias("reward"),
                _per_step("action_values", pl.List(pl.List(pl.Float32))),
            )
            .explode("t", "obs", "actions", "reward", "action_values")
            .with_columns(pl.col("obs").bin.reinterpret(dtype=frame).arr.to_list())
        )


def later_columns(view: str, stored: list[str]) -> pa.Table:
    """One row of the view's columns that its files lack."""
    later = LATER_COLUMNS.get(view, {}).items()
    return pa.table({n: pa.array([value], kind) for n, (kind, value) in later if n not in stored})


def _per_step(column: str, kind: pl.DataType) -> pl.Expr:
    """What a source lacks is null at every step."""
    return pl.col(column).fill_null(pl.lit(None, kind).repeat_by("length"))
