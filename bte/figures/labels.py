"""Names as figures show them: short, distinct, and in letters that some font can draw."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import zip_longest

from anyascii import anyascii
from matplotlib import font_manager

OWN_FONT = "DejaVu Sans"
_LONGEST = 32


def labels(names: Iterable[str]) -> dict[str, str]:
    whole = {name: drawable(name) for name in names}
    ends = {name: _shortened(text) for name, text in whole.items()}
    found = dict(ends)
    for name in whole:
        rivals = [whole[other] for other in whole if other != name and ends[other] == ends[name]]
        if rivals:
            places = {_first_difference(whole[name], text) for text in rivals}
            found[name] = _shortened(whole[name], places)
    # Two names can be written alike in Latin letters.
    counts, seen = Counter(found.values()), Counter[str]()
    for name in sorted(name for name in found if counts[found[name]] > 1):
        seen[found[name]] += 1
        found[name] += f" ({seen[found[name]]})"
    return found


def drawable(text: str) -> str:
    """Letters that no installed font has are written in Latin ones."""
    return "".join(c if c.isascii() or font_with(c) else anyascii(c) or "?" for c in text)


@cache
def font_with(letter: str) -> str | None:
    return next((name for name, letters in _fonts() if ord(letter) in letters), None)


@cache
def _fonts() -> list[tuple[str, frozenset[int]]]:
    """matplotlib's own comes first, and then the sans-serif ones."""
    files = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400)
        # The first draws only boxes, and matplotlib cannot scale the second.
        and not any(word in font.name for word in ("Last Resort", "Color"))
    }
    found = []
    for name in sorted(files, key=lambda n: (n != OWN_FONT, "Sans" not in n, "Mono" in n, n)):
        with suppress(OSError, RuntimeError):
            found.append((name, frozenset(font_manager.get_font(files[name]).get_charmap())))
    return found


def _first_difference(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b), 0)


def _shortened(text: str, telling: Iterable[int] = ()) -> str:
    """A name's two ends, where names tend to differ, and what surrounds the `telling` places."""
    if len(text) <= _LONGEST:
        return text
    kept = {at for place in telling for at in range(place - 5, place + 7)}
    end = _LONGEST // (4 if kept else 2)
    kept |= {*range(end - 1), *range(len(text) - end, len(text))}
    return "".join(c if at in kept else "…" * (at - 1 in kept) for at, c in enumerate(text))
