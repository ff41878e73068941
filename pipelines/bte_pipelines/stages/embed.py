"""A t-SNE map of the own-BR latents of each reported split, or of all where none is own-BR."""

import numpy as np
import polars as pl

from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.tables.distances import distance_matrix
from bte_pipelines.tables.encoder import map_note_file
from bte_schemas import tables
from bte_schemas.config import SPLITS, Split

_FEWEST_RANKED = 4
"""Of three distances, one near tie decides the rank correlation."""


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    splits = inputs.record.mapped_splits
    with bar("embed", len(splits), "maps") as advance:
        for _ in executor.map(_map_split, ((inputs, output, *each) for each in enumerate(splits))):
            advance(1)


def _map_split(inputs: Inputs, output: Output, number: int, split: Split) -> None:
    # Only workers need this, and it takes the driver seconds to import.
    from bte.analysis.embedding import fidelity, judge_map, map_latents

    config = inputs.config
    own = inputs.task.own_pairs
    share = max(config.embed.max_points // (own or len(inputs.task.pairs)), 1)
    available = max(
        max(inputs.record.counts(s)) for s in (SPLITS if inputs.record.maps_all else [split])
    )
    # Episodes are independent, so each teammate's first ones are a stratified random sample.
    rows = (
        inputs.table("latents")
        .filter(
            pl.col("own_br") if own else pl.lit(True),
            pl.col("episode_index") < share,
            (pl.col("split") == split) | inputs.record.maps_all,
        )
        .sort("teammate", "partner", "split", "episode_index")
        .collect()
    )
    latents = np.array(rows["latent"].to_list())
    made = map_latents(latents, config.embed.perplexity, held=inputs.recipe.name == "fast")
    note = made.note
    if share < available:
        note += f" A sample: {share:,} of each class's {available:,} episodes."
    quality = pl.DataFrame(tables.MAP_QUALITY.empty_table())
    if made.points is not None:
        names, distance = distance_matrix(inputs)
        labels = rows["teammate"].replace_strict(names, range(len(names)), default=-1).to_numpy()
        judged = judge_map(latents, made.points, rows["teammate"].rank("dense").to_numpy())
        rho = fidelity(made.points, labels, distance)
        quality = pl.DataFrame(
            [{"split": split, "n": len(rows), **judged._asdict(), "fidelity": rho}]
        )
        note = f"{_fidelity_in_words(inputs, rho)}{note} Over {judged.neighbours} neighbours: "
        note += f"trustworthiness {judged.trustworthiness:.2f}"
        note += (
            "."
            if judged.purity is None
            else f", purity {judged.purity:.2f} (chance {judged.chance:.2f})."
        )
    output.publish_table("map_quality", quality, number)
    x, y = np.empty((2, 0)) if made.points is None else made.points.T
    output.publish_table("tsne", rows.head(len(x)).with_columns(x=x, y=y), number)
    output.folder.publish(map_note_file(split), note.encode())


def _fidelity_in_words(inputs: Inputs, rho: float | None) -> str:
    if rho is None:
        return ""
    if len(inputs.task.teammates) < _FEWEST_RANKED:
        return f"Fidelity is {rho:.2f}, which says little with so few teammates. "
    how = "well" if rho >= 0.7 else "only roughly" if rho >= 0.4 else "poorly, so do not read them"
    return (
        f"Distances between the teammates' centres follow their {inputs.distance_kind} distances "
        f"{how} (fidelity {rho:.2f}). "
    )


embed = Stage(
    "embed",
    _run,
    version=3,
    needs=["latents", "distances"],
    reads=["embed"],
    writes={"tsne": Table(tables.TSNE), "map_quality": Table(tables.MAP_QUALITY)},
    requires=[TEAMMATES],
    learns=True,
)
