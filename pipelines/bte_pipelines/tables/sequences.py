"""Reading the episodes that the present settings select, for the encoder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from bte.encoder.sequences import Sequences
from bte.games.base import PARTNER
from bte.rollout.episodes import acted
from bte.rollout.replay import others_frames
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.episodes import logged, others_frames_in, sequences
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
        taken += ["length", PARTNER_OBS.name if inputs.record.stores_partner_obs else "start_key"]
    rows = inputs.read(shard, [*columns, "obs", *taken], per_pair)
    label = task.classes[shard.teammate, shard.partner] if recipe.labels else 0
    episodes = sequences(rows, inputs.record, task, label)
    if not whole:
        episodes = as_the_encoder_reads(inputs, episodes, partial(others_in, inputs, rows))
    return rows.select(columns), episodes


def as_the_encoder_reads(
    inputs: Inputs, episodes: Sequences, others: Callable[[], np.ndarray]
) -> Sequences:
    if inputs.recipe.partner_view:
        # Where the other seats take turns, the view is that of the one whose turn it is.
        taken = episodes.actions.reshape(len(episodes.actions), inputs.task.actions.seats, -1)
        moving = acted(taken if taken.dtype.kind == "f" else taken[..., 0])[:, PARTNER:].argmax(1)
        episodes = episodes.widened(others()[np.arange(len(moving)), moving])
    return episodes.opening(inputs.recipe.max_steps)


def others_in(inputs: Inputs, rows: pa.Table) -> np.ndarray:
    if inputs.record.stores_partner_obs:
        assert inputs.task.game
        return others_frames_in(rows, inputs.task.game)
    return others_frames(inputs.game, logged(rows, inputs.game))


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
