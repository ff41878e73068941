"""The t-SNE figure."""

import textwrap
from collections.abc import Sequence
from string import ascii_uppercase

import colorcet
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.spatial.distance import cdist

from bte.figures.labels import labels

_MARKERS = "os^DvP<X>*h"
_LEGEND_ROWS = 26
_MOST_IN_LEGEND = 130
_MOST_NUMBERED = 26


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
    newcomers = [] if placed is None else sorted(placed["placed"].unique())[:_MOST_NUMBERED]
    listed = len(names) * (len(names) <= _MOST_IN_LEGEND)
    columns = -(-(listed + len(newcomers)) // _LEGEND_ROWS)
    if not listed:
        note += f" Each of the {len(names):,} classes has a colour and a shape, which repeat."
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
    colours, shapes = ({name: style[at] for name, style in styles.items()} for at in range(2))
    layered = points.with_columns(
        layer=pl.int_range(pl.len()).over("teammate") % 8,
        colour=pl.col("teammate").replace_strict(colours),
        shape=pl.col("teammate").replace_strict(shapes),
    )
    for (_, shape), rows in layered.sort("layer").group_by("layer", "shape", maintain_order=True):
        x, y, colour = rows["x"], rows["y"], rows["colour"].to_list()
        axes.scatter(x, y, size, colour, marker=str(shape), alpha=0.85, linewidths=0)
    entries = list(styles.items())[:listed]
    if placed is not None:
        axes.scatter(placed["x"], placed["y"], 2 * size, "black", marker="x", linewidths=0.8)
        entries += _newcomers_marked(axes, placed, newcomers)
    if not entries:
        return figure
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


def _newcomers_marked(
    axes: Axes, placed: pl.DataFrame, names: Sequence[str]
) -> list[tuple[str, tuple[str, str]]]:
    """Their legend entries. Of several, each gets a letter at its most central episode."""
    if len(names) < 2:
        return [(name, ("black", "x")) for name in names]
    disc = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.6}
    for letter, name in zip(ascii_uppercase, names, strict=False):
        own = placed.filter(placed=name)["x", "y"].to_numpy()
        x, y = own[cdist(own, own).sum(1).argmin()]
        axes.text(x, y, letter, size=7, ha="center", va="center", bbox=disc)
    return [
        (name, ("black", f"$\\mathrm{{{c}}}$"))
        for c, name in zip(ascii_uppercase, names, strict=False)
    ]
