"""Between the lake's episode rows and the arrays that rollouts make and the encoder reads."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bte.encoder.sequences import Sequences
from bte.rollout import Episodes
from bte_schemas.names import slug
from bte_schemas.record import ObsLayout
from bte_schemas.tables import EPISODES
from bte_storage import Shard


def episodes_table(shard: Shard, episodes: Episodes) -> pa.Table:
    def per_episode(steps: pa.Array) -> pa.Array:
        return pa.ListArray.from_arrays(offsets, steps)

    def constant(value: Any) -> pa.Array:
        return pa.repeat(value, len(indices))

    offsets, indices = pa.array(episodes.offsets, pa.int32()), np.arange(shard.first, shard.stop)
    obs, step_edges = episodes.obs, np.arange(len(episodes.obs) + 1, dtype=np.int32)
    frame_buffers = [None, pa.py_buffer(step_edges * obs[0].nbytes), pa.py_buffer(obs)]
    prefix = f"{slug(shard.teammate)}/{slug(shard.partner)}/{shard.split}"
    high, low = episodes.start_keys.astype(np.uint64).T
    columns = {
        "episode_id": pc.binary_join_element_wise(prefix, pc.cast(indices, pa.string()), "/"),
        "split": constant(shard.split),
        "teammate": constant(shard.teammate),
        "partner": constant(shard.partner),
        "own_br": constant(shard.teammate == shard.partner),
        "episode_index": indices,
        "length": episodes.lengths,
        "episode_return": episodes.returns,
        "terminated": episodes.terminated,
        "start_key": high << 32 | low,
        "obs": per_episode(pa.Array.from_buffers(pa.binary(), len(obs), frame_buffers)),
        "actions": per_episode(pa.ListArray.from_arrays(2 * step_edges, episodes.actions.ravel())),
        "rewards": per_episode(pa.array(episodes.rewards)),
    }
    return pa.table(columns, EPISODES)


def sequences(rows: pa.Table, layout: ObsLayout, label: int, max_steps: int) -> Sequences:
    opening = pc.list_slice(rows["obs"].combine_chunks(), 0, max_steps)
    frames = opening.flatten()
    width = len(layout.names)
    numbers = np.frombuffer(frames.buffers()[2], layout.dtype, count=len(frames) * width)
    lengths = pc.list_value_length(opening).to_numpy()
    return Sequences(numbers.reshape(-1, width), lengths, np.full(len(rows), label, np.int32))
