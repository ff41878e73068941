"""Between the lake's episode rows and the arrays that rollouts make and the encoder reads."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int, Num

from bte.encoder.sequences import MISSING, Sequences
from bte.encoder.task import Task
from bte.games.base import IDLE, Game
from bte.rollout.episodes import Episodes, acted
from bte.rollout.replay import Logged
from bte_schemas.names import slug
from bte_schemas.record import ActionLayout, ObsLayout, StudyRecord
from bte_schemas.tables import ACTION_NAMES, ACTION_VALUES, EPISODES, FINAL_OBS, LEGAL, PARTNER_OBS
from bte_storage import Shard


def episode_id(shard: Shard, index: int | str) -> str:
    names = map(slug, filter(None, (shard.teammate, shard.partner)))
    return "/".join([*names, shard.split, str(index)])


def identity_columns(shard: Shard) -> dict[str, object]:
    def constant(value: object, kind: pa.DataType) -> pa.Array:
        return pa.repeat(pa.scalar(value, kind), len(indices))

    indices = np.arange(shard.first, shard.stop)
    prefix = episode_id(shard, "")
    return {
        "episode_id": pc.binary_join_element_wise(prefix, pc.cast(indices, pa.string()), ""),
        "split": constant(shard.split, pa.string()),
        "teammate": constant(shard.teammate, pa.string()),
        "partner": constant(shard.partner or None, pa.string()),
        "own_br": constant(shard.teammate == shard.partner if shard.partner else None, pa.bool_()),
        "episode_index": indices,
    }


def frames_column(
    obs: Num[np.ndarray, "steps obs"], offsets: Int[np.ndarray, "episodes+1"]
) -> pa.Array:
    edges = np.arange(len(obs) + 1, dtype=np.int32) * obs[0].nbytes
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(np.ascontiguousarray(obs))]
    return pa.ListArray.from_arrays(offsets, pa.Array.from_buffers(pa.binary(), len(obs), buffers))


def episodes_table(shard: Shard, episodes: Episodes, game: Game) -> pa.Table:
    """Each seat's observations and actions are stored at their own width, without padding."""
    offsets, widths = episodes.offsets, [seat.obs.width for seat in game.seating]
    high, low = episodes.start_keys.astype(np.uint64).T
    taken = pa.ListArray.from_arrays(offsets, _by_step(episodes.actions, game))
    columns = {
        **identity_columns(shard),
        "length": episodes.lengths,
        "episode_return": episodes.returns,
        "terminated": episodes.terminated,
        "start_key": high << 32 | low,
        "obs": frames_column(episodes.obs[:, : widths[0]], offsets),
        "actions": pa.nulls(len(high), EPISODES.field("actions").type)
        if game.continuous
        else taken,
        "rewards": pa.ListArray.from_arrays(offsets, episodes.rewards),
    }
    fields = [f.with_type(taken.type) if columns[f.name] is taken else f for f in EPISODES]
    table = pa.table(columns, pa.schema(fields))
    if episodes.final_obs is not None:
        last = frames_column(episodes.final_obs[:, : widths[0]], np.array([0, len(high)])).flatten()
        table = table.append_column(FINAL_OBS, last)
    if game.continuous:
        table = table.append_column(ACTION_VALUES, taken)
    if episodes.others is not None:
        joined = episodes.others[:, _others_numbers(game)]
        table = table.append_column(PARTNER_OBS, frames_column(joined, offsets))
    if game.in_python and episodes.legal is not None:
        bits = np.packbits(episodes.legal.reshape(len(episodes.legal), -1), axis=1)
        table = table.append_column(LEGAL, frames_column(bits, offsets))
    return table


def _by_step(taken: Num[np.ndarray, "steps seats *values"], game: Game) -> pa.Array:
    idle = ~acted(taken).ravel()
    if game.continuous:
        known = ~np.isnan(taken)
        edges = np.concatenate([[0], known.sum(2).ravel().cumsum()]).astype(np.int32)
        by_seat = pa.ListArray.from_arrays(edges, taken[known], mask=pa.array(idle))
    else:
        by_seat = pa.array(taken.ravel(), mask=idle if idle.any() else None)
    return pa.ListArray.from_arrays(
        np.arange(0, len(idle) + 1, game.seats, dtype=np.int32), by_seat
    )


def _others_numbers(game: Game) -> Bool[np.ndarray, "seats-1 obs"]:
    """Which numbers of the other seats' observations are no padding."""
    widths = np.array([seat.obs.width for seat in game.seating[1:]], int)
    return np.arange(len(game.obs_names)) < widths[:, None]


def others_frames_in(rows: pa.Table, game: Game) -> Num[np.ndarray, "steps seats-1 obs"]:
    real = _others_numbers(game)
    padded = np.zeros((pc.sum(rows["length"]).as_py(), *real.shape), game.obs_dtype)
    if real.size:
        padded[:, real] = _numbers(
            rows[PARTNER_OBS.name].combine_chunks(), real.sum(), game.obs_dtype
        )
    return padded


def _widened(obs: Num[np.ndarray, "steps obs"], width: int) -> Num[np.ndarray, "steps width"]:
    return obs if obs.shape[1] == width else np.pad(obs, ((0, 0), (0, width - obs.shape[1])))


def frames(obs: pa.Array, layout: ObsLayout) -> Num[np.ndarray, "steps obs"]:
    """A column of episodes' frames, laid end to end and not copied."""
    return _numbers(obs, len(layout.names), layout.dtype)


def whole_episodes(rows: pa.Table, layout: ObsLayout) -> list[Num[np.ndarray, "frames obs"]]:
    """Each one's frames, with its final one if `rows` has that."""
    episodes = np.split(
        frames(rows["obs"].combine_chunks(), layout), np.cumsum(rows["length"])[:-1]
    )
    if FINAL_OBS.name not in rows.column_names:
        return episodes
    finals = (
        np.frombuffer(final or b"", layout.dtype) for final in rows[FINAL_OBS.name].to_pylist()
    )
    return [
        np.vstack([obs, last.reshape(-1, obs.shape[1])])
        for obs, last in zip(episodes, finals, strict=True)
    ]


def _numbers(column: pa.Array, width: int, dtype: str) -> Num[np.ndarray, "steps width"]:
    if not len(flat := column.flatten()):
        return np.empty((0, width), dtype)
    start = int(np.frombuffer(flat.buffers()[1], np.int32)[flat.offset])
    numbers = np.frombuffer(flat.buffers()[2], dtype, len(flat) * width, start)
    return numbers.reshape(-1, width)


def actions(rows: pa.Table) -> Int[np.ndarray, "steps seats"]:
    steps = rows["actions"].combine_chunks().flatten()
    return np.asarray(steps.flatten().fill_null(IDLE)).reshape(len(steps), -1)


def action_words(episodes: pl.LazyFrame) -> list[str]:
    """Where an import's actions are words, those by their number."""
    if ACTION_NAMES not in episodes.collect_schema():
        return []
    return list(episodes.select(pl.first(ACTION_NAMES)).collect().item())


def logged_columns(game: Game) -> list[str]:
    """What `logged` reads."""
    seen = ["obs", LEGAL.name, *[PARTNER_OBS.name] * (game.seats > 1)] if game.in_python else []
    return ["start_key", "length", ACTION_VALUES.name if game.continuous else "actions", *seen]


def logged(rows: pa.Table, game: Game) -> Logged:
    keys = np.stack(np.divmod(rows["start_key"].to_numpy(), 1 << 32), axis=1).astype(np.uint32)
    lengths, shape = rows["length"].to_numpy(), (-1, game.seats, game.actions)
    if game.continuous:
        layout = ActionLayout(seats=game.seats, values=game.actions)
        values = actions_by_seat(rows[ACTION_VALUES.name].combine_chunks(), lengths, layout)
    by_step = [values.reshape(shape) if game.continuous else actions(rows)]
    if game.in_python:
        own = _numbers(rows["obs"].combine_chunks(), game.seating[0].obs.width, game.obs_dtype)
        seen = _widened(own, len(game.obs_names))[:, None], others_frames_in(rows, game)
        count = game.seats * game.actions
        bits = _numbers(rows[LEGAL.name].combine_chunks(), -(-count // 8), "uint8")
        by_step += [np.hstack(seen), np.unpackbits(bits, 1, count).reshape(shape).astype(bool)]
    return Logged.of(game, keys, lengths, *by_step)


def sequences(rows: pa.Table, record: StudyRecord, task: Task, label: int) -> Sequences:
    """Episodes as the encoder takes them, with actions if `rows` has a column of them."""
    obs, taken = rows["obs"].combine_chunks(), None
    lengths = pc.list_value_length(obs).to_numpy()
    for name in {"actions", "action_values"} & set(rows.column_names):
        taken = actions_by_seat(rows[name].combine_chunks(), lengths, task.actions)
    seen = frames(obs, record.obs)
    fillers = record.imported.fillers if record.imported else {}
    if fillers:
        # What is missing reads as its column's mean, and a flag for each such column says so.
        lacking = np.isnan(seen[:, list(fillers)])
        seen = np.hstack([seen, lacking])
        seen[:, list(fillers)] = np.where(lacking, list(fillers.values()), seen[:, list(fillers)])
    if origins := record.imported and record.imported.origins:
        seen = seen.astype(float)
        seen[:, list(origins)] -= list(origins.values())
    seen = seen.astype(np.float32) if seen.itemsize > 4 else seen
    seen = _widened(seen, len(task.compact.source))
    return Sequences.of(task.compact.narrow_rows(seen), lengths, label, taken)


def actions_by_seat(
    episodes: pa.Array, lengths: np.ndarray, layout: ActionLayout, dtype: type = np.float32
) -> Num[np.ndarray, "steps actions"]:
    """An episode, a step or a seat can be null, and a step can have fewer seats than another."""
    steps = episodes.flatten()
    seats = pc.list_value_length(steps).fill_null(0).to_numpy()
    given = np.zeros((lengths.sum(), layout.seats), bool)
    recorded = np.repeat(episodes.is_valid().to_numpy(zero_copy_only=False), lengths)
    given[recorded] = np.arange(layout.seats) < seats[:, None]
    taken = steps.flatten()
    if taken.null_count:
        given[given] = taken.is_valid().to_numpy(zero_copy_only=False)
        taken = taken.drop_null()
    if layout.choices:
        places = np.full(given.shape, MISSING, np.min_scalar_type(-len(layout.choices)))
        places[given] = np.searchsorted(layout.choices, taken.to_numpy())
        return places
    numbers = np.full((*given.shape, layout.values or 1), np.nan, dtype)
    sizes = pc.list_value_length(taken).to_numpy() if layout.values else np.ones(len(taken))
    filled = np.zeros(numbers.shape, bool)
    filled[given] = np.arange(numbers.shape[-1]) < sizes[:, None]
    numbers[filled] = (taken.flatten() if layout.values else taken).to_numpy(zero_copy_only=False)
    return numbers.reshape(len(given), -1)
