"""Episodes as the page's player takes them."""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from bte.games.films import Film
from bte.games.registry import game_named_by
from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.episodes import action_words, actions_by_seat, frames
from bte_schemas.tables import ACTION_VALUES, Row

_MOST_BYTES = 5 << 20
_MOST_PICTURES = 1500
"""Of an environment's own, each of which takes some milliseconds to draw."""
_MOST_SEATS, _MOST_VALUES = 8, 6


def replay_columns(inputs: Inputs) -> list[str]:
    columns = ["length", "obs", "rewards", *inputs.source.film_columns(inputs)]
    if inputs.has(TEAMMATES) and inputs.task.actions.seats:
        columns.append(ACTION_VALUES.name if inputs.task.actions.values else "actions")
    return sorted(set(columns))


def packed_replays(
    inputs: Inputs, rows: pa.Table, names: Sequence[str], extras: Iterator[Row] | None = None
) -> Row:
    """As many as fit. Each is compressed alone, so the page unpacks only those that are played."""
    packed, size, pictures, key = {}, 0, 0, list[object]()
    films = (
        inputs.source.films(inputs, rows.select(replay_columns(inputs))) if len(rows) else iter(())
    )
    told = extras or _actions(inputs, rows)
    for name, film, extra, rewards in zip(names, films, told, rows["rewards"], strict=False):
        if rewards.is_valid:
            extra["rewards"] = [
                float(f"{x:.4g}") if x else 0 for x in rewards.values.fill_null(0).to_pylist()
            ]
        text = json.dumps(_plain(film) | extra, separators=(",", ":"))
        data, key = base64.b64encode(zlib.compress(text.encode())).decode(), key or list(film.key)
        if (size := size + len(data) + len(name)) <= _MOST_BYTES:
            packed[name] = data
        if size > _MOST_BYTES or (pictures := pictures + len(film.pictures)) > _MOST_PICTURES:
            break
    return {"films": packed, "key": key, "words": _words(inputs, rows) if packed else []}


def duet(inputs: Inputs, rows: pa.Table, captions: Sequence[str]) -> Row:
    """A few episodes that play side by side."""
    return {
        "replays": packed_replays(inputs, rows, list(map(str, range(len(rows))))),
        "captions": captions,
    }


def _actions(inputs: Inputs, rows: pa.Table) -> Iterator[Row]:
    """By seat and step, with null for a seat that did not act."""
    layout, lengths = inputs.task.actions, rows["length"].to_numpy()
    if not (layout.seats and len(rows)):
        return ({} for _ in lengths)
    column = rows[ACTION_VALUES.name if layout.values else "actions"].combine_chunks()
    taken = actions_by_seat(column, lengths, layout, float).reshape(lengths.sum(), layout.seats, -1)
    taken = taken[:, :_MOST_SEATS, :_MOST_VALUES]
    if layout.choices:
        shown = np.array([*layout.choices, None])[np.maximum(taken[..., 0], -1)]
    else:
        shown = np.where(np.isnan(taken), None, taken.round(2))  # type: ignore[call-overload]
    return (
        {"actions": own.swapaxes(0, 1).tolist()} for own in np.split(shown, lengths.cumsum()[:-1])
    )


def _words(inputs: Inputs, rows: pa.Table) -> Sequence[str]:
    if not inputs.has(TEAMMATES):
        return []
    if inputs.record.imported and (named := action_words(inputs.table("episodes"))):
        return named
    first = frames(rows["obs"][:1].combine_chunks(), inputs.record.obs)
    game = inputs.task.game or game_named_by(inputs.record.obs.names, first)
    return game.vocabulary.actions if game and game.vocabulary else []


def _plain(film: Film) -> Row:
    """Frames are given as differences, which compress far better."""
    layers = [
        [sprite, np.diff(places[:, 0], prepend=0).tolist(), *places[:, 1:].T.tolist()]
        for sprite, places in film.layers
        if len(places)
    ]
    pictures = [base64.b64encode(picture).decode() for picture in film.pictures]
    return vars(film) | {"layers": layers, "pictures": pictures, "key": None}
