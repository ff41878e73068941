"""Episodes from Parquet, `.npz` or Python objects."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import polars as pl
import pyarrow as pa

from bte_pipelines.progress import say
from bte_pipelines.sources.importers import readers
from bte_pipelines.sources.importers.labels import is_blank, labelled
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.recording import Recording, store
from bte_pipelines.sources.importers.splitting import nested_group, parted_groups
from bte_pipelines.tables.columns import plain_columns
from bte_schemas.errors import InputError, suggest
from bte_storage import Lake

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, object] | pl.DataFrame | pa.Table


def import_episodes(
    source: Source,
    *,
    name: str,
    lake: Lake | str | os.PathLike[str] | None = None,
    labels: Sequence[str] = (),
    no_labels: bool = False,
    group: str | None = None,
    no_group: bool = False,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Do what `bte import episodes` does, from a path, a table or a mapping of columns."""
    study = Lake.of(lake).vacant(name, replace)
    if not 0 <= seed < 2**63:
        raise InputError("The seed should be from 0 to 2^63 - 1.")
    if labels and no_labels:
        raise InputError("--label and --no-labels contradict each other. Keep one.")
    if group and no_group:
        raise InputError("--group and --no-group contradict each other. Keep one.")
    described = os.fspath(source) if isinstance(source, str | os.PathLike) else "the episodes"
    try:
        if isinstance(source, str | os.PathLike):
            read = readers.from_path(Path(source).expanduser())
        elif isinstance(source, Mapping):
            read = readers.from_arrays(source, described)
        else:
            read = readers.from_table(pa.table(source), described)
    except InputError:
        raise
    except (
        pa.ArrowException,
        pl.exceptions.PolarsError,
        zipfile.BadZipFile,
        EOFError,
        OSError,
        OverflowError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"Cannot read {described}: {str(error).partition(chr(10))[0]}") from error
    spelled = {given.lower(): ours for given, ours in read.renamed.items()} | read.renamed

    def stored_name(given: str) -> str:
        return spelled.get(given, spelled.get(given.lower(), given))

    asked = list(map(stored_name, [labels] if isinstance(labels, str) else labels))
    named = stored_name(group) if group else None
    if named in asked:
        raise InputError(f"{group} cannot be both a label and the group. Keep it as one of them.")
    lengths = list(map(len, read.obs))
    rows = labelled(read.columns, None if no_labels else asked, lengths, read.origin, named)
    if taken := [f"{given} as {ours}" for given, ours in read.renamed.items() if given != ours]:
        say("note", f"Reading {', '.join(taken)}.")
    if named:
        named = _checked_group(rows, named, read.origin)
    elif not (no_labels or no_group) and (named := nested_group(rows)):
        kept = "stays in one split, and " * ("split" not in rows.columns)
        say(
            "note",
            f"Each {named} has one class, so it is taken as the group: it {kept}is the unit of "
            "intervals. --group names another, and --no-group none.",
        )
    store(Recording(read.origin, read.obs, rows, None, not no_labels, named), study, seed, replace)


def _checked_group(rows: pl.DataFrame, group: str, origin: Origin) -> str:
    """The name under which the group's column is stored."""
    candidates = plain_columns(rows.schema)
    if not (name := next((n for n in (group, f"source_{group}") if n in candidates), None)):
        raise InputError(f"{origin} has no group column {group!r}. {suggest(group, candidates)}")
    origin.refuse_any(is_blank(rows[name]), f"has no {group}, which is the group")
    for value in parted_groups(rows, name) if "split" in rows.columns else []:
        raise InputError(
            f"The split column of {origin} parts the episodes whose {group} is {value!r}. Drop "
            "that column, and a split is made that keeps each together."
        )
    return name
