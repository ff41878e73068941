"""What the figures share."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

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


def render(draw: Callable[[], Figure], dpi: int = 200) -> dict[str, bytes]:
    """The figure as PNG and as PDF, by file suffix."""
    files = {}
    with matplotlib.rc_context(_STYLE):
        figure = draw()
        for text in figure.findobj(Text):
            if not text.get_text().isascii():
                text.set_text(shown := drawable(text.get_text()))
                fonts = (font_with(letter) for letter in shown if not letter.isascii())
                text.set_fontfamily(list(dict.fromkeys([OWN_FONT, *filter(None, fonts)])))
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=dpi, metadata=metadata)
            files[suffix] = buffer.getvalue()
            figure.set_layout_engine("none")  # Laying out is the slow part, and it is done.
    return files
