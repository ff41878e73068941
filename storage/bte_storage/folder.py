"""A folder on any fsspec file system, whose files appear whole or not at all."""

import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem


@dataclass(frozen=True)
class Folder:
    fs: AbstractFileSystem
    root: str
    staging: str
    """Where a local file is written before it is renamed into place, out of any table's glob."""

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, root=self.path(name))

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def path(self, name: str = "") -> str:
        return f"{self.root}/{name}" if name else self.root

    def url(self, name: str = "") -> str:
        return self.path(name) if self.local else str(self.fs.unstrip_protocol(self.path(name)))

    def has(self, name: str) -> bool:
        return bool(self.fs.exists(self.path(name)))

    def files(self) -> list[str]:
        """Every file below the folder, relative to it."""
        return sorted(path.removeprefix(f"{self.root}/") for path in self.fs.find(self.root))

    def children(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(path.rsplit("/", 1)[-1] for path in self.fs.ls(self.root, detail=False))
        return []

    def read(self, name: str) -> bytes:
        return bytes(self.fs.cat_file(self.path(name)))

    def publish(self, name: str, data: bytes) -> None:
        if not self.local:
            self.fs.pipe_file(self.path(name), data)  # An object store's PUT is atomic.
            return
        draft, target = Path(self.staging, f"{uuid.uuid4().hex}.tmp"), Path(self.path(name))
        for folder in (draft.parent, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.path(name))

    def clear(self) -> None:
        # Not `fs.rm`, which reads `[` and `*` in the lake's path as a pattern.
        if not self.local:
            for name in self.files():
                self.remove(name)
        elif self.has(""):
            shutil.rmtree(self.root)
