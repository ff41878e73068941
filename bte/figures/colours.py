"""Colours that readers with any common colour blindness can tell apart."""

CATEGORIES = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#333333",
    "#9922ff", "#663300", "#aacc77", "#9977ff", "#ee0044", "#ddbbbb", "#552266", "#665577",
    "#6644cc", "#557744", "#ff4477", "#77dd44", "#cc00aa", "#aa4400", "#99ccee",
)  # fmt: skip
"""Six are Okabe and Ito's. From the ninth, each is the furthest from those before it, in normal
vision and in Machado et al.'s simulations of the three dichromacies."""

SIDES = ("#111111", "#cc3399")
"""Of two that are explained, on a board where the teammate is blue and its partner orange."""

CAUTION = "#a11111"

_MARKERS = "os^DvP<X>*h"
"""The report's map has the same."""


def marks(count: int) -> list[tuple[str, str]]:
    """A colour and a shape each, so that teammates differ in grey too."""
    return [(CATEGORIES[i % len(CATEGORIES)], _MARKERS[i % len(_MARKERS)]) for i in range(count)]
