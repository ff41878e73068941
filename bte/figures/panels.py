"""A figure of several like panels."""

import textwrap

from matplotlib.axes import Axes

from bte.figures.style import Figure

_COLUMNS = 4


def panels_for(
    count: int, height: float, caption: str, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    columns = min(count, _COLUMNS)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(2.6 * columns + 0.8, 5), height * rows + 0.4))
    panels = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for unused in panels[count:]:
        unused.remove()
    figure.suptitle(textwrap.fill(caption, 40 + 25 * columns), size=9)
    return figure, panels[:count]
