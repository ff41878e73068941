"""Loading a user's `module:function`, with a fingerprint that changes when its source does."""

import hashlib
import importlib
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bte_schemas.errors import InputError, UnloadableCodeError

OURS = {"bte", "bte_schemas", "bte_storage", "bte_pipelines"}

_loaded: dict[str, dict[str, bytes]] = {}
_stand_ins: dict[str, tempfile.TemporaryDirectory[str]] = {}


@dataclass(frozen=True)
class UserCode:
    function: Callable[..., Any]
    fingerprint: str


def is_reference(source: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", source))


def load(reference: str, folder: str) -> UserCode:
    """Import afresh, from `folder` first, so that a long-lived process never runs an old edit.

    The fingerprint covers the module and every module that it imports from `folder`.
    """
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
        module = importlib.import_module(module_name)
        function, sources = getattr(module, function_name), _modules_from(folder)
        _loaded.setdefault(named, {}).update(
            {str(path.relative_to(folder)): path.read_bytes() for path in sources.values()}
        )
        sources[module_name] = Path(module.__file__ or "")
        digest = hashlib.sha256(reference.encode())
        for _, path in sorted(sources.items()):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    except Exception as error:
        raise UnloadableCodeError(
            f"Cannot load {reference} from {named}: {type(error).__name__}: {error}. If it is in "
            "another folder, add --set code=FOLDER."
        ) from error
    finally:
        sys.path, sys.dont_write_bytecode = before
        # Left in place, they would be taken for another folder's modules of the same names.
        for name in _modules_from(folder):
            del sys.modules[name]
        sys.modules.update(theirs)
    return UserCode(function, digest.hexdigest())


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
    found = {}
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if file and top not in OURS and not top.startswith("__"):
            path = Path(file)
            if path == Path(folder, f"{top}.py") or path.is_relative_to(Path(folder, top)):
                found[name] = path
    return found
