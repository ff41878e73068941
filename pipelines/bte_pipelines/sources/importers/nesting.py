"""Finding the columns in nested dicts and lists, and their sizes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bte_pipelines.sources.importers.agents import by_key, transposed
from bte_pipelines.sources.importers.array_files import PICKLED
from bte_pipelines.sources.importers.columns import is_scalar

_NUMBERED = re.compile(r"(?:episode|ep|demo|traj|trajectory|rollout)[_ -]?(\d+)", re.IGNORECASE)


def unwrapped(given: Any) -> Any:
    """The episodes of a file that keeps them under one key, or each under a numbered one."""
    if not isinstance(given, Mapping) or {"obs", "observations"} & {*given}:
        return given
    for key in {"episodes", "trajectories", "data"} & {*given}:
        if isinstance(given[key], Mapping | list):
            return unwrapped(given[key])
    numbers = {key: _NUMBERED.fullmatch(str(key)) for key in given}
    if given and all(numbers.values()):
        return [given[key] for _, key in sorted((int(n[1]), k) for k, n in numbers.items() if n)]
    return given


def with_its_steps(episode: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    if not episode or (steps := by_key(episode.get("steps"))) is None:
        return episode
    return {key: value for key, value in episode.items() if key != "steps"} | {**steps}


def by_column(given: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Columns that are by agent, from agents that each have their columns."""
    agents = {
        k: v for k, v in given.items() if isinstance(v, Mapping) and {"obs", "observations"} & {*v}
    }
    if not agents or {"obs", "observations"} & {*given}:
        return given
    columns = {
        name: dict(zip(agents, each, strict=True))
        for name, each in transposed([*agents.values()]).items()
    }
    return {key: value for key, value in given.items() if key not in agents} | columns


def first_array(values: Any) -> Any:
    while isinstance(values, Mapping):
        values = next(iter(values.values()), None)
    return values


def row_count(values: Any) -> int | None:
    """None for a note about the whole file."""
    first = first_array(values)
    return (
        None
        if first is PICKLED or is_scalar(first) or not hasattr(first, "__len__")
        else len(first)
    )


def depth_of(values: Any) -> int:
    first = first_array(values)
    if hasattr(first, "ndim") and first.dtype != object:
        return int(first.ndim)
    return 0 if is_scalar(first) else 1 + depth_of(next((v for v in first if v is not None), None))


def byte_count(values: Any) -> int:
    if isinstance(values, Mapping):
        return sum(map(byte_count, values.values()))
    return int(np.prod(values.shape)) * values.dtype.itemsize if hasattr(values, "ndim") else 0
