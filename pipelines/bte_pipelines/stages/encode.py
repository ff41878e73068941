"""Every selected episode's latent and predicted pair, and the accuracy that follows."""

from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import scipy

from bte.analysis import likeness
from bte.analysis.accuracy import hit_counts, named
from bte.analysis.likelihood import step_cuts
from bte.encoder.sequences import Sequences
from bte_pipelines.engine.capabilities import GROUPS, LABELS, NO_CHANCES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.tables.accuracy import publish_accuracy
from bte_pipelines.tables.distances import distance_rows
from bte_pipelines.tables.encoder import mean_latents, trained_weights
from bte_pipelines.tables.sequences import in_parts, read_sequences, replays_partner
from bte_schemas import tables
from bte_schemas.config import MAX_TEAMMATES
from bte_schemas.tables import PAIR
from bte_storage import Shard

_IDENTITY = ["episode_id", "split", *PAIR, "episode_index"]
_PART_EPISODES = 16_384
_PART_VALUES = 32 << 20


class _Part(NamedTuple):
    episodes: int
    by_steps: list[pl.DataFrame]
    hits: dict[int, np.ndarray]
    """By class, how many test episodes fit their own teammate better than each other one."""


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    def kept_apart(shard: Shard) -> tuple[str, str]:
        # Of a thousand classes, each can have so few episodes that a part would be all start-up.
        return shard.split, shard.teammate * (len(inputs.task.teammates) <= MAX_TEAMMATES)

    shards = sorted(inputs.shards(), key=kept_apart)
    frame = len(inputs.task.compact.places) * inputs.recipe.max_steps
    most = min(_PART_EPISODES, _PART_VALUES // frame)
    groups = [part for _, group in groupby(shards, kept_apart) for part in in_parts(group, most)]
    with bar("encode", inputs.record.total, "episodes") as advance:
        shared, parts = executor.share(inputs), []
        for part in executor.accelerate(
            _encode_part, ((shared, output, *g) for g in enumerate(groups))
        ):
            advance(part.episodes)
            parts.append(part)
    keys = [*PAIR, "split", "steps"]
    if inputs.recipe.labels:
        publish_accuracy(inputs, output, "accuracy", output.scan("latents"))
        early = pl.concat(rows for part in parts for rows in part.by_steps)
        counted = early.group_by(keys).agg(pl.sum("n"), pl.sum("^correct.*$"))
        output.publish_table("accuracy_by_steps", counted.sort(keys))
    if inputs.has(NO_CHANCES):
        learned = inputs.distance_kind == "learned"
        rows = (
            _learned_distances(inputs, parts)
            if learned
            else _distances_of_mean_latents(inputs, output)
        )
        output.publish_table("distances", rows)


def _encode_part(inputs: Inputs, output: Output, number: int, shards: list[Shard]) -> _Part:
    # Only workers need this, and it takes the driver seconds to import.
    from bte.encoder.building import build_encoder

    recipe, split = inputs.recipe, shards[0].split
    read = (read_sequences(inputs, s, inputs.config.episodes.of(split), _IDENTITY) for s in shards)
    rows, parts = zip(*read, strict=True)
    identity, whole = pl.DataFrame(pa.concat_tables(rows)), Sequences.join(parts)
    cuts = step_cuts(recipe.max_steps) if recipe.labels and split == "test" else []
    encoded = build_encoder(recipe, inputs.task).encode(trained_weights(inputs), whole, cuts)
    classes = inputs.task.pairs if recipe.labels else (("", ""),)
    latents = named(identity, classes, encoded.predictions).with_columns(
        latent=pl.Series(encoded.latents).arr.to_list()
    )
    output.publish_table("latents", latents, number)
    by_steps = [
        hit_counts(named(identity, classes, guesses).lazy()).with_columns(steps=cut)
        for cut, guesses in zip(cuts, encoded.early_predictions, strict=True)
    ]
    hits = {}
    if cuts and encoded.teammate_evidence is not None:
        wins = likeness.hits(encoded.teammate_evidence, inputs.task.places[0, whole.labels])
        hits = {int(c): wins[whole.labels == c].sum(0) for c in np.unique(whole.labels)}
    return _Part(len(whole), by_steps, hits)


def _learned_distances(inputs: Inputs, parts: list[_Part]) -> pl.DataFrame:
    task, n = inputs.task, len(inputs.task.teammates)
    sums, counts = np.zeros((n, len(task.partners), n)), np.zeros((n, len(task.partners)), int)
    counts[tuple(task.places)] = inputs.record.counts("test")
    for part in parts:
        for label, hits in part.hits.items():
            sums[tuple(task.places[:, label])] += hits
    distance = trained_weights(inputs)["distance"].astype(float)
    separability, group = likeness.estimated_groups(distance, sums, counts, task.owned)
    return distance_rows(task.teammates, distance, separability, group, exact=False)


def _distances_of_mean_latents(inputs: Inputs, output: Output) -> pl.DataFrame:
    """Distances of mean latents, which have no scale by which to call two teammates the same."""
    centres = mean_latents(inputs, output.scan("latents"))
    known = ~np.isnan(centres).all(1)
    names = list(compress(inputs.task.teammates, known))
    centres = np.nan_to_num(centres[known])
    return distance_rows(names, scipy.spatial.distance.cdist(centres, centres), None, None, False)


encode = Stage(
    "encode",
    _run,
    version=4,
    needs=["curves"],
    reads=["episodes.test"],
    writes={
        "latents": Table(tables.LATENTS),
        "accuracy": Table(tables.ACCURACY, [LABELS]),
        "accuracy_by_steps": Table(tables.ACCURACY_BY_STEPS, [LABELS]),
        "accuracy_by_group": Table(tables.ACCURACY_BY_GROUP, [GROUPS, LABELS]),
        "distances": Table(tables.DISTANCES, [NO_CHANCES]),
    },
    requires=[TEAMMATES],
    learns=True,
    plays=replays_partner,
)
