"""The t-SNE figure."""

import math
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bte.figures.colours import CAUTION, marks
from bte.figures.labels import labels
from bte.figures.style import Figure

_LEGEND_ROWS = 26
_MOST_IN_LEGEND = 130
_MOST_PANELS = 16


def tsne_figure(
    points: pl.DataFrame,
    names: Sequence[str],
    title: str,
    note: str,
    cautions: Sequence[str] = (),
    placed: pl.DataFrame | None = None,
) -> Figure:
    """`points` are coloured by their `teammate`. Each name in `placed` gets a panel."""
    styles = dict(zip(names, marks(len(names)), strict=True))
    newcomers = [] if placed is None else sorted(placed["placed"].unique())
    entries = list(styles.items()) if len(names) <= _MOST_IN_LEGEND else []
    if not entries:
        note += f" Each of the {len(names):,} classes has a colour and a shape, which repeat."
    if len(newcomers) > _MOST_PANELS:
        note += f" These are the first {_MOST_PANELS} of {len(newcomers):,} labels."
    entries += [(name, ("black", "x")) for name in newcomers if len(newcomers) == 1]
    columns, count = -(-len(entries) // _LEGEND_ROWS), min(len(newcomers), _MOST_PANELS) or 1
    across = math.ceil(math.sqrt(count))
    down, side = -(-count // across), 5.2 if count == 1 else 2.6
    figure = Figure(figsize=(side * across + 2 * columns, side * down + 0.8 * (count > 1)))
    panels = [figure.add_subplot(down, across, at + 1) for at in range(count)]
    if cautions:
        figure.suptitle(textwrap.fill(" ".join(cautions), 105), color=CAUTION, size=8)
    for axes in panels:
        axes.set(xticks=[], yticks=[], title=title)
        axes.spines[:].set(visible=True, color="0.8")
    if points.is_empty():
        axes.text(0.5, 0.5, textwrap.fill(note, 50), ha="center", transform=axes.transAxes)
        return figure
    caption = panels[0].set_xlabel if count == 1 else figure.supxlabel
    caption(textwrap.fill(f"t-SNE of the latents. {note}", 85), color="0.35", size=8)
    size, titles = float(np.clip(14_000 / len(points), 5, 30)) * side / 5.2, labels(newcomers)
    for axes, newcomer in zip_longest(panels, newcomers[:count]):
        _scatter(axes, points, styles, size)
        if placed is not None and newcomer:
            own = placed.filter(placed=newcomer)
            axes.scatter(own["x"], own["y"], 2 * size, "black", marker="x", linewidths=0.8)
        if count > 1:
            axes.set_title(titles[newcomer], size=8)
    if entries:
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


def _scatter(
    axes: Axes, points: pl.DataFrame, styles: dict[str, tuple[str, str]], size: float
) -> None:
    axes.set_aspect("equal", adjustable="datalim")
    colours, shapes = ({name: style[at] for name, style in styles.items()} for at in range(2))
    # Drawn in interleaved layers, or the last teammate would cover all that it overlaps.
    layered = points.with_columns(
        layer=pl.int_range(pl.len()).over("teammate") % 8,
        colour=pl.col("teammate").replace_strict(colours),
        shape=pl.col("teammate").replace_strict(shapes),
    )
    for (_, shape), rows in layered.sort("layer").group_by("layer", "shape", maintain_order=True):
        x, y, colour = rows["x"], rows["y"], rows["colour"].to_list()
        axes.scatter(x, y, size, colour, marker=str(shape), alpha=0.85, linewidths=0)
