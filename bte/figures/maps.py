"""The t-SNE figure."""

import textwrap
from collections.abc import Sequence

import colorcet
import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bte.figures.labels import labels

_MARKERS = "os^DvP<X>*h"
_LEGEND_ROWS = 26


def marks(count: int) -> list[tuple[str, str]]:
    """A colour and a shape each, so that teammates differ in grey and to colour-blind readers."""
    colours = colorcet.b_glasbey_category10
    return [(colours[i % len(colours)], _MARKERS[i % len(_MARKERS)]) for i in range(count)]


def tsne_figure(
    points: pl.DataFrame,
    names: Sequence[str],
    title: str,
    note: str,
    cautions: Sequence[str] = (),
    placed: pl.DataFrame | None = None,
) -> Figure:
    """`points` are coloured by their `teammate`, which is one of `names`."""
    columns = -(-(len(names) + (placed is not None)) // _LEGEND_ROWS)
    figure = Figure(figsize=(5.2 + 2 * columns, 5.2))
    axes = figure.subplots()
    axes.set(xticks=[], yticks=[], title=title)
    if cautions:
        figure.suptitle(textwrap.fill(" ".join(cautions), 105), color="#a11111", size=8)
    axes.spines[:].set(visible=True, color="0.8")
    if points.is_empty():
        axes.text(0.5, 0.5, textwrap.fill(note, 50), ha="center", transform=axes.transAxes)
        return figure
    axes.set_xlabel(textwrap.fill(f"t-SNE of the latents. {note}", 85), color="0.35", size=8)
    axes.set_aspect("equal", adjustable="datalim")
    size = float(np.clip(14_000 / len(points), 5, 30))
    styles = dict(zip(names, marks(len(names)), strict=True))
    # Drawn in interleaved layers, or the last teammate would cover all that it overlaps.
    layered = points.with_columns(layer=pl.int_range(pl.len()).over("teammate") % 8)
    for (_, name), rows in layered.sort("layer").group_by("layer", "teammate", maintain_order=True):
        colour, marker = styles[str(name)]
        axes.scatter(rows["x"], rows["y"], size, colour, marker=marker, alpha=0.85, linewidths=0)
    entries = list(styles.items())
    if placed is not None:
        axes.scatter(placed["x"], placed["y"], 2 * size, "black", marker="x", linewidths=0.8)
        entries.append((placed["placed"][0], ("black", "x")))
    shown = labels(name for name, _ in entries)
    figure.legend(
        [Line2D([], [], color=colour, marker=shape, ls="") for _, (colour, shape) in entries],
        [shown[name] for name, _ in entries],
        loc="outside right center",
        ncols=columns,
        fontsize=8,
        handletextpad=0.2,
    )
    return figure
