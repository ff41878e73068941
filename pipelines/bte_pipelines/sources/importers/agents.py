"""One episode's values by agent, or by any other key, as one array by step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


def transposed(dicts: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    """From a list of dicts to a dict of lists, with None for what one lacks."""
    keys = dict.fromkeys(key for each in dicts for key in each)
    return {key: [each.get(key) for each in dicts] for key in keys}


def by_key(steps: Any) -> Mapping[Any, Any] | None:
    """Whether it has a dict for each step or steps for each key, or None if neither."""
    if isinstance(steps, Mapping):
        return steps
    keyed = isinstance(steps, list | tuple) and steps and isinstance(steps[0], Mapping)
    return transposed(steps) if keyed else None


def _leaves(steps: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    if (parts := by_key(steps)) is None:
        yield name, np.asarray(steps)
        return
    for key, part in parts.items():
        yield from _leaves(part, f"{name}_{key}" if name else str(key))


def joined_observations(steps: Any) -> tuple[np.ndarray, list[str] | None]:
    """Every agent's numbers side by side, and their names if there were keys."""
    leaves = list(_leaves(steps))
    flat = [a.reshape(len(a), -1) if a.size and a.ndim else a.ravel()[:0] for _, a in leaves]
    if not leaves[0][0]:
        return flat[0], None
    names = [
        f"{name}_{at}" if array.ndim > 1 else name
        for (name, array), rows in zip(leaves, flat, strict=True)
        for at in range(rows.shape[-1])
    ]
    return np.hstack(flat), names


def by_seat(steps: Any, order: dict[Any, int]) -> Any:
    """Actions, rewards or flags with a seat axis, where they were by key. New keys join `order`."""
    if (parts := by_key(steps)) is None:
        return steps
    places = {key: order.setdefault(key, len(order)) for key in parts}
    parts = {key: parts[key] for key in sorted(parts, key=places.__getitem__)}
    each = [
        own.tolist() if isinstance(own, np.ndarray) else [np.asarray(x).tolist() for x in own]
        for key, own in parts.items()
        if key != "__all__"
    ]
    if any(isinstance(value, list) for own in each for value in own):
        each = [[v if isinstance(v, list | None) else [v] for v in own] for own in each]
    return list(map(list, zip(*each, strict=True)))


def plain_values(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): plain_values(item) for key, item in value.items()} or None
    if isinstance(value, list | tuple):
        return list(map(plain_values, value))
    return value.tolist() if hasattr(value, "tolist") else value
