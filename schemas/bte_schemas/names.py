"""Which names are allowed, and how one becomes part of a path."""

import hashlib
import re
import unicodedata

MAX_NAME_LENGTH = 100

_STUDY = re.compile(rf"\w([\w. -]{{0,{MAX_NAME_LENGTH - 2}}}[\w-])?")


def check_study_name(name: str) -> str:
    if not _STUDY.fullmatch(name) or len(name.encode()) > 255:
        raise ValueError(
            f"{name[:120]!r} cannot name a study, which is one folder inside the lake. Use at most "
            f"{MAX_NAME_LENGTH} letters, digits, spaces, '_', '-' and '.', starting with a letter "
            "or digit"
        )
    return name


def check_teammate_name(name: str) -> str:
    for unseen in (letter for letter in name if not letter.isprintable()):
        known_as = unicodedata.name(unseen, "control character").lower()
        raise ValueError(f"a name cannot hold a {known_as} (U+{ord(unseen):04X})")
    if not 0 < len(name) <= MAX_NAME_LENGTH or name != name.strip():
        raise ValueError(
            f"a name takes 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end"
        )
    if name[0] in "=+-@":
        raise ValueError(
            f"a spreadsheet would run {name!r} as a formula. Start it with another character"
        )
    return name


def slug(name: str) -> str:
    """The name itself where every file system keeps it distinct, else a stand-in that is."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-_")[:40]
    return f"{readable}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"
