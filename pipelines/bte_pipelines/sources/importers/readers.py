"""Parquet, `.npz` and Python objects, each read into observations and a table of the rest."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from bte_pipelines.sources.importers import actions
from bte_pipelines.sources.importers.columns import LENGTHS, MASK, giving_way, is_scalar, our_names
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.padding import checked_lengths, real_steps
from bte_schemas.errors import InputError

_BY_STEP = (*actions.COLUMNS, "rewards", "terminated")


class Episodes(NamedTuple):
    origin: Origin
    obs: list[np.ndarray]
    columns: pl.DataFrame
    renamed: dict[str, str]
    """From each of the source's names to its name in `columns`."""


def from_path(path: Path) -> Episodes:
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    return _from_npz(path) if path.suffix.lower() == ".npz" else _from_parquet(path)


def from_table(table: pa.Table, source: str) -> Episodes:
    nested = [field.name for field in table.schema if pa.types.is_nested(field.type)]
    renamed = our_names(table.column_names, nested, source)
    table, origin = table.rename_columns(list(renamed.values())), Origin(source)
    kind = table["obs"].type
    if not hasattr(getattr(kind, "value_type", None), "value_type"):
        raise InputError(
            f"`obs` in {source} is {kind}. Give a row for each episode, with `obs` a list of "
            "steps and each step a list of numbers."
        )
    columns = pl.DataFrame(table.drop_columns("obs"))
    sizes = pc.list_value_length(table["obs"]).fill_null(0).to_numpy()
    given = {name: columns[name].to_list() for name in (LENGTHS, MASK) if name in columns.columns}
    spans, episodes = real_steps(given, _given_as(renamed), origin, sizes), []
    for number, episode in enumerate(table["obs"]):
        steps = episode.values if episode.is_valid else pa.array([], kind.value_type)
        steps = steps if spans is None else steps[slice(*spans[number])]
        widths = pc.unique(pc.list_value_length(steps)).to_pylist()
        if len(widths) > 1 or None in widths:
            raise origin.refusal(number, "has steps of mixed widths")
        # A null becomes NaN here, which is refused later.
        values = steps.flatten().to_numpy(zero_copy_only=False)
        episodes.append(values.reshape(len(steps), *(widths or [0])))
    for name in (n for n in _BY_STEP if n in columns.columns and columns[n].dtype.is_nested()):
        steps = columns[name].arr.to_list() if columns[name].dtype == pl.Array else columns[name]
        if steps.dtype == pl.List:
            cut = pl.lit(steps)
            if spans is not None:
                cut = cut.list.slice(pl.lit(spans[:, 0]), pl.lit(np.diff(spans)[:, 0]))
            columns = columns.with_columns(cut.alias(name))
    return Episodes(origin, episodes, _in_our_shapes(columns.drop(LENGTHS, strict=False)), renamed)


def from_arrays(arrays: Mapping[str, Any], source: str) -> Episodes:
    origin, arrays = Origin(source), _unjoined(arrays, source)
    by_step = [n for n, v in arrays.items() if not (is_scalar(v) or all(map(is_scalar, v[:1])))]
    renamed = our_names(list(arrays), by_step, source)
    columns = {renamed[name]: values for name, values in arrays.items()}
    obs = columns.pop("obs")
    spans = real_steps(columns, _given_as(renamed), origin, np.array(list(map(len, obs))))

    def per_episode(values: Iterable[np.ndarray]) -> list[np.ndarray]:
        if spans is None:
            return list(values)
        return [steps[first:stop] for steps, (first, stop) in zip(values, spans, strict=True)]

    episodes = [_as_array(steps, number, origin) for number, steps in enumerate(per_episode(obs))]
    series = []
    for name, values in columns.items():
        if name == LENGTHS or is_scalar(values):
            continue  # A scalar is a note about the whole file.
        one_each = len(values) == len(episodes) and all(map(is_scalar, values[:1]))
        if name in actions.COLUMNS or (name in _BY_STEP and not one_each):
            # Arrow looks at every value for the type. polars would go by the first, and truncate.
            values = pa.array([np.asarray(steps).tolist() for steps in per_episode(values)])
        elif isinstance(values, list) and isinstance(next(iter(values), None), np.ndarray):
            values = pa.array([np.asarray(each).tolist() for each in values])
        elif isinstance(values, list | tuple) and any(isinstance(v, float) for v in values):
            values = pa.array(values)
        if len(values) != len(episodes):
            raise InputError(
                f"`{name}` in {source} has {len(values)} values for {len(episodes)} episodes."
            )
        made = pl.Series(name, values)
        series.append(made.cast(pl.String) if made.dtype == pl.Binary else made)
    return Episodes(origin, episodes, _in_our_shapes(pl.DataFrame(series)), renamed)


def _unjoined(arrays: Mapping[str, Any], source: str) -> Mapping[str, Any]:
    """Where all the episodes' steps are in one array, each such array cut at `lengths`."""
    given = _given_as(our_names(list(arrays), (), source))
    obs, name = arrays[given["obs"]], given.get(LENGTHS, LENGTHS)
    if not (isinstance(obs, np.ndarray) and obs.ndim == 2 and obs.dtype != object):
        return arrays
    lengths = checked_lengths(arrays.get(name, []), name, Origin(source))
    if lengths.sum() != len(obs):
        raise InputError(
            f"`obs` in {source} is (steps, width), so it needs `lengths` beside it that add up "
            f"to its {len(obs):,} steps."
        )
    # With one step an episode, only its name can say that an array is by step.
    named = {given.get(ours) for ours in ("obs", *actions.COLUMNS)}
    return {
        key: np.split(np.asarray(values), np.cumsum(lengths)[:-1])
        if key in named or (not is_scalar(values) and len(values) == len(obs) != len(lengths))
        else values
        for key, values in arrays.items()
        if key != name
    }


def _from_parquet(path: Path) -> Episodes:
    """Each file is read with its own columns, as a dataset would take the first file's."""
    parts = []
    for file in pyarrow.dataset.dataset(
        path, partitioning="hive" if path.is_dir() else None
    ).get_fragments():
        table = file.to_table()
        for key, value in pyarrow.dataset.get_partition_keys(file.partition_expression).items():
            if key not in table.column_names:
                table = table.append_column(key, pa.repeat(value, len(table)))
        if len(table):
            parts.append(from_table(table, file.path))
    if not parts:
        raise InputError(f"{path} holds no episodes.")
    spelling = {name.lower(): name for part in parts[::-1] for name in part.columns.columns}
    # A file with no column but `obs` must still have its rows.
    tables = [
        pl.DataFrame({"_row": range(len(p.obs))} | {spelling[c.name.lower()]: c for c in p.columns})
        for p in parts
    ]
    return Episodes(
        Origin(str(path), [(str(part.origin), len(part.obs)) for part in parts]),
        [obs for part in parts for obs in part.obs],
        pl.concat(tables, how="diagonal_relaxed").drop("_row"),
        {
            name: spelling.get(stored.lower(), stored)
            for part in parts
            for name, stored in part.renamed.items()
        },
    )


def _from_npz(path: Path) -> Episodes:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise InputError(f"{path} unpacks to {size / 2**30:,.0f} GiB, which is over this memory.")
    with path.open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except MemoryError as error:
            raise InputError(
                f"{path} is damaged or too large: it holds {size:,} bytes, and asks for more than "
                f"there is ({error})."
            ) from None
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{path} holds object arrays, which are pickles. Save ragged episodes as one "
                "(steps, width) array `obs` beside `lengths`, and labels as plain strings."
            ) from None
    return from_arrays(arrays, str(path))


def _in_our_shapes(columns: pl.DataFrame) -> pl.DataFrame:
    # Parquet has no type for a duration, and would keep a bare count of some unit.
    columns = columns.with_columns(pl.col(pl.Duration).dt.total_seconds(fractional=True))
    if columns.schema.get("terminated") == pl.List:
        columns = columns.with_columns(pl.col("terminated").list.last())
    kind = columns.schema.get("rewards")
    if isinstance(kind, pl.List) and kind.inner.is_nested():
        each = columns["rewards"].cast(pl.List(pl.List(pl.Float64)))
        if each.explode().list.len().max() == 1:
            columns = columns.with_columns(each.list.eval(pl.element().list.first()))
    elif kind and kind.is_numeric():  # One reward for a whole episode is its return.
        taken = "episode_return" in columns.columns
        name = giving_way("rewards", columns.columns) if taken else "episode_return"
        columns = columns.rename({"rewards": name})
    return columns


def _given_as(renamed: Mapping[str, str]) -> dict[str, str]:
    return {ours: given for given, ours in renamed.items()}


def _as_array(steps: object, number: int, origin: Origin) -> np.ndarray:
    try:
        array = np.asarray(steps)
    except ValueError:
        raise origin.refusal(number, "has steps of mixed widths") from None
    return array.reshape(len(array), -1) if array.size and array.ndim else array.ravel()[:0]
