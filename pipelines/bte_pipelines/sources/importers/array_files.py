"""Files of named arrays, opened so that a large array is read a slice at a time."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from bte_pipelines.sources.importers import safe_pickle
from bte_schemas.errors import InputError

_SMALL_BYTES = 8 << 20
MAX_WHOLE_BYTES = 2 << 30
"""Of a file that can only be read whole."""
_MAX_JSON_BYTES = 256 << 20
"""As Python's objects, a number takes about eight times its text."""


class _Member:
    """An array in an `.npz`, which is quick only for slices of its first axis, taken in order."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._file, self._start, self.shape, self.dtype = file, file.tell(), shape, dtype
        self.ndim, self._row = len(shape), math.prod(shape[1:]) * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, stop, _ = rows.indices(len(self))
        self._file.seek(self._start + first * self._row)
        data = self._file.read((stop - first) * self._row)
        return np.frombuffer(data, self.dtype).reshape(stop - first, *self.shape[1:])


def open_npz(path: Path, stack: ExitStack) -> dict[str, Any]:
    archive, arrays = stack.enter_context(zipfile.ZipFile(path)), dict[str, Any]()
    for item in (item for item in archive.infolist() if item.filename.endswith(".npy")):
        file, formats = stack.enter_context(archive.open(item)), np.lib.format
        first = formats.read_magic(file) == (1, 0)
        header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        (shape, fortran, dtype), name = header(file), item.filename.removesuffix(".npy")
        if dtype.hasobject:
            arrays[name] = PICKLED
        elif math.prod(shape) * dtype.itemsize > item.file_size:
            raise InputError(f"{path} is damaged: `{name}` is shorter than its header says.")
        elif item.file_size > _SMALL_BYTES and len(shape) > 1 and not fortran:
            arrays[name] = _Member(file, shape, dtype)
        else:
            _require_small(f"`{name}` in {path}", item.file_size)
            arrays[name] = formats.read_array(stack.enter_context(archive.open(item)))
    return _nested(arrays)


PICKLED = object()
"""In place of an array of objects, which is never loaded."""


def open_hdf5(path: Path, stack: ExitStack) -> dict[str, Any]:
    import h5py

    def contents(group: Any) -> Iterator[tuple[str, Any]]:
        for name in group:
            # A link could lead to any other file.
            if isinstance(group.get(name, getlink=True), h5py.HardLink):
                item = group[name]
                if isinstance(item, h5py.Group):
                    yield name, dict(contents(item))
                elif item.dtype.kind in "OS":
                    yield name, np.asarray(item.asstr()[()], str)
                else:
                    yield name, item if item.ndim > 1 and item.nbytes > _SMALL_BYTES else item[()]

    return dict(contents(stack.enter_context(h5py.File(path, "r"))))


def loaded(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """One episode's arrays, read whole."""

    def read(values: Any) -> Any:
        if isinstance(values, Mapping):
            return loaded(values)
        if not hasattr(values, "ndim"):
            return values
        return values[:] if values.ndim else values.item()

    return {name: read(values) for name, values in arrays.items() if values is not PICKLED}


def read_whole(path: Path) -> Any:
    """A pickle of plain data, or a JSON document."""
    if path.suffix.lower() == ".json":
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise InputError(
                f"{path} is over the limit of {_MAX_JSON_BYTES >> 20} MiB for one JSON document. "
                "Save it as JSON Lines, which has none."
            )
        return json.loads(path.read_bytes())
    _require_small(str(path), path.stat().st_size)
    return safe_pickle.with_arrays(safe_pickle.load(path))


def _require_small(what: str, size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise InputError(
            f"{what} can only be read whole, and is over the limit of {MAX_WHOLE_BYTES >> 30} GiB "
            "for that. Save it as Parquet."
        )


def _nested(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Names such as `obs/agent_0` are a dict that was saved flat."""
    found: dict[str, Any] = {}
    for name, array in arrays.items():
        outer, _, inner = name.replace(".", "/").partition("/")
        if inner and outer not in arrays:
            found.setdefault(outer, {})[inner] = array
        else:
            found[name] = array
    return found
