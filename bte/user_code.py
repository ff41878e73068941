"""Loading a user's `module:function`, with a fingerprint that changes when its source does."""

import hashlib
import importlib
import pickle
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from bte.holdings import OURS, is_library_file
from bte.pickling import pickled
from bte_schemas.config import GIVEN, is_given
from bte_schemas.errors import InputError, UnloadableCodeError

MAX_GIVEN_BYTES = 256 * 2**20

given_objects: dict[str, bytes] = {}
"""Each pickled, by its reference. They go to the workers, and never into the lake."""
_loaded: dict[str, dict[str, bytes]] = {}
_stand_ins: dict[str, tempfile.TemporaryDirectory[str]] = {}


@dataclass(frozen=True)
class UserCode:
    function: Any
    made: Any
    """What the function returned for the `args`, or else the function."""
    fingerprint: str
    modules: Mapping[str, ModuleType] = field(default_factory=dict)

    @contextmanager
    def importable(self) -> Iterator[None]:
        """For calling it again, as `gymnasium.make` imports a module by its name each time."""
        hidden = {name: sys.modules[name] for name in self.modules if name in sys.modules}
        sys.modules.update(self.modules)
        try:
            yield
        finally:
            for name in self.modules:
                del sys.modules[name]
            sys.modules.update(hidden)


def give(value: object, what: str, study: str) -> str:
    """Keep a copy of an object as it is now, and return the reference that loads it."""
    try:
        data = pickled(value)
    except Exception as error:
        raise InputError(
            f"The {what} cannot be sent to workers ({type(error).__name__}: {error}). Put it in a "
            "file, and name it as module:function."
        ) from error
    if len(data) > MAX_GIVEN_BYTES:
        raise InputError(f"The {what} is over the limit of {MAX_GIVEN_BYTES >> 20} MiB.")
    reference = f"{GIVEN}:given_{hashlib.sha256(f'{study}/{what}'.encode()).hexdigest()[:12]}"
    given_objects[reference] = data
    return reference


def load(reference: str, folder: str, args: Mapping[str, object] | None = None) -> UserCode:
    """Import afresh, from `folder` first, so that a long-lived process never runs an old edit.

    The fingerprint covers the module and every module that it imports from `folder`.
    """
    if is_given(reference):
        return _load_given(reference, args)
    module_name, _, function_name = reference.partition(":")
    if module_name == "__main__":
        raise InputError(f"Workers cannot import {reference}. Move it to a file of its own.")
    named, folder = folder, _stand_ins[folder].name if folder in _stand_ins else folder
    theirs = {name: sys.modules.pop(name) for name in _modules_from(folder)}
    importlib.invalidate_caches()
    before = sys.path, sys.dont_write_bytecode
    try:
        # Cached bytecode is matched by the second and the size, which a quick edit can keep.
        sys.path, sys.dont_write_bytecode = [folder, *sys.path], True
        # JaxMARL, for one, prints as it is imported, and stdout is for results.
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name)
            made = _made(function := attrgetter(function_name)(module), args)
        sources = _modules_from(folder)
        modules = {name: sys.modules[name] for name in sources}
        _loaded.setdefault(named, {}).update(
            {str(path.relative_to(folder)): path.read_bytes() for path in sources.values()}
        )
        sources[module_name] = Path(module.__file__ or "")
        digest = hashlib.sha256(reference.encode())
        for _, path in sorted(sources.items()):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    except Exception as error:
        elsewhere = " If it is in another folder, add --set code=FOLDER."
        raise UnloadableCodeError(
            f"Cannot load {reference} from {named}: {describe(error)}."
            + elsewhere * (getattr(error, "name", "") == module_name.partition(".")[0])
        ) from error
    finally:
        sys.path, sys.dont_write_bytecode = before
        # Left in place, they would be taken for another folder's modules of the same names.
        for name in _modules_from(folder):
            del sys.modules[name]
        sys.modules.update(theirs)
    return UserCode(function, made, digest.hexdigest(), modules)


def _load_given(reference: str, args: Mapping[str, object] | None) -> UserCode:
    if reference not in given_objects:
        raise UnloadableCodeError(
            "This study's game or policies were given as Python objects, which a lake does not "
            "store. Pass them to bte_pipelines.run again."
        )
    try:
        function = pickle.loads(given_objects[reference])
        return UserCode(function, _made(function, args), hashlib.sha256(b"").hexdigest())
    except Exception as error:
        raise UnloadableCodeError(f"Cannot load what Python gave: {describe(error)}.") from error


def _made(function: Any, args: Mapping[str, object] | None) -> object:
    return function(**args) if args is not None and callable(function) else function


def describe(error: BaseException) -> str:
    """An exception, with the last line of the user's own that it passed through."""
    said = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}".rstrip(".: ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not (frame.filename.endswith((".pyx", "<string>")) or is_library_file(frame.filename)):
            # A worker has no copy of a notebook's cells.
            line = f": `{frame.line}`" if frame.line else ""
            return f"{said}, at {frame.filename}, line {frame.lineno}{line}"
    return said


def loaded_sources(folder: str) -> dict[str, bytes]:
    """The files that this process has loaded from a folder, by relative path."""
    return {
        name: text for name, text in _loaded.get(folder, {}).items() if _holds(folder, {name: text})
    }


def receive(folder: str, files: Mapping[str, bytes]) -> None:
    """Load these from now on, if the folder does not hold the same on this machine."""
    if _holds(folder, files):
        _stand_ins.pop(folder, None)
    elif not (folder in _stand_ins and _holds(_stand_ins[folder].name, files)):
        _stand_ins[folder] = tempfile.TemporaryDirectory(prefix="bte-code-")
        for name, text in files.items():
            path = Path(_stand_ins[folder].name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)


def _holds(folder: str, files: Mapping[str, bytes]) -> bool:
    paths = {Path(folder, name): text for name, text in files.items()}
    return all(path.is_file() and path.read_bytes() == text for path, text in paths.items())


def _modules_from(folder: str) -> dict[str, Path]:
    """The modules that are found through `folder` itself, not in an environment below it."""
    found, present = {}, {path.name.removesuffix(".py") for path in Path(folder).glob("*")}
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if file and top not in OURS and not top.startswith("__"):
            # PyTorch brings thousands of modules, and a path takes long to make.
            if top not in present:
                continue
            path = Path(file)
            if path == Path(folder, f"{top}.py") or path.is_relative_to(Path(folder, top)):
                found[name] = path
    return found
