"""Entries of `teammates` and `partners` as people give them: with paths, globs and live objects."""

import glob
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bte_schemas.config import MAX_TEAMMATES
from bte_schemas.errors import InputError

_POLICY_KEYS = ("policy", "best_response")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z]\w*$|\.\*$")

Entry = dict[str, Any]


def is_weights_file(source: str) -> bool:
    return source.lower().endswith((".safetensors", ".onnx"))


def prepared(entries: list[Any], role: str, folder: Path, study: str) -> list[Any]:
    """With absolute paths, an entry for each match of a glob, and references for objects."""
    found: list[Any] = []
    for entry in entries:
        if isinstance(entry, str | os.PathLike) and is_weights_file(os.fspath(entry)):
            entry = {"policy": entry}
        elif _is_object(entry):
            entry = {"name": getattr(entry, "__name__", None), "policy": entry}
        if isinstance(entry, Mapping):
            found += [
                _with_references(one, role, study) for one in _each_match(dict(entry), folder)
            ]
        else:
            found.append(entry)
    return found


def prepared_egos(egos: object, folder: Path, study: str) -> dict[str, list[Any]]:
    """Each ego's runs as entries, of which it can be given one or a list."""
    if not isinstance(egos, Mapping):
        raise InputError(f"egos is {type(egos).__name__}. Give each name its list of policies.")
    found: dict[str, list[Any]] = {}
    for name, runs in egos.items():
        found[str(name)] = []
        for run in runs if isinstance(runs, list | tuple) else [runs]:
            is_entry = isinstance(run, Mapping) and "policy" in run
            # An object is kept under its entry's name, and must not take an earlier run's place.
            entry = {
                **(run if is_entry else {"policy": run}),
                "name": f"{name} {uuid.uuid4().hex[:6]}",
            }
            for each in prepared([entry], "egos", folder, study):
                found[str(name)].append({key: each[key] for key in each if key != "name"})
    return found


def reference_to(value: object, what: str, study: str) -> str:
    from bte.user_code import give  # It imports JAX, which a file of settings does not need.

    return give(value, what, study)


def _is_object(value: object) -> bool:
    return callable(value) or hasattr(value, "predict")


def _with_references(entry: Entry, role: str, study: str) -> Entry:
    def named(value: Any, what: str) -> object:
        if isinstance(value, list | dict) and not _is_object(value):
            return _mapped(value, lambda key, item: named(item, f"{what} in seat {key}"))
        return reference_to(value, what, study) if _is_object(value) else value

    who = f"of {role.removesuffix('s')} {entry.get('name')!r}"
    return entry | {key: named(entry[key], f"{key} {who}") for key in _POLICY_KEYS if key in entry}


def _mapped(value: list[Any] | dict[Any, Any], change: Any) -> object:
    if isinstance(value, dict):
        return {key: change(key, item) for key, item in value.items()}
    return [change(key, item) for key, item in enumerate(value)]


def _each_match(entry: Entry, folder: Path) -> Iterator[Entry]:
    """A match is named by the parts of its path that the wildcards stand in."""
    patterns: list[str] = []

    def anchored(value: Any, is_policy: bool, match: str | None = None) -> object:
        if isinstance(value, list | tuple | dict):
            items = list(value) if isinstance(value, tuple) else value
            return _mapped(items, lambda _, item: anchored(item, is_policy, match))
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str) or "://" in text:
            return value
        meant = (
            is_weights_file(text) if is_policy else text is not value or _LIKE_A_PATH.search(text)
        )
        path = folder / os.path.expanduser(text)  # noqa: PTH111 It leaves an unknown user as it is.
        if not meant or os.path.exists(path):  # noqa: PTH110 It takes a name that is too long.
            return str(path) if meant else value
        if _WILDCARD.search(text):
            patterns.append(text)
            return match
        # Stable-Baselines3 loads a model by its path less the suffix.
        return str(path) if is_policy or os.path.exists(f"{path}.zip") else text  # noqa: PTH110

    def with_paths(match: str | None = None) -> Entry:
        keys = [key for key in (*_POLICY_KEYS, "args") if key in entry]
        return entry | {key: anchored(entry[key], key != "args", match) for key in keys}

    plain, name = with_paths(), entry.get("name")
    if not patterns:
        policy = plain.get("policy")
        is_file = isinstance(policy, str) and is_weights_file(policy)
        yield plain | ({"name": Path(str(policy)).stem} if is_file and not name else {})
        return
    if len(set(patterns)) > 1:
        raise InputError(f"An entry has two globs, {patterns[0]} and {patterns[1]}. Keep one.")
    pattern = os.path.expanduser(patterns[0])  # noqa: PTH111
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if not 0 < len(matches) <= MAX_TEAMMATES:
        raise InputError(
            f"{folder / pattern} matches {len(matches):,} files. It must match 1 to "
            f"{MAX_TEAMMATES}."
        )
    fixed = {part for part in Path(pattern).parts if not _WILDCARD.search(part)}
    for match in matches:
        *folders, last = Path(match).parts
        own = [part for part in folders if part not in fixed]
        own += [Path(last).stem if (folder / match).is_file() else last] * (last not in fixed)
        parts = [str(name), *own] if name else own
        yield with_paths(str(folder / match)) | {"name": "_".join(parts)}
