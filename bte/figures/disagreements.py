"""The states in which two sides disagree most, each above both their choices."""

import io
import textwrap

import numpy as np
import polars as pl
from PIL import Image

from bte.figures.colours import SIDES
from bte.figures.labels import labels
from bte.figures.style import Figure

_MOST_CHOICES = 8


def disagreements_figure(states: pl.DataFrame, measure: str) -> Figure:
    figure = Figure(figsize=(max(2.6 * len(states) + 0.9, 5), 5))
    panels = figure.subplots(2, len(states), squeeze=False, height_ratios=[3, 2])
    named = labels(states["teammate", "other"].row(0))
    gaps = np.array(states["teammate_choice"].to_list()) - states["other_choice"].to_list()
    kept = np.sort(np.argsort(-abs(gaps).sum(0), kind="stable")[:_MOST_CHOICES])
    for (board, bars), state in zip(panels.T, states.to_dicts(), strict=True):
        board.imshow(Image.open(io.BytesIO(state["picture"])))
        board.set(xticks=[], yticks=[])
        board.spines[:].set(visible=True, color="0.4")
        board.set_xlabel(textwrap.fill(state["about"], 38, max_lines=4), size=7)
        for shift, side, colour in zip((-0.2, 0.2), ("teammate", "other"), SIDES, strict=True):
            bars.barh(
                np.arange(len(kept)) + shift,
                np.array(state[f"{side}_choice"])[kept],
                0.4,
                color=colour,
            )
        words = labels(state["choices"][at] for at in kept) if bars is panels[1, 0] else {}
        bars.set_yticks(range(len(words)), list(words.values()), size=8)
        bars.set(xlabel=measure, ylim=(len(kept) - 0.5, -0.5))
        bars.sharex(panels[1, 0])
    figure.legend(panels[1, 0].containers, named.values(), loc="outside lower center", ncols=2)
    figure.suptitle("Where they disagree most", size=10)
    return figure
