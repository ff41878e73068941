"""What the figures share."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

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
_LONGEST_LABEL = 32


def label(name: str) -> str:
    """Cut a long name in the middle, since names in a roster tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def render(draw: Callable[[], Figure], dpi: int = 200) -> dict[str, bytes]:
    """The figure as PNG and as PDF, by file suffix."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = draw()
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=dpi, metadata=metadata)
            files[suffix] = buffer.getvalue()
            figure.set_layout_engine("none")  # Laying out is the slow part, and it is done.
    return files
