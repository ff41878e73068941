"""The encoder's weights, its mean latents, and its maps."""

import numpy as np
import polars as pl
from jaxtyping import Float

from bte.encoder.weights import Weights, weights_from_bytes
from bte_pipelines.engine.inputs import Inputs

CHECKPOINT = "encoder.safetensors"


def trained_weights(inputs: Inputs) -> Weights:
    return weights_from_bytes(inputs.result("curves").folder.read(CHECKPOINT))


def map_note_file(split: str) -> str:
    return f"note_{split}.txt"


def map_note(inputs: Inputs, split: str) -> str:
    return inputs.result("tsne").folder.read(map_note_file(split)).decode()


def judged(inputs: Inputs) -> pl.Expr:
    """The episodes that the main map shows, and by which the teammates are compared."""
    return pl.lit(True) if inputs.record.maps_all else pl.col("split") == "test"


def mapped_points(inputs: Inputs) -> pl.LazyFrame:
    """The main map's rows, with their columns of `latents`."""
    known = inputs.table("latents").filter(judged(inputs)).drop("split", "teammate")
    return inputs.table("tsne").filter(judged(inputs)).join(known, on="episode_id")


def mean_latents(
    inputs: Inputs, latents: pl.LazyFrame | None = None
) -> Float[np.ndarray, "teammates latent"]:
    """In the order of the task's teammates. One with no episode to judge it by is NaN."""
    rows = (inputs.table("latents") if latents is None else latents).filter(judged(inputs))
    each = (
        pl.col("latent").list.get(at).mean().alias(str(at)) for at in range(inputs.recipe.latent)
    )
    means = rows.group_by("teammate").agg(each).collect(engine="streaming")
    names = pl.DataFrame({"teammate": inputs.task.teammates})
    return names.join(means, "teammate", "left", maintain_order="left").drop("teammate").to_numpy()
