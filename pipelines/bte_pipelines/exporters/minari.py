"""A Minari dataset for each teammate, in its hdf5 format. Minari itself is not needed."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pyarrow as pa

from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.exporters.rows import shard_rows
from bte_pipelines.progress import say
from bte_pipelines.tables.episodes import action_words, actions_by_seat, whole_episodes
from bte_schemas.errors import listed
from bte_schemas.exports import MINARI_KEY, MinariNotes
from bte_schemas.names import slug
from bte_schemas.record import ActionLayout, ObsLayout
from bte_schemas.tables import ACTION_NAMES, ACTION_VALUES, FINAL_OBS, Row

_MINARI_VERSION = "0.5.0"
"""Minari loads only the versions that it knows. The layout has been the same since this one."""
_CARRIED = ("obs", FINAL_OBS.name, "rewards", "length", "terminated", ACTION_NAMES)
_DERIVED = ("own_br", "episode_index")


@dataclass(frozen=True)
class _Actions:
    """Minari needs an action at every step, so a seat that did not act gets `idle` or NaN."""

    column: str
    widths: Sequence[int]
    """For each seat: how many numbers its action has, or 0 for a choice."""
    low: int = 0
    high: int = 0
    idle: int = -1

    @property
    def keys(self) -> list[str]:
        others = (f"partner_{seat}" for seat in range(2, len(self.widths)))
        return ["teammate", "partner", *others][: len(self.widths)]

    @property
    def space(self) -> Row:
        choice = {"type": "Discrete", "dtype": "int64", "start": self.low}
        each = [
            _box("float64", width) if width else choice | {"n": self.high - self.low + 1}
            for width in self.widths
        ]
        return (
            {"type": "Dict", "subspaces": dict(zip(self.keys, each, strict=True))}
            if each[1:]
            else each[0]
        )

    def by_seat(self, rows: pa.Table) -> list[np.ndarray]:
        lengths = rows["length"].to_numpy()
        if not self.column:
            return [np.zeros(lengths.sum(), np.int64)]
        layout = ActionLayout(seats=len(self.widths), values=max(self.widths))
        taken = actions_by_seat(rows[self.column].combine_chunks(), lengths, layout, np.float64)
        return [
            own[:, :width] if width else np.nan_to_num(own[:, 0], nan=self.idle).astype(np.int64)
            for own, width in zip(np.split(taken, layout.seats, axis=1), self.widths, strict=True)
        ]


def entries(inputs: Inputs) -> list[str]:
    return [_dataset_id(name) for name in sorted({teammate for teammate, _ in inputs.record.pairs})]


def write(inputs: Inputs, folder: Path) -> None:
    episodes, record = inputs.table("episodes"), inputs.record
    actions = _actions(inputs, episodes)
    schema = episodes.collect_schema()
    known = episodes.select(pl.col("rewards", "terminated").count()).collect(engine="streaming")
    notes = MinariNotes(
        obs_names=record.obs.names,
        action_names=action_words(episodes),
        idle=actions.idle,
        lacks=[*(c.name for c in known if not c.item()), *["actions"] * (not actions.column)],
        group=record.group,
        best_responses=record.has_best_responses,
    )
    ours = (*_CARRIED, *_DERIVED, "actions", ACTION_VALUES.name)
    others = {name: kind for name, kind in schema.items() if name not in ours}
    about = [name for name, kind in others.items() if not (kind.is_nested() or kind == pl.Binary)]
    if left := [name for name in others if name not in about]:
        say("note", f"Minari has no place for {listed(left, 8)}. --to huggingface keeps those.")
    for name, shards in groupby(shard_rows(inputs), lambda each: each[0].teammate):
        data = folder / _dataset_id(name) / "data"
        data.mkdir(parents=True)
        each = (e for _, rows in shards for e in _episodes(rows, record.obs, actions, about))
        totals = _write_hdf5(data / "main_data.hdf5", each)
        metadata = {
            **totals,
            "data_format": "hdf5",
            "observation_space": json.dumps(_box(record.obs.dtype, len(record.obs.names))),
            "action_space": json.dumps(actions.space),
            "dataset_id": _dataset_id(name),
            "algorithm_name": name,
            "description": f"The episodes of {name} in the bte study {inputs.name}.",
            "dataset_size": round((data / "main_data.hdf5").stat().st_size / 1e6, 1),
            "minari_version": _MINARI_VERSION,
            MINARI_KEY: notes.model_dump(),
        }
        (data / "metadata.json").write_text(json.dumps(metadata))


def _dataset_id(teammate: str) -> str:
    return f"{slug(teammate).replace('~', '_')}-v0"


def _box(dtype: str, width: int) -> Row:
    kind = np.dtype(dtype).kind
    low, high = (-np.inf, np.inf) if kind == "f" else (0, 1)
    if kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    bounds = {"low": [low] * width, "high": [high] * width}
    return {"type": "Box", "dtype": dtype, "shape": [width], **bounds}


def _actions(inputs: Inputs, episodes: pl.LazyFrame) -> _Actions:
    game = inputs.source.game(inputs)
    if game and game.continuous:
        spaces = [seat.action for seat in game.seating]
        return _Actions(ACTION_VALUES.name, [s.size if s.continuous else 1 for s in spaces])
    layout = inputs.record.imported and inputs.record.imported.actions
    if layout and layout.values:
        return _Actions(ACTION_VALUES.name, [layout.values] * layout.seats)
    steps = episodes.select(pl.col("actions").explode())
    seats = steps.select(pl.col("actions").list.len().max()).collect(engine="streaming").item()
    if not seats:
        return _Actions("", [0])
    taken = pl.col("actions")
    low, high, known, count = (
        steps.select(taken.explode())
        .select(low=taken.min(), high=taken.max(), known=taken.count(), count=pl.len())
        .collect(engine="streaming")
        .row(0)
    )
    low, high = (0, game.actions - 1) if game else (min(low, 0), high)
    return _Actions("actions", [0] * seats, low - (known < count), high, low - 1)


def _episodes(
    rows: pa.Table, layout: ObsLayout, actions: _Actions, about: list[str]
) -> Iterator[tuple[dict[str, np.ndarray], Row]]:
    """Each one's arrays by their path in its group, and its attributes."""
    lengths, seats = rows["length"].to_numpy(), actions.by_seat(rows)
    paths = [f"actions/{key}" for key in actions.keys] if seats[1:] else ["actions"]
    plain = pl.DataFrame(rows.select(about))
    plain = plain.with_columns((pl.selectors.temporal() | pl.selectors.decimal()).cast(pl.String))
    for obs, stop, length, rewards, terminated, attributes in zip(
        whole_episodes(rows, layout),
        np.cumsum(lengths),
        lengths,
        pl.Series(rows["rewards"]),
        rows["terminated"].to_pylist(),
        plain.iter_rows(named=True),
        strict=True,
    ):
        last = np.arange(length) == length - 1
        arrays = {
            "observations": obs if len(obs) > length else np.vstack([obs, obs[-1:]]),
            **{path: own[stop - length : stop] for path, own in zip(paths, seats, strict=True)},
            "rewards": np.zeros(length) if rewards is None else rewards.to_numpy(),
            "terminations": last & bool(terminated),
            "truncations": last & (not terminated),
        }
        known = {name: value for name, value in attributes.items() if value is not None}
        yield arrays, known | {MinariNotes.HAS_FINAL: len(obs) > length}


def _write_hdf5(path: Path, episodes: Iterable[tuple[dict[str, np.ndarray], Row]]) -> Row:
    count = steps = 0
    with h5py.File(path, "x") as file:
        for arrays, attributes in episodes:
            group, length = file.create_group(f"episode_{count}"), len(arrays["rewards"])
            for name, values in arrays.items():
                group[name] = values
            # Minari reads these three itself.
            for name in {"id", "seed", "total_steps"} & attributes.keys():
                attributes[f"source_{name}"] = attributes.pop(name)
            group.attrs.update(attributes | {"id": count, "total_steps": length})
            count, steps = count + 1, steps + length
    return {"total_episodes": count, "total_steps": steps}
