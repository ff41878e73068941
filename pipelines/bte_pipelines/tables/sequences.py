"""Reading the episodes that the present settings select, for the encoder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from bte.encoder.sequences import Sequences
from bte.rollout.replay import partner_frames
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.episodes import frames, logged, sequences
from bte_schemas.tables import PARTNER_OBS
from bte_storage import Shard


def read_sequences(
    inputs: Inputs, shard: Shard, per_pair: int, columns: Sequence[str] = (), whole: bool = False
) -> tuple[pa.Table, Sequences]:
    """A shard's episodes with an index below `per_pair`, as `columns` and as sequences.

    With `whole`, they have their actions and every step, whatever the encoder reads.
    """
    task, recipe = inputs.task, inputs.recipe
    stored = "action_values" if task.actions.values else "actions"
    taken = [stored] if (task.actions.seats if whole else recipe.reads == "actions") else []
    if recipe.partner_view and not whole:
        taken += [PARTNER_OBS.name] if inputs.record.stores_partner_obs else ["start_key", "length"]
    rows = inputs.read(shard, [*columns, "obs", *taken], per_pair)
    label = task.classes[shard.teammate, shard.partner] if recipe.labels else 0
    episodes = sequences(rows, inputs.record, task, label)
    if not whole:
        episodes = as_the_encoder_reads(inputs, episodes, partial(_partner_frames, inputs, rows))
    return rows.select(columns), episodes


def as_the_encoder_reads(
    inputs: Inputs, episodes: Sequences, partners: Callable[[], np.ndarray]
) -> Sequences:
    if inputs.recipe.partner_view:
        episodes = episodes.widened(partners())
    return episodes.opening(inputs.recipe.max_steps)


def _partner_frames(inputs: Inputs, rows: pa.Table) -> np.ndarray:
    if inputs.record.stores_partner_obs:
        return frames(rows[PARTNER_OBS.name].combine_chunks(), inputs.record.obs)
    return partner_frames(inputs.game, logged(rows, inputs.game))


def in_parts(shards: Iterable[Shard], most: int) -> Iterator[list[Shard]]:
    """Runs of shards with up to `most` episodes, which bounds what a task holds."""
    part: list[Shard] = []
    size = 0
    for shard in shards:
        if part and size + len(shard.indices) > most:
            yield part
            part, size = [], 0
        part.append(shard)
        size += len(shard.indices)
    if part:
        yield part


def replays_partner(inputs: Inputs) -> bool:
    """Whether reading episodes for the encoder runs the game, to learn what the partner saw."""
    return inputs.recipe.partner_view and not inputs.record.stores_partner_obs
