"""The confusion and cross-play figures."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from bte.figures.style import label

MAX_TEAMMATES_FOR_PAIR_MATRIX = 40
"""Beyond this a pair is less than a pixel wide, and only the two margins are drawn."""

_MAX_TEAMMATES_WITH_NUMBERS = 12


def confusion_figure(counts: pl.DataFrame, names: Sequence[str], split: str) -> Figure:
    """Every pair against every pair in blocks by teammate, beside the two margins."""
    n = len(names)
    teammate, partner, said_teammate, said_partner = (
        counts[column].cast(pl.Enum(names)).to_physical().cast(pl.Int64).to_numpy()
        for column in ("teammate", "partner", "predicted_teammate", "predicted_partner")
    )

    def shares(truth: np.ndarray, said: np.ndarray, classes: int) -> np.ndarray:
        matrix = np.zeros((classes, classes))
        np.add.at(matrix, (truth, said), counts["n"].to_numpy())
        return matrix / matrix.sum(1, keepdims=True)

    side = min(7.5 + 0.2 * n, 20)
    figure = Figure(figsize=(1.42 * side, side))
    whole = n <= MAX_TEAMMATES_FOR_PAIR_MATRIX
    panels = (
        figure.subplot_mosaic("AT;AP", width_ratios=[2.5, 1])
        if whole
        else (figure.subplot_mosaic("TP"))
    )
    # A square-root scale, as most of a large matrix's mass is in small shares.
    scale = PowerNorm(0.5, 0, 1)
    for key, role, truth, said in (
        ("T", "teammate", teammate, said_teammate),
        ("P", "partner", partner, said_partner),
    ):
        image = _heat_map(panels[key], shares(truth, said, n), names, scale, font=6.5)
        panels[key].set(title=f"The {role} alone", xlabel="predicted", ylabel="true")
    if whole:
        axes = panels["A"]
        matrix = shares(teammate * n + partner, said_teammate * n + said_partner, n * n)
        _heat_map(axes, matrix, names, scale, font=8.5)
        for draw_lines in (axes.hlines, axes.vlines):
            draw_lines(np.arange(n + 1) * n - 0.5, -0.5, n * n - 0.5, color="0.6", linewidth=0.4)
        axes.set(
            title=f"All {n * n} pairs, {split} split. Within a block, partners run in this order",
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


def cross_play_figure(returns: np.ndarray, names: Sequence[str]) -> Figure:
    side = min(4.4 + 0.17 * len(names), 20)
    figure = Figure(figsize=(side + 0.8, side))
    axes = figure.subplots()
    scale = Normalize(min(returns.min(), 0), max(returns.max(), 1e-9))
    image = _heat_map(axes, returns, names, scale, font=8)
    axes.set(title="Cross-play", xlabel="with the best response to", ylabel="teammate")
    figure.colorbar(image, shrink=0.7, label="mean return")
    return figure


def _heat_map(
    axes: Axes, matrix: np.ndarray, names: Sequence[str], scale: Normalize, font: float
) -> AxesImage:
    """Draw a matrix whose rows and columns are the names, or equal blocks under them."""
    image = axes.imshow(matrix, cmap="Blues", norm=scale, interpolation="none")
    block = len(matrix) // len(names)
    centres, labels = (np.arange(len(names)) + 0.5) * block - 0.5, [label(name) for name in names]
    font = min(font, 400 / len(names))
    axes.set_xticks(centres, labels, rotation=45, ha="right", rotation_mode="anchor", size=font)
    axes.set_yticks(centres, labels, size=font)
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color="0.6", linewidth=0.4)
    if block == 1 and len(names) <= _MAX_TEAMMATES_WITH_NUMBERS:
        for (row, column), value in np.ndenumerate(matrix):
            text = f"{value:.2f}" if abs(value) < 10 else f"{value:.0f}"
            ink = "white" if scale(value) > 0.6 else "black"
            axes.text(
                column, row, text, ha="center", va="center", size=font, color=ink, in_layout=False
            )
    return image
