"""LeRobot's datasets, of versions 2.1 and 3."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from bte_pipelines.progress import say
from bte_pipelines.sources.importers.datasets import find_datasets
from bte_pipelines.sources.importers.formats import files_under
from bte_pipelines.sources.importers.options import Options, PathLike, as_list, reading
from bte_pipelines.sources.importers.part import ORDER, Part
from bte_pipelines.sources.importers.recording import Recording, store
from bte_pipelines.sources.importers.step_roles import Roles
from bte_pipelines.sources.importers.table_files import parquet_blocks
from bte_pipelines.sources.importers.tracks import FILE, Tracks
from bte_schemas.errors import InputError, listed
from bte_schemas.names import MAX_NAME_LENGTH
from bte_storage import Lake

_NO_NUMBERS = ("video", "image", "string")


def import_lerobot(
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
    """Do what `bte import lerobot` does."""
    study = Lake.of(lake).vacant(name, replace)
    options = Options(labels, no_labels, group, no_group, window, seed, replace)
    datasets = find_datasets(
        as_list(source), "meta/info.json", "lerobot", ["*.mp4", "*.png", "*.jpg"]
    )

    def parts() -> Iterator[Part]:
        for number, (label, folder) in enumerate(datasets.items()):
            with reading(folder):
                for part in _dataset(folder):
                    order = pl.col(ORDER) + (number << 40)
                    yield changed(
                        part, columns=part.columns.with_columns(order, dataset=pl.lit(label))
                    )

    label = "dataset" if len(datasets) > 1 else "task"
    store(Recording(listed(as_list(source), 3), parts(), [label], may_lack=True), study, options)


def _dataset(folder: Path) -> Iterator[Part]:
    info = json.loads((folder / "meta" / "info.json").read_bytes())
    if str(info["codebase_version"])[:3] not in ("v2.", "v3."):
        raise InputError(
            f"{folder} is of LeRobot's {info['codebase_version']}, and bte reads v2 and v3."
        )
    features = {n: f for n, f in info["features"].items() if f["dtype"] not in _NO_NUMBERS}
    roles = Roles(
        episode=["episode_index"],
        step=["frame_index"],
        obs=[name for name in features if name.startswith("observation")],
        action=[name for name in features if name == "action"]
        or [n for n in features if n.startswith("action")],
        reward=[name for name in ("next.reward", "reward") if name in features][:1],
        terminated=[name for name in ("next.success", "next.done") if name in features][:1],
    )
    if not roles.obs:
        raise InputError(
            f"{folder} observes only pictures, and bte reads numbers, such as observation.state."
        )
    unused = [
        name
        for name in info["features"]
        if name.startswith("observation") and name not in roles.obs
    ]
    say("obs", listed(roles.obs) + (f", without {listed(unused)}" if unused else ""))
    files = [file for file in files_under(folder / "data") if file.suffix == ".parquet"]
    steps = sum(pq.read_metadata(file).num_rows for file in files)
    if steps < info.get("total_frames", 0):
        raise InputError(
            f"{folder} holds {steps:,} of its {info['total_frames']:,} frames. Download the rest."
        )
    names = [
        n for feature in roles.obs for n in _names(feature, features[feature], len(roles.obs) > 1)
    ]
    tasks, tracks = _tasks(folder / "meta"), Tracks(roles, str(folder), amounts=True, names=names)
    first_tasks: dict[int, int] = {}

    def blocks() -> Iterator[pl.DataFrame]:
        for table in (
            t for file in files for t in parquet_blocks(file, [*roles.columns, "task_index"])
        ):
            rows = pl.DataFrame(table)
            for episode, task in (
                rows.unique("episode_index", keep="first")
                .select("episode_index", "task_index")
                .rows()
            ):
                first_tasks.setdefault(episode, task)
            # A dataset can store one number bare or as a list of one.
            flags = (rows[n].explode() for n in roles.terminated if rows[n].dtype.is_nested())
            yield rows.drop("task_index").with_columns(*flags, pl.lit(0).alias(FILE))

    for part in tracks.parts(blocks(), 8 * steps * (2 * len(names) + 4)):
        columns = part.columns.rename({"\x1fepisode_index": "source_episode_index"})
        task = [
            _as_label(tasks[first_tasks[episode]]) for episode in columns["source_episode_index"]
        ]
        yield changed(part, columns=columns.with_columns(task=pl.Series(task)))


def _names(feature: str, described: Mapping[str, Any], several: bool) -> list[str]:
    """Its `names` are a list, a list of one list, or a dict of one list. Some name only axes."""
    given, count = described.get("names") or [], int(np.prod(described["shape"]))
    groups = given.values() if isinstance(given, dict) else given
    names = [str(n) for group in groups for n in (group if isinstance(group, list) else [group])]
    short = feature.removeprefix("observation.")
    if len(set(names)) != count or len(names) != count:
        return [f"{short}_{at}" for at in range(count)]
    return [f"{short}.{name}" for name in names] if several else names


def _tasks(meta: Path) -> dict[int, str]:
    if (meta / "tasks.jsonl").exists():
        lines = filter(bytes.strip, (meta / "tasks.jsonl").read_bytes().splitlines())
        return {task["task_index"]: task["task"] for task in map(json.loads, lines)}
    table = pl.DataFrame(pq.read_table(meta / "tasks.parquet"))
    return dict(zip(table["task_index"], table.select(pl.col(pl.String)).to_series(), strict=True))


def _as_label(task: str) -> str:
    text = " ".join(task.split()).lstrip("=+-@ ") or "no task"
    if len(text) <= MAX_NAME_LENGTH:
        return text
    return f"{text[: MAX_NAME_LENGTH - 8]}… {hashlib.sha256(text.encode()).hexdigest()[:6]}"
