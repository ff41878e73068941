"""Each imported episode's class, group and split, from the rows that the first pass kept."""

from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from bte.analysis.compare.roles import determines
from bte_pipelines.progress import say
from bte_pipelines.sources.importers.columns import giving_way
from bte_pipelines.sources.importers.gathering import SOURCE_ROW, Gathered
from bte_pipelines.sources.importers.labels import is_blank, labelled, narrowed
from bte_pipelines.sources.importers.options import Options
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import ORDER
from bte_pipelines.sources.importers.splitting import (
    CLASS,
    nested_group,
    parted_groups,
    split,
    taking_turns,
)
from bte_pipelines.tables.columns import plain_columns
from bte_schemas.config import MAX_CLASSES, MAX_TEAMMATES
from bte_schemas.errors import InputError, suggest

if TYPE_CHECKING:
    from bte_pipelines.sources.importers.recording import Recording


class Classes(NamedTuple):
    rows: pl.DataFrame
    """One for each episode to store, in order, with its place in the spool as `_row`."""
    group: str | None
    learned: bool
    """Whether the encoder is to learn the labels."""


def classify(found: Gathered, recording: "Recording", options: Options) -> Classes:
    rows = recording.settle(found.rows)
    rows = rows.with_columns(_in_64_bits(column) for column in rows if column.dtype == pl.Int128)
    spelled = {given.lower(): ours for given, ours in recording.renamed.items()}
    spelled = {name.lower(): name for name in rows.columns} | spelled | {**recording.renamed}

    def stored_name(given: str) -> str:
        return spelled.get(given, spelled.get(given.lower(), given))

    asked, named = (
        list(map(stored_name, options.labels)),
        options.group and stored_name(options.group),
    )
    if named in asked:
        raise InputError(f"{options.group} cannot be both a label and the group. Keep it as one.")
    if not asked and recording.labels is not None:
        asked = [name for name in recording.labels if name != named]
    wanted = None if options.no_labels or not (asked or recording.labels is None) else asked
    aside = [name for name in (named, *recording.not_labels) if name and name not in asked]
    rows = labelled(
        rows, wanted, found.origin, aside, [n for n in recording.last_labels if n != named]
    )
    _require_few_classes(rows)
    together = None if options.no_group else recording.together
    together = together and _stored_column(rows, together)
    group = _checked_group(rows, named, found.origin) if named else None
    if not (group or options.no_labels or options.no_group or recording.best_responses):
        group = _found_group(rows, together)
    rows = rows.sort(ORDER).drop(ORDER) if ORDER in rows.columns else rows
    if "source_index" not in rows.columns:
        rows = rows.with_columns(source_index=pl.int_range(pl.len()))
    rows, recordings = _pieces(rows, found.pieces)
    units = [name for name in (group, together, None if options.no_group else recordings) if name]
    learned = not options.no_labels
    if "split" not in rows.columns:
        rows, learned = split(rows, units, options.seed, learned)
    group = units[0] if units else None
    return Classes(taking_turns(rows, group) if group else rows, group, learned)


def _in_64_bits(column: pl.Series) -> pl.Series:
    """Parquet has no wider integers, and what is that large is a name or a seed."""
    narrow = column.cast(pl.UInt64, strict=False)
    return narrow if narrow.count() == column.count() else column.cast(pl.String)


def _require_few_classes(rows: pl.DataFrame) -> None:
    most = MAX_TEAMMATES if (rows["partner"] != "").any() else MAX_CLASSES
    if (names := max(rows[role].n_unique() for role in CLASS)) > most:
        raise InputError(
            f"The labels give {names:,} teammates or classes, over the limit of {most:,}. Choose "
            "fewer label columns with --label, or use --no-labels."
        )


def _stored_column(rows: pl.DataFrame, name: str) -> str | None:
    candidates = plain_columns(rows.schema)
    return next((n for n in (name, f"source_{name}") if n in candidates), None)


def _checked_group(rows: pl.DataFrame, group: str, origin: Origin) -> str:
    """The name under which the group's column is stored."""
    if not (name := _stored_column(rows, group)):
        hint = suggest(group, plain_columns(rows.schema))
        raise InputError(f"{origin} has no group column {group!r}. {hint}")
    origin.refuse_any(is_blank(rows[name]), f"has no {group}, which is the group")
    for value in parted_groups(rows, name) if "split" in rows.columns else []:
        raise InputError(
            f"The split column of {origin} parts the episodes whose {group} is {value!r}. Drop "
            "that column, and a split is made that keeps each together."
        )
    return name


def _found_group(rows: pl.DataFrame, together: str | None) -> str | None:
    group = nested_group(rows)
    if not group or (together and (group == together or not determines(rows, [together], group))):
        return None
    kept = "stays in one split, and " * ("split" not in rows.columns)
    say(
        "note",
        f"Each {group} has one class, so it is taken as the group: it {kept}is the unit of "
        "intervals. --group names another, and --no-group none.",
    )
    return group


def _pieces(rows: pl.DataFrame, pieces: pl.DataFrame) -> tuple[pl.DataFrame, str | None]:
    """A row for each stored episode, and if those are windows, the column of their recordings."""
    windows = "window" in pieces.columns
    ours = ["length", *["window", "window_return", "recording"] * windows]
    rows = rows.rename(
        {name: giving_way(name, rows.columns) for name in ours if name in rows.columns}
    )
    pieces = pieces.with_columns(pl.col("length").cast(pl.Int32), _row=pl.int_range(pl.len()))
    rows = rows.join(pieces, on=SOURCE_ROW, maintain_order="left_right").drop(SOURCE_ROW)
    if not windows:
        return rows, None
    last = pl.col("window") == pl.max("window").over("source_index")
    changed = {
        "terminated": pl.col("terminated") & last,
        "episode_id": pl.format("{}/{}", "episode_id", "window"),
    }
    rows = rows.with_columns(
        **{name: value for name, value in changed.items() if name in rows.columns},
        recording="source_index",
    ).rename({"episode_return": giving_way("episode_return", rows.columns)}, strict=False)
    if "window_return" in rows.columns:
        rows = rows.drop("window_return").with_columns(
            episode_return=narrowed(rows["window_return"])
        )
    return rows, "recording"
