"""What one derived stage made from one set of settings and inputs."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from bte_schemas.errors import InputError
from bte_storage.folder import Folder, Stamps, in_threads
from bte_storage.set_aside import set_aside
from bte_storage.verified import Verified

PROGRESS = "progress.msgpack"
"""What an unfinished stage has saved to go on from."""

MANIFEST = "manifest.json"
_UNDER_WAY = "under_way.json"
"""Stands in for the manifest while a stage runs, and lists the user's own files."""
_NOTES = "notes.json"
_PART = re.compile(r"\w+/\d{6}\.parquet")
_STAGE_FILE = re.compile(r"(encoder|notes|summary|worker_\d+)\.json|encoder\.safetensors")
_CHECKSUMS = TypeAdapter(dict[str, str])


class SortedFiles(NamedTuple):
    ours: list[str]
    """As `bte` wrote them, so it can make them again."""
    changed: list[str]
    """Edited, damaged, or of unknown origin."""
    users: list[str]


@dataclass(frozen=True)
class Result:
    """A folder that counts only once its manifest is written, which happens last.

    Users keep files of their own in it too, which the manifest leaves out.
    """

    study: Folder
    place: str

    @property
    def folder(self) -> Folder:
        return self.study / self.place

    @property
    def sealed(self) -> bool:
        return self.folder.has(MANIFEST)

    def seal(self) -> None:
        others = {*self._users_files(), PROGRESS, MANIFEST, _UNDER_WAY}
        ours = [name for name in self.folder.files() if name not in others]
        checksums = dict(zip(ours, in_threads(self._checksum, ours), strict=True))
        self.folder.publish(MANIFEST, json.dumps(checksums, indent=1).encode())
        for name in (PROGRESS, _UNDER_WAY):
            self.folder.remove(name)
        self._verified.remember(self._stamps())

    def reopen(self) -> None:
        """Make room for the stage to run again. Its saved progress stays."""
        files = self.sorted_files()
        for name in files.changed:
            set_aside(self.study, f"{self.place}/{name}")
        self.folder.publish(_UNDER_WAY, json.dumps(files.users).encode())
        for name in [MANIFEST, *files.ours]:
            if name not in (PROGRESS, _UNDER_WAY):
                self.folder.remove(name)

    def sorted_files(self) -> SortedFiles:
        found, listed = self.folder.files(), self._manifest()
        ours = {PROGRESS, MANIFEST, _UNDER_WAY}
        if listed:
            changed = self.damaged()
            users = [name for name in found if name not in {*listed, *changed, *ours}]
        elif _UNDER_WAY in found and MANIFEST not in found:
            users = self._users_files()
            changed = [n for n in found if not (n in {*users, *ours} or _is_ours_by_name(n))]
        else:
            users, changed = [], [n for n in found if not (n in ours or _PART.fullmatch(n))]
        changed = [name for name in changed if name in found]
        return SortedFiles([n for n in found if n not in {*users, *changed}], changed, users)

    def damaged(self, table: str = "") -> list[str]:
        """The files of a sealed result, or of one of its tables, that are missing or changed."""
        if not (listed := self._manifest()):
            return [MANIFEST]
        parts = {name for name in self.folder.files() if _PART.fullmatch(name)}
        names = sorted(n for n in {*listed, *parts} if not table or n.startswith(f"{table}/"))
        found = in_threads(self._checksum, names)
        pairs = zip(names, found, strict=True)
        if faulty := [name for name, checksum in pairs if listed.get(name, "") != checksum]:
            self._verified.forget()
        return faulty

    def is_whole(self) -> bool:
        """For a writer. It reads the files again only if one has changed, come or gone."""
        stamps = self._stamps()
        if self._verified.unchanged(stamps):
            return True
        if whole := not self.damaged():
            self._verified.remember(stamps)
        return whole

    def verify(self, table: str = "") -> None:
        for name in self.damaged(table):
            raise InputError(
                f"{self.folder.url(name)} is damaged or missing. Run the study, or the command "
                "that made it, to rebuild it."
            )

    def publish_notes(self, notes: list[str]) -> None:
        self.folder.publish(_NOTES, json.dumps(notes).encode())

    def notes(self) -> list[str]:
        return list(json.loads(self.folder.read(_NOTES)))

    def publish_part(self, table: str, part: int, rows: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink, compression="zstd")
        self.folder.publish(f"{table}/{part:06}.parquet", sink.getvalue().to_pybytes())

    def table_names(self) -> list[str]:
        parts = filter(_PART.fullmatch, [*self._manifest(), *self.folder.files()])
        return list(dict.fromkeys(part.partition("/")[0] for part in parts))

    def table_urls(self, name: str) -> list[str]:
        parts = (f"{name}/{part}" for part in (self.folder / name).files())
        return [self.folder.url(part) for part in parts if _PART.fullmatch(part)]

    def scan(self, name: str) -> pl.LazyFrame:
        return self.folder.scan(self.table_urls(name))

    @property
    def _verified(self) -> Verified:
        return Verified(self.study, self.place)

    def _stamps(self) -> Stamps:
        """One for all its files."""
        stamps = self.folder.stamps()
        return {self.place: json.dumps(stamps) if all(stamps.values()) else ""}

    def _manifest(self) -> dict[str, str]:
        """Empty if it is missing or cannot be read."""
        with suppress(FileNotFoundError, ValueError):
            return _CHECKSUMS.validate_json(self.folder.read(MANIFEST))
        return {}

    def _users_files(self) -> list[str]:
        with suppress(FileNotFoundError, ValueError):
            return list(json.loads(self.folder.read(_UNDER_WAY)))
        return []

    def _checksum(self, name: str) -> str | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return hashlib.sha256(self.folder.read(name)).hexdigest()
        return None


def _is_ours_by_name(name: str) -> bool:
    """What an interrupted stage leaves, apart from figures, which a user may have touched."""
    return bool(_PART.fullmatch(name)) or bool(_STAGE_FILE.fullmatch(name))
