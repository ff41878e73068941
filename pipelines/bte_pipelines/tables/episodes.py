"""Between the lake's episode rows and the arrays that rollouts make and the encoder reads."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int, Num

from bte.encoder.sequences import MISSING, Sequences
from bte.encoder.task import Task
from bte.games.base import Game
from bte.rollout.loop import Episodes
from bte.rollout.replay import Logged
from bte_schemas.names import slug
from bte_schemas.record import ActionLayout, ObsLayout, StudyRecord
from bte_schemas.tables import EPISODES
from bte_storage import Shard


def identity_columns(shard: Shard) -> dict[str, object]:
    def constant(value: object, kind: pa.DataType) -> pa.Array:
        return pa.repeat(pa.scalar(value, kind), len(indices))

    indices = np.arange(shard.first, shard.stop)
    prefix = "/".join([*map(slug, filter(None, (shard.teammate, shard.partner))), shard.split])
    return {
        "episode_id": pc.binary_join_element_wise(prefix, pc.cast(indices, pa.string()), "/"),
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


def episodes_table(shard: Shard, episodes: Episodes) -> pa.Table:
    offsets, actions, seats = episodes.offsets, episodes.actions.ravel(), episodes.actions.shape[1]
    edges = np.arange(0, len(actions) + 1, seats, dtype=np.int32)
    by_step = pa.ListArray.from_arrays(edges, actions)
    high, low = episodes.start_keys.astype(np.uint64).T
    columns = {
        **identity_columns(shard),
        "length": episodes.lengths,
        "episode_return": episodes.returns,
        "terminated": episodes.terminated,
        "start_key": high << 32 | low,
        "obs": frames_column(episodes.obs, offsets),
        "actions": pa.ListArray.from_arrays(offsets, by_step),
        "rewards": pa.ListArray.from_arrays(offsets, episodes.rewards),
    }
    return pa.table(columns, EPISODES)


def frames(obs: pa.Array, layout: ObsLayout) -> Num[np.ndarray, "steps obs"]:
    """A column of episodes' frames, laid end to end and not copied."""
    flat, width = obs.flatten(), len(layout.names)
    if not len(flat):
        return np.empty((0, width), layout.dtype)
    start = int(np.frombuffer(flat.buffers()[1], np.int32)[flat.offset])
    numbers = np.frombuffer(flat.buffers()[2], layout.dtype, len(flat) * width, start)
    return numbers.reshape(-1, width)


def actions(rows: pa.Table) -> Int[np.ndarray, "steps seats"]:
    steps = rows["actions"].combine_chunks().flatten()
    return np.asarray(steps.flatten()).reshape(len(steps), -1)


def logged(rows: pa.Table, game: Game) -> Logged:
    keys = np.stack(np.divmod(rows["start_key"].to_numpy(), 1 << 32), axis=1).astype(np.uint32)
    return Logged.of(game, keys, rows["length"].to_numpy(), actions(rows))


def sequences(rows: pa.Table, record: StudyRecord, task: Task, label: int) -> Sequences:
    """Episodes as the encoder takes them, with actions if `rows` has a column of them."""
    obs, taken = rows["obs"].combine_chunks(), None
    lengths = pc.list_value_length(obs).to_numpy()
    for name in {"actions", "action_values"} & set(rows.column_names):
        taken = _actions_by_seat(rows[name].combine_chunks(), lengths, task.actions)
    seen = frames(obs, record.obs)
    if origins := record.imported and record.imported.origins:
        seen = seen.astype(float)
        seen[:, list(origins)] -= list(origins.values())
    seen = seen.astype(np.float32) if seen.itemsize > 4 else seen
    return Sequences.of(task.compact.narrow_rows(seen), lengths, label, taken)


def _actions_by_seat(
    episodes: pa.Array, lengths: np.ndarray, layout: ActionLayout
) -> Num[np.ndarray, "steps actions"]:
    """An episode, a step or a seat can be null, and a step can have fewer seats than another."""
    steps = episodes.flatten()
    seats = pc.list_value_length(steps).fill_null(0).to_numpy()
    given = np.zeros((lengths.sum(), layout.seats), bool)
    recorded = np.repeat(episodes.is_valid().to_numpy(zero_copy_only=False), lengths)
    given[recorded] = np.arange(layout.seats) < seats[:, None]
    acted = steps.flatten()
    if acted.null_count:
        given[given] = acted.is_valid().to_numpy(zero_copy_only=False)
        acted = acted.drop_null()
    if layout.choices:
        places = np.full(given.shape, MISSING, np.min_scalar_type(-len(layout.choices)))
        places[given] = np.searchsorted(layout.choices, acted.to_numpy())
        return places
    numbers = np.full((*given.shape, layout.values or 1), np.nan, np.float32)
    values = (acted.flatten() if layout.values else acted).to_numpy(zero_copy_only=False)
    numbers[given] = values.reshape(-1, numbers.shape[-1])
    return numbers.reshape(len(given), -1)
