"""Which of an episode's stored steps are real, from a source's lengths or mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Int

from bte_pipelines.sources.importers.columns import LENGTHS, MASK, is_scalar
from bte_pipelines.sources.importers.origin import Origin
from bte_schemas.errors import InputError

Spans = Int[np.ndarray, "episodes 2"]
"""Each episode's first real step, and the one after its last."""

_REMEDY = "If it means something else, rename it."


def real_steps(
    columns: Mapping[str, object], given_as: Mapping[str, str], origin: Origin, padded: np.ndarray
) -> Spans | None:
    """Each episode's real steps among the `padded` that it holds, if the source says which."""
    spans = _of_mask(columns.get(MASK), given_as.get(MASK, MASK), origin, padded)
    if LENGTHS not in columns:
        return spans
    name, given = given_as[LENGTHS], columns[LENGTHS]
    lengths = checked_lengths(
        np.full(len(padded), given) if is_scalar(given) else given, name, origin
    )
    if len(lengths) != len(padded) or (lengths > padded).any():
        raise InputError(f"`{name}` in {origin} does not match the size of `obs`. {_REMEDY}")
    if spans is None:
        return np.stack([0 * lengths, lengths], axis=1)
    disagree = pl.Series(np.diff(spans)[:, 0] != lengths)
    origin.refuse_any(disagree, f"has another `{name}` than its `{given_as[MASK]}` marks")
    return spans


def checked_lengths(given: object, name: str, origin: Origin) -> Int[np.ndarray, "episodes"]:
    lengths = np.asarray(given)
    numbers = lengths.ndim == 1 and lengths.dtype.kind in "iuf"
    if not (numbers and (lengths >= 0).all() and not (lengths % 1).any()):
        raise InputError(f"`{name}` in {origin} must be each episode's number of steps. {_REMEDY}")
    return lengths.astype(int)


def _of_mask(mask: Any, name: str, origin: Origin, padded: np.ndarray) -> Spans | None:
    """Only a flag for each step, or for each seat at each step, is taken to mark padding."""
    if is_scalar(mask) or len(mask) != len(padded):
        return None
    flags: list[np.ndarray] = []
    for given, size in zip(mask, padded, strict=True):
        if is_scalar(given) or len(given) != size or not size or not np.isin(given, (0, 1)).all():
            return None
        flags.append(np.asarray(np.reshape(given, (size, -1)).any(1)))
    if not any(episode[0] for episode in flags):  # As in PyTorch, where true marks the padding.
        flags = [~episode for episode in flags]
    if all(episode[:-1].all() and not episode[-1] for episode in flags):
        return None  # As in many PPO buffers, where it is false at an episode's last step.
    for number, episode in enumerate(flags):
        if np.diff(episode, prepend=False, append=False).sum() > 2:
            raise InputError(f"{origin.episode(number)} has a gap in its `{name}`. {_REMEDY}")
    return np.array([(episode.argmax(), episode.argmax() + episode.sum()) for episode in flags])
