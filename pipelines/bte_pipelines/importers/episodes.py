"""Episodes from Parquet, `.npz` or Python objects."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bte_pipelines.importers import actions
from bte_pipelines.importers.labels import labelled
from bte_pipelines.importers.recording import Recording, store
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
        raise InputError(f"The seed is {seed}, but it should be from 0 to 2^63 - 1.")
    if labels and no_labels:
        raise InputError("--label and --no-labels contradict each other. Keep one.")
    described = os.fspath(source) if isinstance(source, str | os.PathLike) else "the episodes"
    try:
        if isinstance(source, str | os.PathLike):
            obs, columns = _read(Path(source).expanduser())
        elif isinstance(source, Mapping):
            obs, columns = _from_arrays(source, described)
        else:
            obs, columns = _from_table(pa.table(source), described)
    except InputError:
        raise
    except (
        pa.ArrowException,
        pl.exceptions.PolarsError,
        zipfile.BadZipFile,
        EOFError,
        OSError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"Cannot read {described}: {str(error).partition(chr(10))[0]}") from error
    lengths = [len(episode) for episode in obs]
    wanted = None if no_labels else [labels] if isinstance(labels, str) else labels
    rows = labelled(columns, wanted, lengths, described)
    store(Recording(described, obs, rows, learn_labels=not no_labels), study, seed, replace)


def _read(path: Path) -> tuple[list[np.ndarray], pl.DataFrame]:
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() != ".npz":
        return _from_table(pq.read_table(path), str(path))
    with path.open("rb") as file:
        arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
        try:
            return _from_arrays(dict(arrays), str(path))
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise InputError(
        f"{path} holds object arrays, which are pickles. Save ragged episodes as one "
        "(steps, width) array `obs` beside `lengths`, and labels as plain strings."
    )


def _find(wanted: str, names: Sequence[str], source: str) -> str:
    for name in names:
        if name.strip().lower() == wanted:
            return name
    raise InputError(f"{source} has no `{wanted}`. Its columns are: {', '.join(names)}.")


def _from_table(table: pa.Table, source: str) -> tuple[list[np.ndarray], pl.DataFrame]:
    column = _find("obs", table.column_names, source)
    kind = table[column].type
    if not hasattr(getattr(kind, "value_type", None), "value_type"):
        raise InputError(
            f"`obs` in {source} is {kind}. Give a row for each episode, with `obs` a list of "
            "steps and each step a list of numbers."
        )
    episodes = []
    for number, episode in enumerate(table[column]):
        steps = episode.values if episode.is_valid else pa.array([], kind.value_type)
        widths = pc.unique(pc.list_value_length(steps)).to_pylist()
        if len(widths) > 1 or None in widths:
            raise InputError(
                f"Episode {number} of {source} has steps of mixed widths. Mend or remove it."
            )
        # A null becomes NaN here, which is refused later.
        values = steps.flatten().to_numpy(zero_copy_only=False)
        episodes.append(values.reshape(len(steps), *(widths or [0])))
    return episodes, pl.DataFrame(table.drop_columns(column))


def _from_arrays(arrays: Mapping[str, Any], source: str) -> tuple[list[np.ndarray], pl.DataFrame]:
    columns = dict(arrays)
    obs = columns.pop(_find("obs", list(columns), source))
    lengths = columns.pop("lengths", None)
    joined = isinstance(obs, np.ndarray) and obs.ndim == 2 and obs.dtype != object
    if joined and lengths is None:
        raise InputError(f"`obs` in {source} is (steps, width), so it needs `lengths` beside it.")
    if lengths is not None:
        lengths = np.asarray(lengths)
        if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 0).any():
            raise InputError(
                f"`lengths` in {source} must be an integer array, one for each episode."
            )
        fits = (
            lengths.sum() == len(obs)
            if joined
            else len(lengths) == len(obs)
            and all(n <= len(o) for n, o in zip(lengths, obs, strict=True))
        )
        if not fits:
            raise InputError(f"`lengths` in {source} does not match the size of `obs`.")

    def per_episode(values: Any) -> list[Any]:
        if lengths is None:
            return list(values)
        if joined:
            return np.split(np.asarray(values), np.cumsum(lengths)[:-1])
        return [steps[:length] for steps, length in zip(values, lengths, strict=True)]

    episodes = [_as_array(steps, number, source) for number, steps in enumerate(per_episode(obs))]
    series = []
    for name, values in columns.items():
        if name.strip().lower() in (*actions.COLUMNS, "rewards"):
            # Arrow looks at every value for the type. polars would go by the first, and truncate.
            values = pa.array([np.asarray(steps).tolist() for steps in per_episode(values)])
        elif np.ndim(values) == 0:
            continue  # A note about the whole file.
        if len(values) != len(episodes):
            raise InputError(
                f"`{name}` in {source} has {len(values)} values for {len(episodes)} episodes."
            )
        made = pl.Series(name, values)
        series.append(made.cast(pl.String) if made.dtype == pl.Binary else made)
    return episodes, pl.DataFrame(series)


def _as_array(steps: Any, number: int, source: str) -> np.ndarray:
    try:
        array = np.asarray(steps)
    except ValueError:
        raise InputError(
            f"Episode {number} of {source} has steps of mixed widths. Mend or remove it."
        ) from None
    return array.reshape(len(array), -1) if array.size and array.ndim else array.ravel()[:0]
