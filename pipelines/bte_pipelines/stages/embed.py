"""A t-SNE map of the own-BR latents of each reported split, or of all where none is own-BR."""

import numpy as np
import polars as pl

from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import bar
from bte_pipelines.tables.distances import distance_matrix
from bte_schemas.config import REPORTED_SPLITS, Split
from bte_schemas.tables import MAP_QUALITY

_FEWEST_RANKED = 4
"""Of three distances, one near tie decides the rank correlation."""


def _note_file(split: str) -> str:
    return f"note_{split}.txt"


def map_note(job: Job, split: str) -> str:
    return job.result("embed").folder.read(_note_file(split)).decode()


def run(job: Job, cluster: Cluster) -> None:
    with bar("embed", len(REPORTED_SPLITS), "maps") as advance:
        for _ in cluster.map(_map_split, ((job, *split) for split in enumerate(REPORTED_SPLITS))):
            advance(1)


def _map_split(job: Job, number: int, split: Split) -> None:
    # Only workers need this, and it takes the driver seconds to import.
    from bte.analysis.embedding import fidelity, judge_map, map_latents

    config, result = job.config, job.result("embed")
    own = job.task.own_pairs
    share = max(config.embed.max_points // (own or len(job.task.pairs)), 1)
    available = max(job.record.counts(split))
    # Episodes are independent, so each teammate's first ones are a stratified random sample.
    rows = (
        job.table("latents")
        .filter(
            pl.col("own_br") if own else pl.lit(True), pl.col("episode_index") < share, split=split
        )
        .sort("teammate", "partner", "episode_index")
        .collect()
    )
    latents = np.array(rows["latent"].to_list())
    made = map_latents(latents, config.embed.perplexity, held=job.recipe.name == "fast")
    note = made.note
    if share < available:
        note += f" A sample: {share:,} of each class's {available:,} episodes."
    quality = pl.DataFrame(MAP_QUALITY.empty_table())
    if made.points is not None:
        names, distance = distance_matrix(job)
        labels = rows["teammate"].replace_strict(names, range(len(names)), default=-1).to_numpy()
        judged = judge_map(latents, made.points, rows["teammate"].rank("dense").to_numpy())
        rho = fidelity(made.points, labels, distance)
        quality = pl.DataFrame(
            [{"split": split, "n": len(rows), **judged._asdict(), "fidelity": rho}]
        )
        note = f"{_fidelity_in_words(job, rho)}{note} Over {judged.neighbours} neighbours: "
        note += f"trustworthiness {judged.trustworthiness:.2f}"
        note += (
            "."
            if judged.purity is None
            else f", purity {judged.purity:.2f} (chance {judged.chance:.2f})."
        )
    result.publish_table("map_quality", quality, number)
    x, y = np.empty((2, 0)) if made.points is None else made.points.T
    result.publish_table("tsne", rows.head(len(x)).with_columns(x=x, y=y), number)
    result.folder.publish(_note_file(split), note.encode())


def _fidelity_in_words(job: Job, rho: float | None) -> str:
    if rho is None:
        return ""
    if len(job.task.teammates) < _FEWEST_RANKED:
        return f"Fidelity is {rho:.2f}, which says little with so few teammates. "
    how = "well" if rho >= 0.7 else "only roughly" if rho >= 0.4 else "poorly, so do not read them"
    return (
        f"Distances between the teammates' centres follow their {job.distance_kind} distances "
        f"{how} (fidelity {rho:.2f}). "
    )
