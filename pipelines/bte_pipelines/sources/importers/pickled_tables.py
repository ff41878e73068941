"""A pickled pandas table, read without pandas and without running anything that the file names."""

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bte_pipelines.sources.importers.safe_pickle import PlainUnpickler, with_arrays
from bte_schemas.errors import InputError


class _Inert:
    """Stands in for any of pandas' classes and functions, and only keeps what it is given."""

    def __new__(cls, *arguments: object) -> "_Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    arguments: tuple[Any, ...]
    state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Unpickler(PlainUnpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if module.partition(".")[0] == "pandas" or (module, name) in (
            ("builtins", "slice"),
            ("__builtin__", "slice"),
        ):
            return type(name, (_Inert,), {})  # A fresh one, since a pickle can set its attributes.
        return super().find_class(module, name)


def read_pickled_table(path: Path) -> pl.DataFrame:
    try:
        with path.open("rb") as file:
            state = _Unpickler(file).load().state
        manager = state.get("_mgr") or state["_data"]
        if manager.state:
            layout = manager.state[3]["0.14.1"]
            axes, blocks = layout["axes"], [(b["values"], b["mgr_locs"]) for b in layout["blocks"]]
        else:
            axes, blocks = manager.arguments[1], [b.arguments[:2] for b in manager.arguments[0]]
        names, columns = with_arrays(axes[0].arguments[1]["data"]), dict[str, Any]()
        for values, at in blocks:
            places = (
                range(len(names))[slice(*at.arguments)]
                if isinstance(at, _Inert)
                else with_arrays(at)
            )
            columns |= dict(
                zip((names[place] for place in places), with_arrays(values), strict=True)
            )
        return pl.DataFrame([_as_series(str(name), columns[name]) for name in names])
    except Exception as error:
        reason = (
            error if isinstance(error, pickle.UnpicklingError) else "it is no plain pandas table"
        )
        raise InputError(
            f"Cannot read {path} safely: {reason}. Save it with pandas' to_csv."
        ) from error


def _as_series(name: str, values: np.ndarray) -> pl.Series:
    if values.dtype != object or all(isinstance(value, bool) for value in values):
        return pl.Series(name, values.tolist() if values.dtype == object else values)
    return pl.Series(
        name, [v if isinstance(v, str | None) else json.dumps(v) for v in values], pl.String
    )
