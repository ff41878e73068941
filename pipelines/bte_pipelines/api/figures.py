"""Stored figures, drawn again as matplotlib's objects."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING

from bte_pipelines.report.figure_files import RECIPE
from bte_schemas.errors import InputError, suggest
from bte_storage.results import Result

if TYPE_CHECKING:
    from bte.figures.style import Figure

Figures = Mapping[str, tuple[Result, str]]
"""By name, each one's result and its file there."""


def figures_in(result: Result, prefix: str = "") -> Figures:
    files = (name for name in result.folder.files() if name.endswith(RECIPE))
    return {prefix + name.removesuffix(RECIPE): (result, name) for name in files}


def redrawn(
    figures: Figures, name: str, size: tuple[float, float] | None, title: str | None
) -> "Figure":
    from bte.figures.recipes import from_recipe
    from bte.figures.style import drawn, resize, retitle

    if name not in figures:
        hint = suggest(name, figures) if figures else "Run the study, and this bte makes them."
        raise InputError(f"There is no figure {name[:100]!r}. {hint}")
    if size is not None and not (
        len(size) == 2 and all(isinstance(x, Real) and 0 < float(x) < 100 for x in size)
    ):
        raise InputError(f"size is {size!r}. Give the width and the height, in inches.")
    result, file = figures[name]
    result.verify()
    figure = drawn(from_recipe(result.folder.read(file)))
    if size is not None:
        resize(figure, *size)
    if title is not None:
        retitle(figure, title)
    return figure
