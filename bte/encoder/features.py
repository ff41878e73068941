"""What the `fast` encoder sees of a step, in a game that it knows nothing about."""

from itertools import combinations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Num

from bte.encoder.weights import Weights

_MOST_COLUMNS = 512
_COMPONENTS = 128
_FEW_VALUES = 16
_MOST_THRESHOLDS = 128
_MOST_COMPARED = 20
_MOST_FROM_START = 64
_RAMPS = 8


def fit_features(frames: Num[np.ndarray, "steps obs"]) -> Weights:
    """How to scale each column, and which thresholds and differences of columns to show."""
    frames, width = frames.astype(float), frames.shape[1]
    # A rare event would otherwise be scaled into a huge input.
    spread = np.maximum(frames.std(0), np.ptp(frames, axis=0) / 10)
    mean, spread = frames.mean(0), np.where(spread > 0, spread, 1)
    components, thresholds, compared = np.empty((width, 0)), [], []
    if width > _MOST_COLUMNS:
        components = principal_components((frames - mean) / spread, _COMPONENTS)
    else:
        levels = [np.unique(column) for column in frames.T]
        counted = [at for at, seen in enumerate(levels) if are_few_and_whole(seen)]
        thresholds = [(at, x) for at in counted if len(levels[at]) > 2 for x in levels[at][1:]]
        # Columns with several values are often coordinates, and a policy goes by their differences.
        compared = [at for at in counted if len(levels[at]) > 4][:_MOST_COMPARED]
    limits = np.array(thresholds[:_MOST_THRESHOLDS]).reshape(-1, 2)
    pairs = np.array(list(combinations(compared, 2)), int).reshape(-1, 2)
    return {
        "mean": mean,
        "spread": spread,
        "components": components,
        "thresholded": limits[:, 0].astype(int),
        "thresholds": limits[:, 1],
        "compared": pairs.T,
    }


def are_few_and_whole(distinct: Float[np.ndarray, "values"]) -> bool:
    return len(distinct) <= _FEW_VALUES and not (distinct % 1).any()


def principal_components(
    centred: Float[np.ndarray, "rows columns"], most: int
) -> Float[np.ndarray, "columns components"]:
    """Scaled so that each has a spread of 1, or of less where it is next to constant."""
    from sklearn.utils.extmath import randomized_svd  # Seldom needed, and slow to import.

    _, sizes, directions = randomized_svd(centred, min(most, *centred.shape), random_state=0)
    floor = max(sizes[0] / 100, 1e-6)
    return np.asarray(directions.T * np.sqrt(len(centred)) / np.maximum(sizes, floor))


def standardised(fitted: Weights, obs: Num[Array, "steps obs"]) -> Float[Array, "steps columns"]:
    values = (obs - fitted["mean"]) / fitted["spread"]
    return (values @ fitted["components"] if fitted["components"].size else values).clip(-8, 8)


def generic_features(
    fitted: Weights, obs: Num[Array, "steps obs"], first: Num[Array, "steps obs"]
) -> Float[Array, "steps features"]:
    values, columns = standardised(fitted, obs), obs.T.astype(jnp.float32)
    gaps = columns[fitted["compared"][0]] - columns[fitted["compared"][1]]
    above = (columns[fitted["thresholded"]] >= fitted["thresholds"][:, None]) - 0.5
    groups = [values, jnp.concatenate([above, gaps.clip(-1, 1), abs(gaps) / 2 - 1]).T]
    if values.shape[1] <= _MOST_FROM_START:
        groups.append((values - standardised(fitted, first)) / 2)
    return jnp.concatenate(groups, axis=1)


def clock(times: Int[Array, "steps"], longest: int) -> Float[Array, "steps clock"]:
    """Where a step lies in the episode: at the very start, on a beat, and in which eighth."""
    ramps = (times[:, None] * (_RAMPS / longest) - jnp.arange(_RAMPS)).clip(0, 1)
    marks = jnp.stack([times == 0, jnp.exp(-times / 8), times % 2 - 0.5], axis=1)
    return jnp.concatenate([marks, ramps], axis=1)


def faint_clock(times: Float[Array, "steps clock"], share: float) -> Float[Array, "steps clock"]:
    """The clock without the marks of the start, and its eighths at this share of their size."""
    return times * np.array([0, 0, 1, *[share] * _RAMPS], np.float32)
