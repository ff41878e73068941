"""What a user's Python object holds: its weights and settings, and its random generators."""

import hashlib
import random
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

OURS = {"bte", "bte_schemas", "bte_storage", "bte_pipelines"}
_NETWORK_LIBRARIES = ("torch", "onnxruntime")


@dataclass
class Holdings:
    arrays: Any = field(default_factory=hashlib.sha256)
    settings: Any = field(default_factory=hashlib.sha256)
    """A hash of its single numbers and texts, as `arrays` is of its arrays."""
    generators: list[object] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    """The user's own that define any of it."""
    has_network: bool = False


def holdings_of(root: object, with_code: bool = False) -> Holdings:
    """Follow attributes, closures and the globals that the user's own functions name.

    A library's objects count only for their arrays, as the rest changes with its version.
    `with_code` adds the bytecode, for functions that have no file.
    """
    found, waiting = Holdings(), [(root, True)]
    seen: dict[int, object] = {}
    while waiting:
        value, theirs = waiting.pop()
        if isinstance(value, str | int | float | np.generic | None):
            # A path differs in a copy of the project.
            if theirs and not (isinstance(value, str) and value.startswith("/")):
                found.settings.update(f"{value},".encode(errors="replace"))
        # Whether two equal constants are one object differs from load to load.
        elif isinstance(value, tuple | bytes) or id(value) not in seen:
            seen[id(value)] = value
            waiting += _look_into(value, theirs, found, with_code)
    return found


def _look_into(
    value: Any, theirs: bool, found: Holdings, with_code: bool
) -> Iterator[tuple[object, bool]]:
    library = type(value).__module__.partition(".")[0]
    found.has_network |= library in _NETWORK_LIBRARIES
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random) or is_torch(
        value, "Generator"
    ):
        found.generators.append(value)
    elif (array := _as_array(value)) is not None:
        found.arrays.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    elif type(value) is dict or (isinstance(value, Mapping) and library == "collections"):
        yield from ((item, theirs) for pair in value.items() for item in pair)
    elif isinstance(value, list | tuple | np.ndarray):
        yield from (
            (item, theirs) for item in (value.flat if isinstance(value, np.ndarray) else value)
        )
    elif isinstance(value, partial):
        yield (value.func, value.args, value.keywords, vars(value)), theirs
    elif isinstance(value, MethodType):
        yield (value.__self__, value.__func__), theirs
    elif isinstance(value, FunctionType):
        if own := _is_users(value.__globals__.get("__name__"), found):
            yield list(_globals_named(value, found)), True
            yield list(_bytecode(value.__code__)) if with_code else (), True
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        yield (cells, value.__defaults__, value.__kwdefaults__, vars(value)), own
    elif isinstance(value, type):
        if _is_users(value.__module__, found):
            kept = {n: v for n, v in sorted(vars(value).items()) if callable(v) or n[:2] != "__"}
            yield (kept, value.__bases__), True
    elif is_torch(value, "nn.Module"):
        found.has_network = True
        public = {n: v for n, v in vars(value).items() if n[0] != "_" and n != "training"}
        yield [*value.parameters(), *value.buffers(), *value.children(), type(value)], False
        yield public, _is_users(type(value).__module__, found)
    elif not isinstance(value, ModuleType) and library != "logging":
        yield type(value), False
        if library == "gymnasium" and hasattr(value, "sample"):
            yield value.np_random, False  # A space makes its generator only when it is asked.
        yield getattr(value, "__dict__", ()), _is_users(type(value).__module__, found)


def _as_array(value: Any) -> np.ndarray | None:
    if is_torch(value, "Tensor"):
        return np.asarray(value.detach().cpu().double())
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(value))
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    is_array = isinstance(value, np.ndarray | jax.Array) and not value.dtype.hasobject
    return np.asarray(value) if is_array else None


def _globals_named(function: FunctionType, found: Holdings) -> Iterator[object]:
    names = sorted({name for code in _nested(function.__code__) for name in code.co_names})
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if not isinstance(value, ModuleType):
            yield value
        elif _is_users(value.__name__, found):
            yield [vars(value)[name] for name in names if name in vars(value)]
        else:
            found.has_network |= value.__name__.partition(".")[0] in _NETWORK_LIBRARIES


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _nested(constant) if isinstance(constant, CodeType) else ()


def _bytecode(outer: CodeType) -> Iterator[object]:
    for code in _nested(outer):
        yield code.co_code, code.co_names, [c for c in code.co_consts if type(c) is not CodeType]


def is_torch(value: object, kind: str) -> bool:
    """Without importing PyTorch, which only the user's code may do."""
    found: Any = sys.modules.get("torch")
    for name in kind.split(".") if found else ():
        found = getattr(found, name)
    return bool(found) and isinstance(value, found)


def _is_users(module: str | None, found: Holdings) -> bool:
    """A module that is not imported was loaded from the user's folder, or came pickled."""
    name = module or "__main__"
    # In a worker, the main module is Ray's, and what names it came from the user's script.
    file = None if name == "__main__" else getattr(sys.modules.get(name), "__file__", None)
    top = name.partition(".")[0]
    if top in OURS or top in sys.stdlib_module_names or (file and is_library_file(file)):
        return False
    found.modules.add(name)
    return True


@cache
def is_library_file(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders += [path for name in OURS for path in getattr(sys.modules.get(name), "__path__", ())]
    return file.startswith("<frozen") or any(Path(file).is_relative_to(f) for f in folders)
