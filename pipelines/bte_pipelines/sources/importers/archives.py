"""Reading chosen files from a folder or an archive. Nothing is ever extracted to a disk."""

import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from bte_schemas.errors import InputError

MAX_FILE_BYTES = 1 << 20
MAX_TOTAL_BYTES = 2 << 30
MAX_ENTRIES = 2_000_000

_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")

Entry = tuple[PurePosixPath, int, Callable[[], IO[Any] | None]]


def stem(name: str) -> str:
    return next((name[: -len(end)] for end in _SUFFIXES if name.lower().endswith(end)), name)


def read_files(source: Path, wanted: Callable[[PurePosixPath], bool]) -> dict[PurePosixPath, bytes]:
    """Files by their path below `source`. An archive counts as a folder of its name."""
    if not source.exists():
        raise InputError(f"There is no {source}. Check the path.")
    found, total = {}, 0
    for count, (path, size, opened) in enumerate(
        _folder(source) if source.is_dir() else _archive(source)
    ):
        if (total := total + size) > MAX_TOTAL_BYTES or count >= MAX_ENTRIES:
            raise InputError(
                f"{source} is over the limit of {MAX_TOTAL_BYTES >> 30} GiB or {MAX_ENTRIES:,} "
                "files. Import it in parts."
            )
        if "__MACOSX" in path.parts or not wanted(path):
            continue
        if size > MAX_FILE_BYTES:
            raise InputError(f"{source / path} is over the limit of 1 MiB for a log file.")
        try:
            if (file := opened()) is None:
                raise InputError(f"{source / path} is not a plain file. Put the file itself there.")
            with file:
                found[path] = file.read(MAX_FILE_BYTES)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{source / path} cannot be read: {error}.") from None
    return found


def _folder(root: Path) -> Iterator[Entry]:
    for folder, names in _walk(root):
        for file in (Path(folder, name) for name in sorted(names)):
            inner = PurePosixPath(file.relative_to(root))
            if stem(file.name) != file.name and not file.name.startswith("."):
                for path, size, opened in _archive(file):
                    repeated = path.parts[:1] == (stem(file.name),)
                    place = inner.parent if repeated else inner.with_name(stem(file.name))
                    yield place / path, size, opened
            elif file.is_file():
                yield inner, file.stat().st_size, partial(file.open, "rb")


def _walk(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Through symbolic links too, but no folder twice. Links come last, so real names win."""
    tops, seen = [root], set()
    for top in tops:
        for folder, inner, names in os.walk(top, onerror=_raise):
            if (real := Path(folder).resolve()) in seen:
                inner.clear()
                continue
            seen.add(real)
            inner.sort()
            tops += [Path(folder, name) for name in inner if Path(folder, name).is_symlink()]
            for link in (Path(folder, name) for name in names):
                if not link.exists() and not link.name.startswith("."):
                    raise InputError(f"{link} is a link to nothing. Mend or remove it.")
            yield folder, names


def _raise(error: OSError) -> None:
    raise error


def _archive(file: Path) -> Iterator[Entry]:
    def inside(name: str) -> PurePosixPath:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{file} holds {name[:200]!r}, which points outside it. Repack it.")
        return path

    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as zipped:
                for item in zipped.infolist():
                    if not item.is_dir():
                        yield inside(item.filename), item.file_size, partial(zipped.open, item)
            return
        with tarfile.open(file) as tar:
            for member in tar:
                target = posixpath.join(posixpath.dirname(member.name), member.linkname)
                if (
                    member.issym()
                    and not PurePosixPath(member.name).suffix
                    and posixpath.normpath(target).startswith(("/", ".."))
                ):
                    raise InputError(
                        f"{file} holds {member.name[:200]!r} as a link to a folder outside it. "
                        "Repack it with `tar -h`."
                    )
                if not member.isdir():
                    opened = partial(tar.extractfile, member) if member.isfile() else lambda: None
                    yield inside(member.name), member.size, opened
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{file} is not a whole tar or zip archive ({reason}).") from None
