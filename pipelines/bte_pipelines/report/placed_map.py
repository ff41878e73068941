"""Newcomers on a study's test map, which stays as it is."""

from functools import partial

import numpy as np
import polars as pl

from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output
from bte_pipelines.report.cautions import cautions
from bte_pipelines.report.figure_files import FigureFiles, publish_figure
from bte_pipelines.tables.encoder import map_note, mapped_points


def publish_map(
    inputs: Inputs, output: Output, placed: pl.DataFrame, latents: np.ndarray, title: str
) -> FigureFiles:
    """`placed` has a row for each latent. Writes that table and the figure."""
    # Every run reads the place stage's declaration, and these take seconds to import.
    from bte.analysis.embedding import place_on_map
    from bte.figures.maps import tsne_figure

    points = mapped_points(inputs).sort("episode_id").collect()
    x, y = np.empty((2, 0))
    if len(points) and len(latents):
        known = np.array(points["latent"].to_list())
        x, y = place_on_map(known, points["x", "y"].to_numpy(), latents).T
    placed = placed.head(len(x)).with_columns(x=x, y=y)
    output.publish_table("placed", placed)
    names, quality = inputs.config.names, map_note(inputs, "test")
    dots, crosses = points["teammate", "x", "y"], placed["placed", "x", "y"]
    draw = partial(tsne_figure, dots, names, title, quality, cautions(inputs), crosses)
    return publish_figure(output, "map", draw)
