"""Episodes from Parquet, `.npz` or Python objects."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl
import pyarrow as pa

from bte_pipelines.importers import sources
from bte_pipelines.importers.labels import labelled
from bte_pipelines.importers.recording import Recording, store
from bte_pipelines.progress import say
from bte_schemas.errors import InputError
from bte_storage import Lake

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | pl.DataFrame | pa.Table


def import_episodes(
    source: Source,
    *,
    name: str,
    lake: Lake | str | os.PathLike[str] | None = None,
    labels: Sequence[str] = (),
    no_labels: bool = False,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Do what `bte import episodes` does, from a path, a table or a mapping of columns."""
    study = Lake.of(lake).vacant(name, replace)
    if not 0 <= seed < 2**63:
        raise InputError("The seed should be from 0 to 2^63 - 1.")
    if labels and no_labels:
        raise InputError("--label and --no-labels contradict each other. Keep one.")
    described = os.fspath(source) if isinstance(source, str | os.PathLike) else "the episodes"
    try:
        if isinstance(source, str | os.PathLike):
            read = sources.from_path(Path(source).expanduser())
        elif isinstance(source, Mapping):
            read = sources.from_arrays(source, described)
        else:
            read = sources.from_table(pa.table(source), described)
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
    asked = [
        spelled.get(n, spelled.get(n.lower(), n))
        for n in ([labels] if isinstance(labels, str) else labels)
    ]
    rows = labelled(
        read.columns, None if no_labels else asked, list(map(len, read.obs)), read.origin
    )
    if taken := [f"{given} as {ours}" for given, ours in read.renamed.items() if given != ours]:
        say("note", f"Reading {', '.join(taken)}.")
    store(Recording(read.origin, read.obs, rows, learn_labels=not no_labels), study, seed, replace)
