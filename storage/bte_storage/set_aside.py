"""Keeping a file that is about to be replaced, unless it is just as `bte` wrote it.

An edit and damage look the same, so both are kept.
"""

import hashlib
import logging
from pathlib import PurePosixPath

from bte_storage.folder import Folder

SET_ASIDE = "set_aside"

_log = logging.getLogger(__name__)


def set_aside(study: Folder, name: str) -> None:
    target = place_aside(study, name)
    study.move(name, target)
    tell_of(study, name, target)


def place_aside(study: Folder, name: str) -> str:
    """Named by its content, so that a second edit cannot replace the first."""
    path, mark = PurePosixPath(name), hashlib.sha256(study.read(name)).hexdigest()[:8]
    return str(SET_ASIDE / path.with_stem(f"{path.stem}-{mark}"))


def tell_of(study: Folder, name: str, target: str) -> None:
    _log.warning(
        "%-10s %s is not as bte wrote it. It is kept as %s", "note", name, study.url(target)
    )
