"""A folder on any fsspec file system, whose files appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import polars as pl
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem

from bte_schemas.errors import InputError

T = TypeVar("T")
U = TypeVar("U")
Stamps = dict[str, str]
"""By file. A stamp is empty where the file system keeps neither a time nor an ETag."""

_MARKS = ("mtime", "created", "LastModified", "ETag", "etag")
"""On Linux, `created` is the time of the last change, which no program can set back."""


def in_threads(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Map over many files in threads, as reading or moving them mostly waits."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


class _WithoutFolders(FSSpecHandler):
    def create_dir(self, path: str, recursive: bool) -> None:
        """Object stores have none, and s3fs would try to create a bucket that it may not list."""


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
        # Not `fs.exists`, which takes a store that does not answer for an empty one.
        with suppress(FileNotFoundError, NotADirectoryError), self._reaching():
            return bool(self.fs.info(self.path(name)))
        return False

    def files(self) -> list[str]:
        """Every file below the folder, relative to it."""
        return sorted(self._listing())

    def stamps(self) -> Stamps:
        """The same, each with what would change if it were written again."""
        return {
            name: f"{about['size']} {' '.join(marks)}" if marks else ""
            for name, about in sorted(self._listing().items())
            for marks in [[str(about[key]) for key in _MARKS if about.get(key)]]
        }

    def _listing(self) -> dict[str, dict[str, object]]:
        found = {}
        with suppress(FileNotFoundError), self._reaching():
            found = self.fs.find(self.root, detail=True)
        # s3fs lists the folder itself if its first file appears during the listing.
        found.pop(self.root, None)
        return {path.removeprefix(f"{self.root}/"): about for path, about in found.items()}

    def children(self) -> list[str]:
        with suppress(FileNotFoundError), self._reaching():
            return sorted(path.rsplit("/", 1)[-1] for path in self.fs.ls(self.root, detail=False))
        return []

    def read(self, name: str) -> bytes:
        with self._reaching():
            return bytes(self.fs.cat_file(self.path(name)))

    def scan(self, urls: list[str]) -> pl.LazyFrame:
        if self.local:
            # The lake's own path may hold `*`, `[` or `key=value`, and none of them means anything.
            return pl.scan_parquet(urls, glob=False, hive_partitioning=False)
        # polars' own client knows few stores, and can log in as another identity than fsspec.
        import pyarrow.dataset  # It imports pandas.

        paths = [self.fs._strip_protocol(url) for url in urls]
        files = pyarrow.dataset.dataset(paths, filesystem=self.for_arrow(), format="parquet")
        return pl.scan_pyarrow_dataset(files, allow_pyarrow_filter=False)

    def for_arrow(self) -> PyFileSystem:
        return PyFileSystem((FSSpecHandler if self.local else _WithoutFolders)(self.fs))

    def publish(self, name: str, data: bytes) -> None:
        if not self.local:
            with self._reaching():
                self.fs.pipe_file(self.path(name), data)  # An object store's PUT is atomic.
            return
        draft, target = Path(self.staging, f"{uuid.uuid4().hex}.tmp"), Path(self.path(name))
        for folder in (draft.parent, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None
        finally:
            draft.unlink(missing_ok=True)

    def publish_if_changed(self, name: str, data: bytes) -> None:
        if not self.has(name) or self.read(name) != data:
            self.publish(name, data)

    def create(self, name: str, data: bytes) -> bool:
        """Publish unless the file exists. Return whether ours is the one."""
        try:
            if self.local:
                Path(self.root).mkdir(parents=True, exist_ok=True)
                with Path(self.path(name)).open("xb") as file:
                    file.write(data)
            else:
                with self._reaching():
                    self.fs.pipe_file(self.path(name), data, mode="create")
        except FileNotFoundError:
            raise InputError(f"The bucket of {self.url()} does not exist. Create it.") from None
        except OSError:  # Servers differ in how they refuse an existing key.
            if not self.has(name):
                raise
        return self.read(name) == data

    def move(self, name: str, target: str) -> None:
        """Wherever it is interrupted, the file is whole in at least one of the two places."""
        if self.local:
            Path(self.path(target)).parent.mkdir(parents=True, exist_ok=True)
            Path(self.path(name)).replace(self.path(target))
        else:
            with self._reaching():
                self.fs.cp_file(self.path(name), self.path(target))
            self.remove(name)

    def prune(self) -> None:
        """Remove the empty folders below this one."""
        for folder, _, _ in os.walk(self.root, topdown=False) if self.local else ():
            with suppress(OSError):
                Path(folder).rmdir()

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._reaching():
            self.fs.rm_file(self.path(name))

    def clear(self) -> None:
        # Not `fs.rm`, which reads `[` and `*` in the lake's path as a pattern.
        if not self.local:
            for name in self.files():
                self.remove(name)
        elif self.has(""):
            shutil.rmtree(self.root)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Each store's client has errors of its own, which no caller could know."""
        try:
            yield
        except PermissionError as error:
            if self.local:
                raise
            refusal = f"{self.url()} refused access ({error}). Check the credentials."
            raise PermissionError(refusal) from None
        except OSError:
            raise
        except Exception as error:
            raise ConnectionError(f"Cannot reach {self.url()}: {error}.") from None
