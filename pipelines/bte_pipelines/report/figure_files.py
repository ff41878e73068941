"""A result's figures: each as PNG and PDF, and as a recipe from which Python can draw it again."""

import io
from functools import partial
from typing import Any, NamedTuple

from bte_storage.results import Result

RECIPE = ".figure.npz"


class FigureFiles(NamedTuple):
    name: str
    png: bytes
    pdf: bytes

    @property
    def narrow(self) -> bool:
        """Whether it would look blown up at the page's full width."""
        from PIL import Image

        picture = Image.open(io.BytesIO(self.png))
        return bool(picture.width / picture.info["dpi"][0] < 6)

    @classmethod
    def read(cls, result: Result, name: str) -> "FigureFiles":
        return cls(name, *(result.folder.read(f"{name}.{suffix}") for suffix in ("png", "pdf")))


def publish_figure(result: Result, name: str, draw: partial[Any], dpi: int = 200) -> FigureFiles:
    # Every run reads the stages' declarations, and matplotlib takes a second to import.
    from bte.figures.recipes import to_recipe
    from bte.figures.style import render

    for suffix, data in (files := render(draw, dpi)).items():
        result.folder.publish(f"{name}.{suffix}", data)
    result.folder.publish(name + RECIPE, to_recipe(draw))
    return FigureFiles(name, **files)
