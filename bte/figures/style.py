"""What the figures share."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
import matplotlib.figure
from matplotlib.text import Text

from bte.figures.colours import CAUTION
from bte.figures.labels import OWN_FONT, drawable, font_with

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
    "text.parse_math": False,  # A `$` in a teammate's name is not mathematics.
    "text.usetex": False,
}


class Figure(matplotlib.figure.Figure):
    """It keeps its style wherever it is saved, and shows itself in a notebook."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=110)
        return file.getvalue()


def drawn(draw: Callable[[], Figure]) -> Figure:
    with matplotlib.rc_context(_STYLE):
        figure = draw()
        for text in figure.findobj(Text):
            if not text.get_text().isascii():
                text.set_text(shown := drawable(text.get_text()))
                fonts = (font_with(letter) for letter in shown if not letter.isascii())
                text.set_fontfamily(list(dict.fromkeys([OWN_FONT, *filter(None, fonts)])))
    return figure


def resize(figure: Figure, width: float, height: float) -> None:
    """Captions are broken into lines anew, as those of the old width could be cut off."""
    figure.set_size_inches(width, height)
    for text in [*figure.texts, *(axes.xaxis.label for axes in figure.axes)]:
        text.set(text=text.get_text().replace("\n", " "), wrap=True)
    for axes in figure.axes:
        axes.title.set_wrap(True)


def retitle(figure: Figure, title: str) -> None:
    """A figure of one panel has its title on that, unless it has a caption. Cautions stay."""
    titled = [axes for axes in figure.axes if axes.get_title()]
    cautions = [text for text in figure.texts if text.get_color() == CAUTION]
    with matplotlib.rc_context(_STYLE):
        if len(titled) == 1 and (cautions or not figure.get_suptitle()):
            titled[0].set_title(title, wrap=True)
        else:
            figure.suptitle("\n".join([title, *(text.get_text() for text in cautions)]), wrap=True)


def render(draw: Callable[[], Figure], dpi: int = 200) -> dict[str, bytes]:
    """The figure as PNG and as PDF, by file suffix."""
    files, figure = {}, drawn(draw)
    for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=dpi, metadata=metadata)
        files[suffix] = buffer.getvalue()
        figure.set_layout_engine("none")  # Laying out is the slow part, and it is done.
    return files
