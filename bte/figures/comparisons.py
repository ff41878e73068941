"""The figures of a comparison. Each takes a `caption`, which says whose episodes they are."""

import textwrap
from collections.abc import Sequence

import numpy as np
import polars as pl

from bte.analysis.intervals import means
from bte.analysis.scale import Scale
from bte.figures.colours import CATEGORIES, marks
from bte.figures.labels import labels
from bte.figures.panels import panels_for
from bte.figures.style import Figure

MOST_NULLS = 12


def means_figure(table: pl.DataFrame, caption: str) -> Figure:
    levels = table["level"].unique(maintain_order=True).to_list()
    by_metric = table.partition_by("metric", maintain_order=True)
    figure, panels = panels_for(
        len(by_metric), 1.3 + min(0.22 * len(levels), 5 + 0.1 * len(levels)), caption, sharey=True
    )
    for axes, rows in zip(panels, by_metric, strict=True):
        for shift, scoped in enumerate(rows.partition_by("scope", maintain_order=True)):
            mean, low, high = scoped.select("mean", "mean_low", "mean_high").to_numpy().T
            at = np.arange(len(levels)) + 0.25 * shift
            axes.hlines(at, low, high, color=CATEGORIES[shift], linewidth=1)
            axes.plot(
                mean, at, "os"[shift], color=CATEGORIES[shift], ms=3.5, label=scoped["scope"][0]
            )
        axes.set_yticks(range(len(levels)), list(labels(levels).values()), size=7)
        axes.set(title=rows["metric"][0], ylim=(len(levels) - 0.3, -0.5))
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.02),
            borderaxespad=1.8,
            ncols=2,
            fontsize=6.5,
            columnspacing=0.5,
            handletextpad=0,
        )
    return figure


def clearest(
    contrasts: pl.DataFrame, nulls: Sequence[np.ndarray | None]
) -> tuple[pl.DataFrame, list[np.ndarray]]:
    """The contrasts with the smallest p-values, of those that have a null distribution."""
    order = contrasts.with_row_index().sort("p_value", "index", nulls_last=True)["index"]
    kept = [at for at in order if nulls[at] is not None][:MOST_NULLS]
    return contrasts[kept], [np.asarray(nulls[at]) for at in kept]


def nulls_figure(contrasts: pl.DataFrame, nulls: Sequence[np.ndarray], caption: str) -> Figure:
    shown = list(zip(contrasts.to_dicts(), nulls, strict=True))
    named = labels([*contrasts["level"], *contrasts["versus"]])
    figure, panels = panels_for(len(shown), 2.1, caption)
    for axes, (row, null) in zip(panels, shown, strict=True):
        reach = 1.1 * max(abs(row["effect"]), float(np.quantile(abs(null), 0.99)))
        axes.hist(null, 80, range=(-reach, reach), color="0.7", histtype="stepfilled")
        axes.axvline(row["effect"], color="C3")
        axes.set(yticks=[], xlabel=f"p = {row['p_value']:.2g}, Holm {row['p_holm']:.2g}")
        axes.locator_params("x", nbins=4)
        axes.set_title(f"{row['metric']}\n{named[row['level']]} - {named[row['versus']]}", size=7.5)
    return figure


def energy_figure(curves: pl.DataFrame, names: Sequence[str], which: str, caption: str) -> Figure:
    """`curves` has `_level`, `_unit` and a list for each name. Each level's first is drawn."""
    figure = Figure(figsize=(11, 2.6 * len(names) + 0.4))
    panels = figure.subplots(len(names), 2, sharex=True, sharey="row", squeeze=False)
    levels = sorted(curves["_level"].unique())
    named = labels(levels)
    for (single, mean), name in zip(panels, names, strict=True):
        for level, (colour, _) in zip(levels, marks(len(levels)), strict=True):
            rows = curves.filter(_level=level)
            values, units = np.array(rows[name].to_list()), rows["_unit"].to_numpy()
            single.plot(values[0], color=colour, linewidth=1.2)
            by_unit = np.array([values[units == unit].mean(0) for unit in np.unique(units)])
            steps = np.tile(np.arange(values.shape[1]), len(by_unit))
            found = means(by_unit.ravel(), steps, Scale((0, np.inf), (0, by_unit.max())))
            mean.plot(found.value, color=colour, linewidth=1.2, label=named[level])
            band = found.interval((0, np.inf))
            mean.fill_between(range(len(found.value)), *band, color=colour, alpha=0.15, linewidth=0)
        single.set(ylabel=name)
    panels[0, 0].set(title=which)
    panels[0, 1].set(title="Mean, with its 95% band")
    for axes in panels[-1]:
        axes.set(xlabel="step")
    lines = panels[0, 1].get_lines()
    names = [str(line.get_label()) for line in lines]
    figure.legend(lines, names, loc="outside right center", ncols=-(-len(levels) // 26), fontsize=7)
    figure.suptitle(caption, size=9)
    return figure


def importance_figure(importance: pl.DataFrame, caption: str) -> Figure:
    by_target = importance.partition_by("target", maintain_order=True)
    figure, panels = panels_for(len(by_target), 1.6 + 0.3 * len(by_target[0]), caption)
    for axes, rows in zip(panels, by_target, strict=True):
        at = np.arange(len(rows))
        for shift, kind in ((-0.2, "permutation"), (0.2, "impurity")):
            axes.barh(
                at + shift, rows[kind], 0.4, label=kind, alpha=1 if rows["predictive"][0] else 0.3
            )
        axes.set_yticks(at, list(labels(rows["feature"]).values()))
        verdict = "" if rows["predictive"][0] else ": it predicts nothing"
        title = textwrap.fill(rows["target"][0], 40)
        axes.set_title(f"{title}\nheld-out R² {rows['held_out_r2'][0]:.2f}{verdict}", size=8)
        axes.set_xlim(min(axes.get_xlim()[0], 0), max(axes.get_xlim()[1], 0.1))
        axes.legend(fontsize=7)
    return figure
