"""What the `fast` encoder predicts at each step: the actions, or else how the observation moves."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bte.encoder.features import are_few_and_whole, principal_components, standardised
from bte.encoder.outcomes import Outcome, outcome
from bte.encoder.recipes import Recipe
from bte.encoder.sequences import Sequences
from bte.encoder.task import Task
from bte.encoder.weights import Weights
from bte.encoder.windows import Rows

_MOST_SIGNED = 48
_MOST_NUMBERS = 64
_MOST_CLASSES = 256


def reads_changes(recipe: Recipe, task: Task) -> bool:
    """A partner whose actions were not stored shows only in the observation."""
    return recipe.reads == "observations" or (task.paired and task.actions.seats == 1)


def fit_targets(recipe: Recipe, task: Task, sample: Sequences, steps: np.ndarray) -> Weights:
    fitted: Weights = {}
    if recipe.reads == "actions" and not task.actions.choices:
        taken = np.ma.masked_invalid(sample.actions[steps].astype(float))
        spread = taken.std(0).filled(0)
        fitted |= {"mean": taken.mean(0).filled(0), "spread": np.where(spread > 0, spread, 1)}
    if reads_changes(recipe, task):
        after = np.minimum(steps + 1, len(sample.times) - 1)
        after = np.where(sample.times[after] > sample.times[steps], after, steps)
        fitted |= _fit_changes(sample.frames[after] - sample.frames[steps].astype(float))
    return fitted


def _fit_changes(changes: Float[np.ndarray, "steps obs"]) -> Weights:
    """A column that moves in a few whole steps, or often rests, is a choice of three ways."""
    moving = (changes != 0).mean(0)
    columns = np.argsort(-moving, kind="stable")[: np.count_nonzero(moving)]
    few = np.array([are_few_and_whole(np.unique(changes[:, at])) for at in columns], bool)
    signed, numeric = columns[few | (moving[columns] < 0.5)][:_MOST_SIGNED], columns[~few]
    pace = np.sqrt((changes[:, numeric] ** 2).mean(0))
    mixing = np.empty((len(numeric), 0))
    if len(numeric) > _MOST_NUMBERS:
        mixing = principal_components(changes[:, numeric] / pace, _MOST_NUMBERS)
    return {"signed": signed, "numeric": numeric, "pace": pace, "mixing": mixing}


def targets(recipe: Recipe, task: Task, weights: Weights, rows: Rows) -> dict[str, Outcome]:
    """What each head predicts. `other_` heads tell of the partner, or else of the label."""
    found = {}
    if recipe.reads == "actions":
        found["action"] = _actions(task, weights, rows, slice(0, 1))
        if recipe.labels and task.actions.seats > 1:
            found["other_actions"] = _actions(task, weights, rows, slice(1, None))
    if reads_changes(recipe, task):
        change, level = _change(weights["targets"], rows), _level(weights, rows, recipe.chunk)
        if recipe.reads == "observations":
            found |= {"change": change, "level": level}
        if task.paired:
            found |= {"other_change": change, "other_level": level}
    return {name: target for name, target in found.items() if target.width}


def by_step(array: np.ndarray | Array) -> Array:
    return jnp.reshape(array, (array.shape[0] * array.shape[1], array.shape[2]))


def _actions(task: Task, weights: Weights, rows: Rows, seats: slice) -> Outcome:
    taken, real, game = by_step(rows.actions), rows.real.ravel(), task.game
    if not task.actions.choices:
        scaled = (taken - weights["targets"]["mean"]) / weights["targets"]["spread"]
        numbers = scaled.T.reshape(task.actions.seats, -1, len(real))[seats]
        return outcome(len(real), numbers=numbers.reshape(-1, len(real)), known=jnp.asarray(real))
    if (count := len(task.actions.choices)) > _MOST_CLASSES:
        # As two digits, since a head's size goes with the square of its classes.
        base, places = math.isqrt(count - 1) + 1, taken.T[seats].astype(jnp.int32)
        digits = jnp.concatenate(jnp.divmod(places, base))[:, None] == jnp.arange(base)[:, None]
        return outcome(len(real), digits & jnp.tile(places >= 0, (2, 1))[:, None] & real)
    classes = jnp.arange(count)[:, None]
    chosen = (taken.T[seats, None] == classes) & real
    if not (game and game.no_effect):
        return outcome(len(real), chosen)
    futile = game.no_effect(by_step(rows.obs))[seats]
    waited = (chosen & futile).any(1, keepdims=True) & (classes == game.wait)
    return outcome(len(real), chosen & ~futile | waited, futile)


def _change(fitted: Weights, rows: Rows) -> Outcome:
    change = (by_step(rows.following).astype(jnp.float32) - by_step(rows.obs)).T
    followed = jnp.ravel(rows.followed)
    ways = jnp.sign(change[fitted["signed"], None]) == jnp.arange(-1, 2)[:, None]
    numbers = change[fitted["numeric"]] / fitted["pace"][:, None]
    numbers = fitted["mixing"].T @ numbers if fitted["mixing"].size else numbers
    return outcome(len(followed), ways & followed, numbers=numbers, known=followed)


def _level(weights: Weights, rows: Rows, chunk: int) -> Outcome:
    """Changes miss a class that simply sits elsewhere. A level lasts, so a chunk counts as one."""
    levels = standardised(weights["features"], by_step(rows.obs)).T
    return outcome(levels.shape[1], numbers=levels, known=jnp.ravel(rows.real) / chunk)
