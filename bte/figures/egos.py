"""The figures of an evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.colors import Normalize

from bte.figures.colours import marks
from bte.figures.labels import labels
from bte.figures.matrices import heat_map, side_for
from bte.figures.panels import panels_for
from bte.figures.style import Figure

MEASURE_NAMES = {
    "mean": "mean",
    "iqm": "IQM",
    "optimality_gap": "optimality gap",
    "br_prox": "BR-Prox",
}
_LINES = ("-", "--", "-.", ":")
_MOST_MAPS = 16


def scores_figure(scores: pl.DataFrame) -> Figure:
    egos = scores["ego"].unique(maintain_order=True).to_list()
    caption = "Normalised return, with 95% intervals"
    figure, panels = panels_for(len(MEASURE_NAMES), 0.7 + 0.28 * len(egos), caption, sharey=True)
    colours = [colour for colour, _ in marks(len(egos))]
    for axes, (measure, name) in zip(panels, MEASURE_NAMES.items(), strict=True):
        value, low, high = (
            scores.filter(measure=measure)["value", "value_low", "value_high"].to_numpy().T
        )
        at = np.arange(len(egos))
        axes.hlines(at, low, high, colours, linewidth=2)
        axes.scatter(value, at, 22, colours, zorder=3)
        axes.set(title=name, ylim=(len(egos) - 0.4, -0.6))
        axes.locator_params("x", nbins=4)
    panels[0].set_yticks(range(len(egos)), list(labels(egos).values()))
    return figure


def profiles_figure(profiles: pl.DataFrame) -> Figure:
    figure = Figure(figsize=(6.4, 3.2))
    axes, egos = figure.subplots(), profiles.partition_by("ego", maintain_order=True)
    for at, (rows, (colour, _)) in enumerate(zip(egos, marks(len(egos)), strict=True)):
        threshold, share, low, high = rows.drop("ego").to_numpy().T
        axes.plot(threshold, share, _LINES[at % len(_LINES)], color=colour)
        axes.fill_between(threshold, low, high, color=colour, alpha=0.1, linewidth=0)
    axes.set(
        title="Performance profiles", xlabel="normalised return", ylabel="share of scores above it"
    )
    named = labels(rows["ego"][0] for rows in egos)
    figure.legend(
        axes.get_lines(), named.values(), loc="outside right center", ncols=-(-len(egos) // 16)
    )
    return figure


def by_teammate_figure(scores: np.ndarray, egos: Sequence[str], teammates: Sequence[str]) -> Figure:
    """`scores` has a row for each teammate."""
    figure = Figure(figsize=(max(3.4 + 0.5 * len(egos), 5), side_for(len(teammates)) - 2))
    axes = figure.subplots()
    image = heat_map(axes, scores, teammates, egos, _scale(scores), font=8)
    axes.set(title="Each ego with each teammate", aspect="auto")
    figure.colorbar(image, shrink=0.7, label="normalised return")
    return figure


def score_map_figure(
    points: pl.DataFrame, scores: np.ndarray, egos: Sequence[str], teammates: Sequence[str]
) -> Figure:
    """The study's map, with each teammate's episodes in the colour of the ego's score with it."""
    shown, scale = egos[:_MOST_MAPS], _scale(scores)
    figure, panels = panels_for(
        len(shown), 2.9, "Where each ego fails, on the map of the teammates"
    )
    figure.set_figwidth(3.1 * min(len(shown), 4) + 1.2)
    points = points.filter(pl.col("teammate").is_in(teammates))
    places = (
        points["teammate"]
        .replace_strict(teammates, range(len(teammates)), return_dtype=pl.Int64)
        .to_numpy()
    )
    centres = (
        points.group_by("teammate").agg(pl.median("x", "y")).rows_by_key("teammate", unique=True)
    )
    for axes, own, title in zip(panels, scores.T, labels(shown).values(), strict=False):
        dots = axes.scatter(
            points["x"], points["y"], 7, own[places], cmap="viridis", norm=scale, linewidths=0
        )
        axes.set(title=title, xticks=[], yticks=[])
        axes.set_aspect("equal", adjustable="datalim")
        axes.spines[:].set(visible=True, color="0.8")
        for name, short in labels([teammates[own.argmin()]]).items():
            if name in centres:
                line, box = (
                    {"arrowstyle": "-", "linewidth": 0.6},
                    {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1},
                )
                corner: dict[str, Any] = {"xytext": (0.03, 0.03), "textcoords": "axes fraction"}
                axes.annotate(
                    f"lowest: {short}", centres[name], size=7, arrowprops=line, bbox=box, **corner
                )
    figure.colorbar(dots, ax=panels, shrink=0.8, label="normalised return")
    return figure


def _scale(scores: np.ndarray) -> Normalize:
    return Normalize(min(scores.min(), 0), max(scores.max(), 1))
