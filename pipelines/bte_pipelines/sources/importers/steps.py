"""A log with a row for each step, or for each step and agent."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace as changed
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from bte_pipelines.config.jaxaht.locations import fetch
from bte_pipelines.progress import say
from bte_pipelines.sources.importers.agents import plain_values
from bte_pipelines.sources.importers.array_files import read_whole
from bte_pipelines.sources.importers.columns import giving_way
from bte_pipelines.sources.importers.csv_files import csv_blocks
from bte_pipelines.sources.importers.formats import files_under, is_parquet, unknown_format
from bte_pipelines.sources.importers.options import Options, PathLike, as_list, reading
from bte_pipelines.sources.importers.part import Part
from bte_pipelines.sources.importers.piles import ScatteredError
from bte_pipelines.sources.importers.recording import Recording, store
from bte_pipelines.sources.importers.step_roles import Asked, Roles, find_roles, plain
from bte_pipelines.sources.importers.table_files import json_blocks, parquet_blocks
from bte_pipelines.sources.importers.tracks import FILE, GAME, Tracks
from bte_schemas.errors import InputError, listed
from bte_schemas.tables import EPISODES
from bte_storage import Lake

_TEXT, _JSON = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson")
_FROM_PATHS = ("folder", "file")
_MOST_LISTED = 12
_NEARLY_A_DAY = 20 * 3600

Names = str | Sequence[str] | None
Blocks = Iterator[tuple[pl.DataFrame, float]]
"""Each with the share of its file that it is."""


def import_steps(
    source: PathLike | Sequence[PathLike] | pl.DataFrame | pa.Table | Mapping[str, object],
    *,
    name: str,
    lake: Lake | PathLike | None = None,
    episode: Names = None,
    step: str | None = None,
    agent: str | None = None,
    obs: Names = None,
    action: Names = None,
    reward: Names = None,
    labels: Sequence[str] = (),
    no_labels: bool = False,
    group: str | None = None,
    no_group: bool = False,
    window: int | None = None,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Do what `bte import steps` does, from files, folders or a table."""
    study = Lake.of(lake).vacant(name, replace)
    options = Options(labels, no_labels, group, no_group, window, seed, replace)
    asked = Asked(*map(as_list, (episode, step, agent, obs, action, reward, labels, group)))
    described, read, size = _opened(source, asked)
    if not (first := next(((rows, share) for rows, share in read() if len(rows)), None)):
        raise InputError(f"{described} holds no steps.")
    schema, size = first[0].drop(FILE).schema, first[0].estimated_size() / first[1] * size
    roles = find_roles(schema, asked, described)
    _say_roles(roles, list(schema))
    options = changed(
        options, labels=roles.labels if labels else (), group=roles.group[0] if group else None
    )

    def parts(tracks: Tracks, size: float | None) -> Iterator[Part]:
        with reading(described):
            blocks = (_conformed(rows, schema, roles, described) for rows, _ in read() if len(rows))
            yield from tracks.parts(blocks, size)

    try:
        store(_recording(tracks := Tracks(roles, described), parts(tracks, None)), study, options)
    except ScatteredError:
        store(_recording(tracks := Tracks(roles, described), parts(tracks, size)), study, options)


def _opened(source: Any, asked: Asked) -> tuple[str, Callable[[], Blocks], float]:
    """What to call it, how to read it from the start, and its size over its first file's."""
    listing = isinstance(source, list | tuple) and not any(isinstance(x, Mapping) for x in source)
    if isinstance(source, str | os.PathLike) or listing:
        files = list(dict.fromkeys(file for given in as_list(source) for file in _files(given)))
        if not files:
            raise InputError("Name at least one file of steps.")
        size = sum(file.stat().st_size for file in files) / max(files[0].stat().st_size, 1)
        return listed(as_list(source), 3), partial(_from_files, files, asked), size
    with reading("the steps"):
        table = (
            pl.DataFrame(source, infer_schema_length=None)
            if isinstance(source, list | tuple | Mapping)
            else pl.DataFrame(pa.table(source))
        )
    whole = _flat(table).with_columns(pl.lit(0).alias(FILE))
    return "the steps", lambda: iter([(whole, 1.0)]), 1


def _recording(tracks: Tracks, parts: Iterator[Part]) -> Recording:
    roles, names = tracks.roles, [*tracks.roles.episode, *tracks.roles.agent, *tracks.roles.labels]
    names = list(dict.fromkeys([*names, *roles.group, *roles.split, *roles.other]))
    stored: dict[str, str] = {}
    for name in names:
        ours = (
            plain(name)
            if name in (*roles.split, *roles.labels)
            and plain(name) in ("split", "teammate", "partner")
            else None
        )
        taken = [*EPISODES.names, "final_obs", "source_index", GAME, *stored.values()]
        clashes = name.lower() in map(str.lower, taken) or name.startswith(("_", "^", "*"))
        stored[name] = ours or (giving_way(name, [*names, *taken]) if clashes else name)

    def settle(rows: pl.DataFrame) -> pl.DataFrame:
        if changing := [name for name in tracks.varying if name not in _FROM_PATHS]:
            say(
                "note",
                f"Leaving out {listed(sorted(changing), _MOST_LISTED)}: they change within an "
                "episode, and are not observed. --obs takes plain numbers.",
            )
        if tracks.repeats:
            say("note", f"{tracks.repeats:,} rows repeat a {roles.step[0]}, and keep their order.")
        if tracks.by_file and "file" in names:
            say("note", "Each file has its own episodes, though it numbers them as another does.")
        rows = rows.drop((f"\x1f{name}" for name in tracks.varying), strict=False)
        return rows.rename({f"\x1f{name}": ours for name, ours in stored.items()}, strict=False)

    paths = [name for name in _FROM_PATHS if name in roles.other]
    return Recording(
        tracks.source,
        parts,
        labels=[stored[name] for name in roles.labels] or None,
        not_labels=[GAME, *(stored[name] for name in (*roles.episode, *roles.agent, *paths))],
        last_labels=[stored[name] for name in (*roles.agent, *paths)],
        together=GAME if roles.agent else None,
        may_lack=True,
        action_columns=roles.action,
        renamed=stored,
        settle=settle,
    )


def _files(given: str) -> list[Path]:
    path = fetch(given)
    # A shell that does not expand a pattern passes it on.
    paths = (
        [path]
        if path.exists()
        else list(map(Path, sorted(glob.glob(str(path), recursive=True)))) or [path]  # noqa: PTH207
    )
    found = [
        f
        for one in paths
        for f in files_under(one)
        if one.is_file() or _suffix(f) in (*_TEXT, *_JSON, ".parquet")
    ]
    if not found:
        raise unknown_format(path, "steps")
    return found


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _from_files(files: list[Path], asked: Asked) -> Blocks:
    """With several files, their names and folders are columns too."""
    root = Path(os.path.commonpath([file.absolute().parent for file in files]))
    places = [file.absolute().relative_to(root) for file in files]
    several = {"file": len(files) > 1, "folder": len({place.parent for place in places}) > 1}
    for number, (file, place) in enumerate(zip(files, places, strict=True)):
        named = {"folder": str(place.parent), "file": Path(place.name.removesuffix(".gz")).stem}
        with reading(file):
            for rows, share in _blocks(file, asked):
                rows = _flat(rows)
                added = {
                    n: pl.lit(v)
                    for n, v in named.items()
                    if several[n] and n not in map(plain, rows.columns)
                }
                yield rows.with_columns(pl.lit(number).alias(FILE), **added), share


def _blocks(file: Path, asked: Asked) -> Blocks:
    if is_parquet(file):
        count = pq.read_metadata(file).num_rows
        return ((pl.DataFrame(table), len(table) / count) for table in parquet_blocks(file))
    if _suffix(file) in (".pkl", ".pickle") or (_suffix(file) == ".json" and _is_array(file)):
        rows = pl.DataFrame(plain_values(read_whole(file)), infer_schema_length=None)
        return iter([(rows.drop(c.name for c in rows if c.dtype == pl.Null), 1.0)])
    if _suffix(file) in (*_JSON, ".json"):
        return json_blocks(file)
    if _suffix(file) in (*_TEXT, ".txt", ".log", ".dat"):
        return csv_blocks(file, asked.is_name)
    raise unknown_format(file, "steps")


def _is_array(file: Path) -> bool:
    with file.open("rb") as text:
        return text.read(1000).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")


def _flat(rows: pl.DataFrame) -> pl.DataFrame:
    """A nested record's fields become columns, as in `obs.x`."""
    columns: list[pl.Series] = []
    for column in rows:
        if column.dtype == pl.Struct:
            fields = column.struct.unnest() if column.struct.fields else pl.DataFrame()
            named = fields.rename({name: f"{column.name}.{name}" for name in fields.columns})
            columns += _flat(named).get_columns()
        elif column.dtype in (pl.Categorical, pl.Enum):
            columns.append(column.cast(pl.String))
        else:
            columns.append(
                column.dt.total_seconds(fractional=True) if column.dtype == pl.Duration else column
            )
    # polars would read these as patterns.
    return pl.DataFrame(
        [c.alias(f"source_{c.name}") if c.name[:1] in ("^", "*") else c for c in columns]
    )


def _conformed(rows: pl.DataFrame, schema: pl.Schema, roles: Roles, source: str) -> pl.DataFrame:
    """The columns of `roles`, named as the first file names them."""
    theirs = {plain(name): name for name in rows.columns[::-1]} | {
        name: name for name in rows.columns
    }
    known = {FILE, *schema, *map(plain, schema)}
    for name in (n for n in rows.columns if n not in known and plain(n) not in known):
        if rows.schema[name].is_numeric():
            raise InputError(
                f"Only some of {source} has the column {name!r}. Give every row the same "
                "columns, or name a file that has it first."
            )
    columns = [rows[FILE]]
    for name in roles.columns:
        given = theirs.get(name) or theirs.get(plain(name))
        column = (
            rows.get_column(given) if given else pl.Series([None] * len(rows), dtype=schema[name])
        )
        if column.dtype == pl.String and name in (*roles.obs, *roles.reward):
            raise InputError(
                f"The column {name!r} of {source} has text, such as "
                f"{column.drop_nulls()[0]!r}, among its numbers."
            )
        if name in roles.step and column.dtype == pl.String:
            column = _as_times(column, source)
        if name in (*roles.episode, *roles.agent) and column.dtype != schema[name]:
            column = column.cast(schema[name])
        columns.append(column.alias(name))
    return pl.DataFrame(columns)


def _as_times(column: pl.Series, source: str) -> pl.Series:
    """Text would sort 10 before 9, and 02/01 could be either day."""
    if column.str.contains(r"^\d{4}-\d\d-\d\d").all():
        return column.str.to_datetime(time_zone="UTC")
    if column.str.contains(r"^\d+(:\d\d){1,2}(\.\d+)?$").all():
        parts = column.str.split(":").cast(pl.List(pl.Float64)).list.reverse()
        seconds = parts.list.eval(pl.element() * 60.0 ** pl.int_range(pl.len())).list.sum()
        if (seconds.diff() < -_NEARLY_A_DAY).any():
            raise InputError(
                f"The times in {column.name!r} of {source} pass midnight. Give them as ISO dates "
                "and times, or name another --step."
            )
        return seconds
    if (numbers := column.cast(pl.Float64, strict=False)).count() == column.count():
        return numbers
    raise InputError(
        f"The steps in {column.name!r} of {source} must be numbers, clock times or ISO dates, "
        f"and one is {column.filter(numbers.is_null()).drop_nulls()[0]!r}. Name another --step."
    )


def _say_roles(roles: Roles, columns: list[str]) -> None:
    ends = "a new file" + ", a step that starts again" * bool(roles.step)
    ends += (
        f", or after {roles.terminated[0]}"
        if roles.terminated and not (roles.step or roles.agent)
        else ""
    )
    lines = {
        "episode": roles.episode or [f"none, so one begins at {ends}"],
        "step": roles.step or ["none, so the rows' order"],
        "agent": roles.agent,
        "obs": roles.obs,
        "action": roles.action or ["none (see --action)"],
        "reward": roles.reward or ["none (see --reward)"],
        "ending": [*roles.terminated, *roles.truncated],
        "final obs": roles.following,
        "label": roles.labels,
        "group": roles.group,
        "split": roles.split,
        "unused": [name for name in columns if name not in roles.columns],
    }
    for role, names in lines.items():
        if names:
            say(role, listed(names, _MOST_LISTED))
