"""overcooked_ai's trials of people, from 2019 and 2020."""

import ast
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bte.games.overcooked.recorded import (
    Kitchen,
    action_number,
    bundled_name,
    frame_names,
    frames_of,
)
from bte.games.overcooked.rules import URGENT_STEPS
from bte_pipelines.config.jaxaht.locations import fetch
from bte_pipelines.progress import say
from bte_pipelines.sources.importers.csv_files import csv_blocks
from bte_pipelines.sources.importers.formats import files_under, unknown_format
from bte_pipelines.sources.importers.options import Options, PathLike, as_list, one_of, reading
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import ORDER, Part, by_episode
from bte_pipelines.sources.importers.pickled_tables import read_pickled_table
from bte_pipelines.sources.importers.piles import in_piles
from bte_pipelines.sources.importers.recording import Recording, store
from bte_schemas.errors import InputError, listed, suggest
from bte_storage import Lake

_NEEDED = ["state", "joint_action", "layout", "layout_name"]
_NUMBERS = ["reward", "cur_gameloop", "time_left"]
_NAMES = ["trial_id", "workerid_num", "run", "round_num", "player_0_id", "player_1_id"]
_FLAGS = ["player_0_is_human", "player_1_is_human"]
_SEATS = {"first": [0], "second": [1], "both": [0, 1]}
_PICKLES = (".pickle", ".pkl")
_FRAME_TO_TEXT = 4
"""About how many times its text a row takes as a frame and as Python's objects."""


def import_overcooked(
    source: PathLike | Sequence[PathLike],
    *,
    name: str,
    lake: Lake | PathLike | None = None,
    layout: str | None = None,
    view: str = "first",
    labels: Sequence[str] = (),
    no_labels: bool = False,
    group: str | None = None,
    no_group: bool = False,
    window: int | None = None,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Do what `bte import overcooked` does."""
    study, seats = Lake.of(lake).vacant(name, replace), _SEATS[one_of("--view", view, _SEATS)]
    options = Options(labels, no_labels, group, no_group, window, seed, replace)
    files, described = (
        [f for given in as_list(source) for f in _files(given)],
        listed(as_list(source), 3),
    )
    kitchens: dict[str, Kitchen] = {}

    def blocks() -> Iterator[pl.DataFrame]:
        done, known = 0, set[str]()
        for rows in (rows for file in files for rows in _blocks(file)):
            names = {}
            for text, own in rows.select("layout", "layout_name").unique().rows():
                kitchen = tuple(map("".join, _parsed(text)))
                known.update(called := {own, bundled_name(kitchen) or own})
                if layout is None or layout in called:
                    kitchens[text], names[text] = kitchen, bundled_name(kitchen)
            rows = rows.with_columns(pl.int_range(done, done := done + len(rows)).alias(ORDER))
            if names:
                yield rows.filter(pl.col("layout").is_in(list(names)))
        if not kitchens:
            raise InputError(
                f"{described} has no trial"
                + (f" on {layout!r}. {suggest(layout, sorted(known))}" if layout else "s.")
            )

    def parts() -> Iterator[Part]:
        size = _FRAME_TO_TEXT * sum(file.stat().st_size for file in files)
        with reading(described):
            for number, pile in enumerate(in_piles(blocks(), ["trial"], size)):
                sizes = [(len(kitchen), len(kitchen[0])) for kitchen in set(kitchens.values())]
                if sizes[1:] and not number:
                    say(
                        "note",
                        f"There are {len(sizes)} layouts, so frames are padded to one size. "
                        "--layout picks one.",
                    )
                height, width = map(max, zip(*sizes, strict=True))
                for _, trial in pile.sort("cur_gameloop", ORDER).group_by("trial"):
                    yield _trial(
                        trial, kitchens[trial["layout"][0]], (height, width), seats, described
                    )

    # The same people can play several trials, and are then a class that can be tested.
    recording = Recording(described, parts(), ["pair"], together="trial" if seats[1:] else None)
    store(recording, study, options)


def _files(given: str) -> list[Path]:
    path = fetch(given)
    found = [
        f for f in files_under(path) if f.name.lower().endswith((".csv", ".csv.gz", *_PICKLES))
    ]
    if not found:
        raise unknown_format(path, "overcooked")
    # Beside a file of all the trials, those of a train and a test split repeat them.
    whole = {
        f.with_name(f.name.replace("_all", part))
        for f in found
        if "_all" in f.name
        for part in ("_train", "_test")
    }
    return [file for file in found if file not in whole]


def _blocks(file: Path) -> Iterator[pl.DataFrame]:
    with reading(file):
        if file.suffix.lower() in _PICKLES:
            blocks: Iterator[pl.DataFrame] = iter([read_pickled_table(file)])
        else:
            blocks = (
                rows
                for rows, _ in csv_blocks(file, lambda n: n.lower() not in (*_NUMBERS, *_FLAGS))
            )
        for rows in blocks:
            rows = rows.rename({name: name.strip().lower() for name in rows.columns})
            for name in (name for name in _NEEDED if name not in rows.columns):
                raise InputError(
                    f"{file} has no column {name!r}, which overcooked_ai's trials have."
                )
            yield _with_trials(rows, file)


def _with_trials(rows: pl.DataFrame, file: Path) -> pl.DataFrame:
    """2019's tables know a pair by its worker's number, and 2020's know the players by ids."""
    given = set(rows.columns)
    kinds = dict.fromkeys(_NUMBERS, pl.Float64) | dict.fromkeys(_FLAGS, pl.Boolean)
    rows = rows.select(
        (pl.col(name) if name in given else pl.lit(None))
        .cast(kinds.get(name, pl.String))
        .alias(name)
        for name in (*_NEEDED, *_NUMBERS, *_NAMES, *_FLAGS)
    )
    if not given & {"trial_id", "workerid_num"}:
        raise InputError(f"{file} has neither trial_id nor workerid_num, to tell its trials apart.")
    players = pl.format(
        "{} and {}",
        pl.min_horizontal("player_0_id", "player_1_id"),
        pl.max_horizontal("player_0_id", "player_1_id"),
    )
    pair = pl.coalesce(pl.format("pair {}", "workerid_num"), players, "trial_id")
    older = pl.concat_str(
        "workerid_num", "run", "layout_name", "round_num", separator="/", ignore_nulls=True
    )
    named = pl.when(pl.col("trial_id").is_not_null()).then(
        pl.concat_str("trial_id", "layout_name", separator="/")
    )
    return rows.with_columns(
        pair=pair, trial=pl.format("{}/{}", pl.lit(file.stem), pl.coalesce(named, older))
    )


@lru_cache(4096)
def _parsed(text: str) -> Any:
    """2019's cells are Python's literals, and 2020's JSON."""
    try:
        return json.loads(
            text.replace("'", '"')
            .replace("False", "false")
            .replace("True", "true")
            .replace("None", "null")
        )
    except ValueError:
        try:
            return ast.literal_eval(text[:100_000])
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ValueError(
                f"a cell is neither JSON nor a Python literal: {text[:80]!r}"
            ) from None


def _trial(
    rows: pl.DataFrame, kitchen: Kitchen, shape: tuple[int, int], seats: list[int], source: str
) -> Part:
    states, steps = list(map(_parsed, rows["state"])), len(rows)
    taken = np.array(
        [list(map(action_number, _parsed(both))) for both in rows["joint_action"]], np.int8
    )
    # A table can stop before its trial does, so the time that is left counts too.
    left = rows["time_left"].to_numpy()
    pace = (left[0] - left[-1]) / max(steps - 1, 1)
    after = np.rint(left[-1] / pace - 1).clip(0) if pace > 0 else 0
    urgent = (steps - np.arange(steps) + after < URGENT_STEPS).tolist()
    about = rows.select("trial", "pair", "layout_name", *_NAMES, *_FLAGS, ORDER)[[0] * len(seats)]
    lengths = np.full(len(seats), steps)
    columns = about.select(c.name for c in about if c.count()).with_columns(
        pl.col(ORDER) + pl.Series(seats),
        layout=pl.lit(bundled_name(kitchen) or rows["layout_name"][0]),
        seat=pl.Series(seats),
        actions=by_episode(np.vstack([taken[:, [seat, 1 - seat]] for seat in seats]), lengths),
        rewards=by_episode(pl.concat([rows["reward"]] * len(seats)), lengths),
    )
    frames = np.vstack([frames_of(kitchen, states, urgent, shape, seat) for seat in seats])
    return Part(
        Origin(source, keys=columns.select("trial")),
        frames,
        lengths,
        columns,
        None,
        frame_names(shape),
    )
