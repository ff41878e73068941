"""Which files were whole when last read, so that a run need not read them again.

It is only a shortcut: without it, or with a damaged one, every file is read.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from bte_storage.folder import Folder, Stamps

VERIFIED = ".verified"


@dataclass(frozen=True)
class Verified:
    study: Folder
    place: str
    """The folder of the study that it speaks of."""

    def unchanged(self, stamps: Stamps) -> set[str]:
        with suppress(FileNotFoundError):
            known = set(self.study.read(self._path).split())
            return {name for name, stamp in stamps.items() if _line(name, stamp) in known}
        return set()

    def remember(self, stamps: Stamps) -> None:
        """Each stamp must be from before its file was read."""
        lines = (_line(name, stamp) for name, stamp in stamps.items() if stamp)
        self.study.publish_if_changed(self._path, b"\n".join(sorted(lines)))

    def forget(self) -> None:
        """For whoever finds damage that left no trace, and may not be allowed to write."""
        with suppress(OSError):
            self.study.remove(self._path)

    @property
    def _path(self) -> str:
        return f"{VERIFIED}/{self.place.replace('/', '-')}"


def _line(name: str, stamp: str) -> bytes:
    return hashlib.sha256(repr((name, stamp)).encode()).hexdigest()[:24].encode()
