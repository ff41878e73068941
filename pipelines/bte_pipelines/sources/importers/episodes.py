"""Episodes from a table with a row for each, from named arrays, or from Python objects."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl
import pyarrow as pa
import pyarrow.dataset

from bte_pipelines.config.jaxaht.locations import fetch
from bte_pipelines.sources.importers import array_files
from bte_pipelines.sources.importers.axes import is_one_episode, parse_axes
from bte_pipelines.sources.importers.columns import LENGTHS, TRUNCATED, our_names
from bte_pipelines.sources.importers.formats import files_under, is_parquet, unknown_format
from bte_pipelines.sources.importers.options import Options, reading
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import Part, in_batches
from bte_pipelines.sources.importers.readers import EpisodeReader
from bte_pipelines.sources.importers.recording import Recording, store
from bte_pipelines.sources.importers.table_files import parquet_blocks
from bte_schemas.errors import InputError
from bte_storage import Lake

Source: TypeAlias = (
    str | os.PathLike[str] | Mapping[str, object] | Sequence[object] | pl.DataFrame | pa.Table
)


def import_episodes(
    source: Source,
    *,
    name: str,
    lake: Lake | str | os.PathLike[str] | None = None,
    labels: Sequence[str] = (),
    no_labels: bool = False,
    group: str | None = None,
    no_group: bool = False,
    window: int | None = None,
    missing: bool = False,
    axes: str | Sequence[str] | None = None,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Do what `bte import episodes` does, from a path, a table, a dict of columns or a list."""
    study = Lake.of(lake).vacant(name, replace)
    options = Options(labels, no_labels, group, no_group, window, seed, replace)
    several = source if isinstance(source, list) else [source]
    paths = [os.fspath(each) for each in several if isinstance(each, str | os.PathLike)]
    paths = paths if len(paths) == len(several) else []
    described, reader = ", ".join(paths) or "the episodes", EpisodeReader(parse_axes(axes))

    def parts() -> Iterator[Part]:
        for path in paths:
            with reading(path):
                yield from _from_path(fetch(path), reader, several=len(paths) > 1)
        with reading(described):
            if isinstance(source, Mapping | list | tuple):
                yield from () if paths else reader.from_objects(source, described)
            elif not paths and len(table := pa.table(source)):
                yield reader.from_table(table, Origin(described))

    store(Recording(described, parts(), may_lack=missing, renamed=reader.renamed), study, options)


def _from_path(path: Path, reader: EpisodeReader, several: bool) -> Iterator[Part]:
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.is_dir() and not any(map(is_parquet, files := files_under(path))):
        if not (files := [file for file in files if file.suffix.lower() == ".npz"]):
            raise unknown_format(path, "episodes")
        yield from (part for file in files for part in _from_path(file, reader, several=True))
        return
    with ExitStack() as stack:
        match "" if path.is_dir() else path.suffix.lower():
            case ".npz":
                arrays = array_files.open_npz(path, stack)
                alone = several and not reader.axes and _is_one_episode(arrays, str(path))
                yield from reader.from_objects(
                    [array_files.loaded(arrays)] if alone else arrays, str(path)
                )
            case ".h5" | ".hdf5" if path.name != "main_data.hdf5":
                yield from reader.from_objects(array_files.open_hdf5(path, stack), str(path))
            case ".pkl" | ".pickle" | ".json":
                yield from reader.from_objects(array_files.read_whole(path), str(path))
            case ".jsonl" | ".ndjson":
                lines, first = stack.enter_context(path.open("rb")), 0
                # As Python's objects, a number takes about eight times its text.
                for batch in in_batches((line, 8 * len(line)) for line in lines if line.strip()):
                    yield from reader.from_objects(list(map(json.loads, batch)), str(path), first)
                    first += len(batch)
            case _:
                yield from _from_parquet(path, reader)


def _is_one_episode(arrays: Mapping[str, Any], source: str) -> bool:
    ours = {our: arrays[name] for name, our in our_names([*arrays], [*arrays], source).items()}
    marks = {LENGTHS, "terminated", TRUNCATED, "episode_starts"} & ours.keys()
    return not marks and is_one_episode(ours["obs"], ours.get("actions"), source)


def _from_parquet(path: Path, reader: EpisodeReader) -> Iterator[Part]:
    """Each file is read with its own columns, as a dataset would take the first file's."""
    chosen = [str(file) for file in files_under(path) if is_parquet(file)]
    if (
        not chosen
        or (path / "meta" / "info.json").exists()
        or (path / "data" / "metadata.json").exists()
    ):
        raise unknown_format(path, "episodes")
    dataset = pyarrow.dataset.dataset(
        chosen, partitioning="hive" if path.is_dir() else None, partition_base_dir=str(path)
    )
    for file in dataset.get_fragments():
        keys, first = pyarrow.dataset.get_partition_keys(file.partition_expression), 0
        for table in parquet_blocks(Path(file.path)):
            for key in keys.keys() - set(table.column_names):
                table = table.append_column(key, pa.repeat(keys[key], len(table)))
            yield reader.from_table(table, Origin(file.path, first))
            first += len(table)
