"""Arrays that hold all the episodes' steps, end to end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bte_pipelines.sources.importers.columns import LENGTHS, TRUNCATED
from bte_pipelines.sources.importers.nesting import first_array, row_count
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.padding import checked_lengths
from bte_schemas.errors import InputError

_STARTS = "episode_starts"


def joined_lengths(
    columns: Mapping[str, Any], given_as: Mapping[str, str], origin: Origin
) -> np.ndarray | None:
    """Each episode's steps, where all the episodes' steps are in one array."""
    obs = first_array(columns["obs"])
    if not hasattr(obs, "ndim") or obs.dtype == object:
        return None
    ends = _ends(columns, given_as, len(obs), obs.ndim > 2)
    if LENGTHS in columns:
        lengths = checked_lengths(columns[LENGTHS], given_as[LENGTHS], origin)
        if obs.ndim > 2 and len(lengths) == len(obs):
            return None
        if len(obs) in (lengths.sum(), lengths.sum() + len(lengths)):
            return lengths
    elif ends is not None:
        return np.diff(np.union1d(np.flatnonzero(ends), len(obs) - 1), prepend=-1)
    elif obs.ndim > 2:
        return None
    raise InputError(
        f"`obs` in {origin} is (steps, width), so it needs `lengths` beside it that add up to its "
        f"{len(obs):,} steps, or `dones`."
    )


def _ends(
    columns: Mapping[str, Any], given_as: Mapping[str, str], rows: int, could_be_episodes: bool
) -> np.ndarray | None:
    """The rows that end an episode, if the rows are steps."""
    names = [n for n in ("terminated", TRUNCATED, _STARTS) if hasattr(columns.get(n), "ndim")]
    flags = {
        n: np.reshape(columns[n][:], (rows, -1)) != 0
        for n in names
        if row_count(columns[n]) == rows
    }
    if not flags:
        return None
    ends = np.any([np.roll(f.all(1), -1 * (n == _STARTS)) for n, f in flags.items()], 0)
    # A flag for each episode is called `terminated`, and an episode's flags differ along its row.
    by_row = all(f.shape[1] > 1 or given_as[n] != "terminated" for n, f in flags.items())
    level = all((f.any(1) == f.all(1)).all() for f in flags.values())
    are_steps = by_row and level and ends[-1] and ends.mean() <= 0.5
    return np.asarray(ends) if are_steps or not could_be_episodes else None


def episodes_of(values: Any, ends: np.ndarray, joined: bool) -> Any:
    if isinstance(values, Mapping):
        each = {key: episodes_of(own, ends, joined) for key, own in values.items()}
        return [dict(zip(each, own, strict=True)) for own in zip(*each.values(), strict=True)]
    some = values[ends[0] : ends[-1]]
    return np.split(np.asarray(some), ends[1:-1] - ends[0]) if joined else some
