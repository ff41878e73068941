"""Minari's datasets, in any of its three formats. Minari itself is not needed."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as changed
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset

from bte_pipelines.progress import say
from bte_pipelines.sources.importers.agents import joined_observations
from bte_pipelines.sources.importers.datasets import find_datasets
from bte_pipelines.sources.importers.options import Options, PathLike, as_list, reading
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import Part, by_episode, in_batches
from bte_pipelines.sources.importers.recording import Recording, store
from bte_schemas.errors import InputError, listed
from bte_schemas.exports import MINARI_KEY, MinariNotes
from bte_storage import Lake

_METADATA = "data/metadata.json"
_FIELDS = ("observations", "actions", "rewards", "terminations")
_DERIVED = ("total_steps", "rewards_")

Space = Mapping[str, Any]


class _Episode(NamedTuple):
    fields: dict[str, Any]
    """Arrays by step, or dicts of them, as the spaces say."""
    about: dict[str, Any]


def import_minari(
    source: PathLike | Sequence[PathLike],
    *,
    name: str,
    lake: Lake | PathLike | None = None,
    labels: Sequence[str] = (),
    no_labels: bool = False,
    group: str | None = None,
    no_group: bool = False,
    window: int | None = None,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Do what `bte import minari` does."""
    study = Lake.of(lake).vacant(name, replace)
    options = Options(labels, no_labels, group, no_group, window, seed, replace)
    datasets, described = (
        find_datasets(as_list(source), _METADATA, "minari"),
        listed(as_list(source), 3),
    )
    with reading(described):
        metadata = {n: json.loads((f / _METADATA).read_bytes()) for n, f in datasets.items()}
        notes = [MinariNotes(**own[MINARI_KEY]) for own in metadata.values() if MINARI_KEY in own]

    def parts() -> Iterator[Part]:
        for label, folder in datasets.items():
            with reading(folder):
                yield from _dataset(folder, label, metadata[label])

    # An export of ours names each episode's class itself.
    ours = notes[0] if len(notes) == len(datasets) else None
    recording = Recording(
        described,
        parts(),
        labels=None if ours else ["dataset"],
        together=ours.group if ours else None,
        may_lack=True,
        best_responses=bool(ours and ours.best_responses),
    )
    store(recording, study, options)


def _dataset(folder: Path, label: str, metadata: Mapping[str, Any]) -> Iterator[Part]:
    spaces = {name: _space(metadata[f"{name[:-1]}_space"]) for name in _FIELDS[:2]}
    notes = MinariNotes(**metadata[MINARI_KEY]) if MINARI_KEY in metadata else None
    if (kind := metadata.get("data_format", "hdf5")) not in ("hdf5", "arrow", "parquet"):
        raise InputError(
            f"{folder} has the format {kind!r}, and bte reads hdf5, arrow and parquet."
        )
    if "Text" in json.dumps(spaces):
        say("note", f"Leaving out the Text spaces of {label}.")
    read, count, first = (
        _from_hdf5 if kind == "hdf5" else _from_arrow,
        metadata["total_episodes"],
        0,
    )

    def sized() -> Iterator[tuple[tuple[_Episode, np.ndarray, Any], int]]:
        for episode in read(folder / "data", count, spaces, kind):
            obs, names = joined_observations(episode.fields["observations"])
            yield (episode, obs, names), obs.nbytes

    for batch in in_batches(sized()):
        episodes, obs, names = zip(*batch, strict=True)
        columns = _columns(episodes, spaces["actions"], notes).with_columns(dataset=pl.lit(label))
        part = Part.of(
            Origin(str(folder), first), obs, columns, notes.obs_names if notes else names[0]
        )
        part, first = part.with_last_as_final(), first + len(batch)
        if notes and not all(kept := [e.about.get(MinariNotes.HAS_FINAL, True) for e in episodes]):
            assert part.final is not None
            part = changed(part, final=np.where(np.array(kept)[:, None], part.final, np.nan))
        yield part


def _space(given: str | Space) -> Space:
    return json.loads(given) if isinstance(given, str) else given


def _members(space: Space) -> dict[Any, Space] | None:
    """Of a Dict or a Tuple, those that are numbers."""
    if (inner := space.get("subspaces")) is None:
        return None
    each = inner.items() if isinstance(inner, dict) else enumerate(inner)
    return {key: _space(own) for key, own in each if _space(own)["type"] != "Text"}


def _from_hdf5(data: Path, count: int, spaces: Mapping[str, Space], _: str) -> Iterator[_Episode]:
    import h5py

    def decoded(item: Any, space: Space) -> Any:
        if (members := _members(space)) is None:
            return _pictures(item[()], space)
        keys = {key: key if isinstance(key, str) else f"_index_{key}" for key in members}
        return {key: decoded(item[keys[key]], own) for key, own in members.items()}

    with h5py.File(data / "main_data.hdf5", "r") as file:
        for group in (file[f"episode_{number}"] for number in range(count)):
            fields = {name: decoded(group[name], spaces.get(name, {})) for name in _FIELDS}
            yield _Episode(fields, dict(group.attrs))


def _from_arrow(
    data: Path, count: int, spaces: Mapping[str, Space], kind: str
) -> Iterator[_Episode]:
    def decoded(column: pa.Array, space: Space) -> Any:
        if (members := _members(space)) is not None:
            return {key: decoded(column.field(str(key)), own) for key, own in members.items()}
        if hasattr(column.type, "value_type"):
            return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
        values = column.to_numpy(zero_copy_only=False)
        return (
            _pictures(values, space)
            if pa.types.is_binary(column.type)
            else np.array(column.to_pylist())
            if values.dtype == object
            else values
        )

    for folder in (data / str(number) for number in range(count)):
        files = sorted(map(str, folder.glob(f"*.{kind}")))
        if not files:
            raise InputError(
                f"{folder} has no episode, though the dataset counts it. Download it again."
            )
        table = pyarrow.dataset.dataset(files, format=kind).to_table(
            list(_FIELDS), use_threads=False
        )
        # All but the observations end with a row of padding.
        columns = {
            n: table[n].combine_chunks()[: len(table) - (n != "observations")] for n in _FIELDS
        }
        about = json.loads((folder / "metadata.json").read_bytes())
        yield _Episode(
            {n: decoded(column, spaces.get(n, {})) for n, column in columns.items()}, about
        )


def _pictures(values: np.ndarray, space: Space) -> np.ndarray:
    """Minari stores large uint8 images as JPEG files."""
    shape = tuple(space.get("shape", ()))
    if len(shape) < 2 or values.shape[1:] == shape:
        return values
    from PIL import Image

    return np.stack(
        [np.asarray(Image.open(io.BytesIO(bytes(file)), formats=["JPEG"])) for file in values]
    )


def _columns(episodes: Sequence[_Episode], space: Space, notes: MinariNotes | None) -> pl.DataFrame:
    lengths = np.array([len(episode.fields["rewards"]) for episode in episodes])
    about = [
        {
            ("minari_id" if key == "id" else key): value.item()
            if isinstance(value, np.generic)
            else value
            for key, value in _flat(episode.about)
            if np.isscalar(value) and not key.startswith(_DERIVED) and key != MinariNotes.HAS_FINAL
        }
        for episode in episodes
    ]
    columns = pl.DataFrame(about, infer_schema_length=None, strict=False).to_dict()
    lacks = notes.lacks if notes else ()
    if "actions" not in lacks:
        taken = _actions([episode.fields["actions"] for episode in episodes], space, lengths, notes)
        columns[taken.name] = taken
    if "rewards" not in lacks:
        rewards = np.concatenate([episode.fields["rewards"] for episode in episodes])
        columns["rewards"] = by_episode(
            pl.Series(rewards).fill_nan(None)
            if rewards.ndim == 1 and rewards.dtype.kind == "f"
            else rewards,
            lengths,
        )
    if "terminated" not in lacks:
        columns["terminated"] = pl.Series(
            [bool(np.all(e.fields["terminations"][-1:])) for e in episodes]
        )
    return pl.DataFrame(columns)


def _flat(about: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in about.items():
        name = prefix + key.replace("/", "_")
        yield from _flat(value, f"{name}_") if isinstance(value, dict) else [(name, value)]


def _actions(
    episodes: list[Any], space: Space, lengths: np.ndarray, notes: MinariNotes | None
) -> pl.Series:
    """A Dict's or a Tuple's members are seats. Only a Discrete one is a choice."""
    members = _members(space)
    discrete = all(own["type"] == "Discrete" for own in (members or {"": space}).values())
    keys = list(members or [None])
    seats = [
        np.concatenate([joined_observations(e if key is None else e[key])[0] for e in episodes])
        for key in keys
    ]
    if discrete:
        choices = pl.DataFrame(np.hstack(seats), orient="row")
        if notes:
            numbers = pl.all().replace(notes.idle, None)
            choices = choices.select(
                numbers.replace_strict(dict(enumerate(notes.action_names)), default=None)
                if notes.action_names
                else numbers
            )
        return by_episode(choices.select(pl.concat_list(pl.all())).to_series(), lengths).alias(
            "actions"
        )
    vectors = []
    for at, own in enumerate(seats):
        vector = by_episode(
            own.astype(np.result_type(own, np.float32)).ravel(), np.full(len(own), own.shape[1])
        )
        vectors.append(pl.when(pl.Series(~np.isnan(own).all(1))).then(vector.alias(str(at))))
    each = pl.select(vectors)
    order = np.arange(len(each) * len(seats)).reshape(len(seats), -1).T.ravel()
    by_step = by_episode(
        pl.concat(each.cast(pl.List(pl.Float64)).get_columns()).gather(order),
        np.full(len(each), len(seats)),
    )
    return by_episode(by_step, lengths).alias("action_values")
