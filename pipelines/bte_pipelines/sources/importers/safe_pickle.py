"""Unpickling NumPy arrays and plain containers, and nothing that could run code."""

import codecs
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bte_schemas.errors import InputError

Shape = tuple[int, ...]
Order = Literal["C", "F"]


class _Dtype:
    """Stands in for NumPy's, whose own `__setstate__` can be made to treat bytes as pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.value = np.dtype(code)
        if self.value.kind not in "biufUO":
            raise pickle.UnpicklingError(
                f"it holds arrays of {self.value}, which are not numbers or text"
            )

    def __setstate__(self, state: tuple[int, Literal["<", ">", "|"], *tuple[object, ...]]) -> None:
        self.value = self.value.newbyteorder(state[1])


class PickledArray:
    """An array as a view of the pickle's own bytes, so that loading never holds them twice."""

    __slots__ = ("value",)

    def __init__(self, *_: object) -> None:
        self.value = np.empty(0)

    def __setstate__(self, state: tuple[int, Shape, _Dtype, bool, object]) -> None:
        _, shape, dtype, fortran, data = state
        self.value = _view(data, dtype, shape, "F" if fortran else "C")


def _view(data: object, dtype: _Dtype, shape: Shape, order: Order) -> np.ndarray:
    if dtype.value.hasobject and isinstance(data, list):
        # Filled one by one, so that no bytes are ever taken for pointers.
        return np.fromiter(data, object, len(data)).reshape(shape)
    if dtype.value.hasobject or not isinstance(data, bytes | bytearray):
        raise pickle.UnpicklingError("an array's data is not bytes")
    return np.ndarray(shape, dtype.value, data, order=order)


def _from_buffer(data: object, dtype: _Dtype, shape: Shape, order: Order) -> PickledArray:
    array = PickledArray()
    array.value = _view(data, dtype, shape, order)
    return array


_NUMPY: dict[str, Callable[..., object]] = {
    "dtype": _Dtype,
    "ndarray": PickledArray,
    "_reconstruct": PickledArray,
    "_frombuffer": _from_buffer,
    "scalar": lambda dtype, data: _view(data, dtype, (), "C").item(),
}
_PLAIN: dict[tuple[str, str], Callable[..., object]] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin-1"),
}


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        allowed = (
            _NUMPY.get(name) if module.partition(".")[0] == "numpy" else _PLAIN.get((module, name))
        )
        if allowed is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        # A fresh function, since a pickle can set attributes on whatever it is handed.
        return lambda *arguments: allowed(*arguments)


def with_arrays(loaded: Any) -> Any:
    """What `load` gave, with NumPy's arrays in place of their stand-ins."""
    if isinstance(loaded, dict):
        return {key: with_arrays(value) for key, value in loaded.items()}
    if isinstance(loaded, list | tuple):
        return list(map(with_arrays, loaded))
    return loaded.value if isinstance(loaded, PickledArray) else loaded


def load(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return PlainUnpickler(file).load()
        except Exception as error:
            raise InputError(
                f"{path} is truncated, damaged or unsafe: {error}. Download it again."
            ) from error
