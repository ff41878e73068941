"""The figures about the roster: distances, coverage, and accuracy beside its ceiling."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from scipy.cluster.hierarchy import dendrogram

from bte.analysis.likeness import cluster_tree
from bte.figures.labels import labels
from bte.figures.matrices import heat_map, side_for
from bte.figures.style import Figure

_MOST_PANELS = 24


def distance_figure(distance: np.ndarray, names: Sequence[str], measure: str) -> Figure:
    side = side_for(len(names)) + 0.2
    figure = Figure(figsize=(side + 0.8, side + 0.6))
    above, axes = figure.subplots(2, height_ratios=[1, 6], sharex=True)
    tree = dendrogram(cluster_tree(distance), no_plot=True)
    for xs, ys in zip(tree["icoord"], tree["dcoord"], strict=True):
        above.plot((np.array(xs) - 5) / 10, ys, color="0.3", linewidth=0.8)
    above.set_axis_off()
    order, scale = tree["leaves"], Normalize(0, max(distance.max(), 1e-9))
    ordered = [names[place] for place in order]
    image = heat_map(axes, distance[np.ix_(order, order)], ordered, ordered, scale, font=8)
    axes.set_aspect("auto")
    figure.colorbar(image, shrink=0.7, label=measure)
    return figure


def coverage_figure(coverage: pl.DataFrame) -> Figure:
    figure = Figure(figsize=(4.2, 2.9))
    axes = figure.subplots()
    axes.plot(coverage["k"], coverage["coverage"], ".-", label="the chosen K")
    axes.plot(coverage["k"], coverage["random_coverage"], ".--", label="a random K")
    axes.set(xlabel="K, teammates kept", ylabel="coverage")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return figure


def steps_figure(curves: dict[str, pl.DataFrame]) -> Figure:
    """Accuracy over all pairs, then for each teammate over all its partners."""
    names = sorted(next(iter(curves.values()))["teammate"].unique())[: _MOST_PANELS - 1]
    titles = labels(names)
    columns = min(len(names) + 1, 6 if len(names) > 9 else 5)
    rows = -(-(len(names) + 1) // columns)
    figure = Figure(figsize=(max(1.9 * columns, 4.5), 1.6 * rows + 0.8))
    panels = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    for axes, name in zip(panels, [None, *names], strict=False):
        for (kind, counts), line in zip(curves.items(), ("-", "--"), strict=False):
            chosen = counts if name is None else counts.filter(teammate=name)
            shares = chosen.group_by("steps").agg(pl.sum("correct") / pl.sum("n")).sort("steps")
            axes.plot(*shares.get_columns(), line, marker=".", label=kind)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.set_title("all" if name is None else titles[name], size=8)
    for unused in panels[len(names) + 1 :]:
        unused.remove()
    panels[0].set(ylim=(0, 1.03))
    figure.supxlabel("steps seen", size=9)
    figure.supylabel("test accuracy", size=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
