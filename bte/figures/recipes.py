"""A figure as its function's name and its arguments, from which it can be drawn again."""

import io
import json
import pkgutil
import re
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bte_schemas.errors import InputError


def to_recipe(draw: partial[Any]) -> bytes:
    """Arrays and tables are kept as such, so that nothing is a pickle."""
    arrays: list[np.ndarray] = []

    def set_apart(value: np.ndarray | pl.DataFrame) -> object:
        table = isinstance(value, pl.DataFrame)
        if isinstance(value, pl.DataFrame):
            value.write_parquet(file := io.BytesIO())
            value = np.frombuffer(file.getvalue(), np.uint8)
        arrays.append(value)
        return {"table" if table else "array": f"arr_{len(arrays) - 1}"}

    call = json.dumps(
        [f"{draw.func.__module__}:{draw.func.__name__}", *draw.args], default=set_apart
    )
    np.savez_compressed(file := io.BytesIO(), *arrays, call=np.frombuffer(call.encode(), np.uint8))
    return file.getvalue()


def from_recipe(recipe: bytes) -> partial[Any]:
    arrays = np.load(io.BytesIO(recipe))

    def restored(value: dict[str, str]) -> object:
        if value.keys() == {"table"}:
            return pl.read_parquet(arrays[value["table"]].tobytes())
        return arrays[value["array"]] if value.keys() == {"array"} else value

    function, *arguments = json.loads(arrays["call"].tobytes(), object_hook=restored)
    # A study can come from anyone, and must not name other code to run.
    if not re.fullmatch(r"bte\.figures\.\w+:\w+_figure", function):
        raise InputError(f"{function[:100]!r} is none of bte's figures.")
    return partial(pkgutil.resolve_name(function), *arguments)
