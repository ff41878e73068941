"""The confusion and cross-play figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.image import AxesImage

from bte.figures.labels import labels
from bte.figures.style import Figure

MAX_CLASSES_DRAWN = 1600
"""Beyond this a pair is less than a pixel wide, and only the two margins are drawn."""

_MAX_TEAMMATES_WITH_NUMBERS = 12
_MOST_NAMES_ON_AXIS = 128
_NAMES_SAMPLED = _MOST_CONFUSED = 40


def confusion_figure(
    counts: pl.DataFrame, teammates: Sequence[str], partners: Sequence[str], split: str
) -> Figure:
    """Every pair against every pair in blocks by teammate, beside the two margins."""

    def places(role: str, names: Sequence[str]) -> np.ndarray:
        columns = pl.col(role, f"predicted_{role}").fill_null("").cast(pl.Enum(names))
        return counts.select(columns.to_physical().cast(pl.Int64)).to_numpy().T

    def shares(true_and_said: np.ndarray, classes: int) -> np.ndarray:
        matrix = np.zeros((classes, classes))
        np.add.at(matrix, tuple(true_and_said), counts["n"].to_numpy())
        return matrix / np.maximum(matrix.sum(1, keepdims=True), 1)

    n, block = len(teammates), len(partners)
    if list(partners) == [""]:
        side = side_for(min(n, _MOST_CONFUSED) if n > _MOST_NAMES_ON_AXIS else n)
        figure = Figure(figsize=(side + 0.8, side))
        panels = figure.subplot_mosaic([["teammate"]])
    else:
        side = min(7.5 + 0.2 * n, 20)
        figure = Figure(figsize=(1.42 * side, side))
        if n * block <= MAX_CLASSES_DRAWN:
            mosaic: Any = [["pairs", "teammate"], ["pairs", "partner"]]
            panels = figure.subplot_mosaic(mosaic, width_ratios=[2.5, 1])
        else:
            panels = figure.subplot_mosaic([["teammate", "partner"]])
    # A square-root scale, as most of a large matrix's mass is in small shares.
    scale = PowerNorm(0.5, 0, 1)
    for role, names in (("teammate", teammates), ("partner", partners)):
        if role in panels:
            matrix = shares(places(role, names), len(names))
            title = f"The {role} alone" if len(panels) > 1 else f"The {split} split"
            if len(names) > _MOST_NAMES_ON_AXIS:
                kept = _most_confused(matrix)
                title += f": the {len(kept)} most confused of {len(names):,} classes"
                matrix, names = matrix[np.ix_(kept, kept)], [names[at] for at in kept]
            image = heat_map(
                panels[role], matrix, names, names, scale, 6.5 if panels.keys() - {role} else 9
            )
            panels[role].set(title=title, xlabel="predicted", ylabel="true")
    if axes := panels.get("pairs"):
        matrix = shares(
            places("teammate", teammates) * block + places("partner", partners), n * block
        )
        heat_map(axes, matrix, teammates, teammates, scale, font=8.5)
        edges = np.arange(n + 1) * block - 0.5
        for draw_lines in (axes.hlines, axes.vlines):
            draw_lines(edges, edges[0], edges[-1], color="0.6", linewidth=0.4)
        axes.set(
            title=f"All {n * block} pairs, {split} split. Within a block, partners go by name",
            xlabel="predicted teammate",
            ylabel="true teammate",
        )
    figure.colorbar(
        image,
        ax=list(panels.values()),
        shrink=0.4,
        pad=0.015,
        ticks=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 1],
        label="share of the true class",
    )
    return figure


def _most_confused(shares: np.ndarray) -> list[int]:
    """Both classes of each of the commonest mistakes, side by side."""
    mistakes = shares - np.diag(np.diag(shares))
    worst = np.argsort(-mistakes.max(1), kind="stable")
    both = np.column_stack([worst, mistakes.argmax(1)[worst]]).ravel()
    return list(dict.fromkeys(both.tolist()))[:_MOST_CONFUSED]


def side_for(names: int) -> float:
    """A matrix's side in inches. Where only some names are written, it need only hold those."""
    return min(4.4 + 0.17 * names, 20) if names <= _MOST_NAMES_ON_AXIS else 9


def cross_play_figure(
    returns: np.ndarray, names: Sequence[str], partners: Sequence[str], best_responses: bool = True
) -> Figure:
    side = side_for(len(names))
    figure = Figure(figsize=(side + 0.8, side))
    axes = figure.subplots()
    scale = Normalize(min(np.nanmin(returns), 0), max(np.nanmax(returns), 1e-9))
    image = heat_map(axes, returns, names, partners, scale, font=8)
    across = "with the best response to" if best_responses else "partner"
    axes.set(title="Cross-play", xlabel=across, ylabel="teammate")
    figure.colorbar(image, shrink=0.7, label="mean return")
    return figure


def heat_map(
    axes: Axes,
    matrix: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    scale: Normalize,
    font: float,
) -> AxesImage:
    """Draw a matrix whose rows and columns are the names, or equal blocks under them."""
    image = axes.imshow(matrix, cmap="Blues", norm=scale, interpolation="none")
    block, sampled = len(matrix) // len(rows), len(rows) > _MOST_NAMES_ON_AXIS
    font = font if sampled else min(font, 400 / len(rows))
    for axis, names in ((axes.yaxis, rows), (axes.xaxis, columns)):
        places = np.arange(0, len(names), -(-len(names) // _NAMES_SAMPLED) if sampled else 1)
        ticks = labels(names[place] for place in places.tolist())
        axis.set_ticks((places + 0.5) * block - 0.5, list(ticks.values()), size=font)
    for text in axes.get_xticklabels():
        text.set(rotation=45, ha="right", rotation_mode="anchor")
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color="0.6", linewidth=0.4)
    if block == 1 and max(matrix.shape) <= _MAX_TEAMMATES_WITH_NUMBERS:
        for (row, column), value in np.ndenumerate(matrix):
            shown = f"{value:.2f}" if abs(value) < 10 else f"{value:.0f}"
            ink = "white" if scale(value) > 0.6 else "black"
            axes.text(
                column, row, shown, ha="center", va="center", size=font, color=ink, in_layout=False
            )
    return image
