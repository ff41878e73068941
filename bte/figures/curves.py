"""The training curves."""

import polars as pl
from matplotlib.ticker import MaxNLocator

from bte.figures.style import Figure


def curve_figure(curves: pl.DataFrame, measure: str) -> Figure:
    """`measure` is `loss` or `accuracy`."""
    figure = Figure(figsize=(4.2, 2.9))
    axes = figure.subplots()
    marker = "." if len(curves) <= 50 else ""
    for split, name, line in (
        ("train", "train, a sample", "-"),
        ("val", "validation", "--"),
    ):
        axes.plot(curves["epoch"], curves[f"{split}_{measure}"], line, marker=marker, label=name)
    chosen = curves.filter("chosen")["epoch"].item()
    axes.axvline(chosen, color="0.6", linestyle=":", label="checkpoint kept")
    axes.set(xlabel="epoch", ylabel="cross-entropy" if measure == "loss" else "pair accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return figure
