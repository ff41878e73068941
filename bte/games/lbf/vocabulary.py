"""Foraging in words: which food is where, and which the teammate goes for."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int

from bte.games.lbf.rules import DOWN, LEFT, LOAD, RIGHT, UP
from bte.games.vocabulary import Situation, Trait, Vocabulary, Watched

_WAYS = {"above": (0, -1), "below": (0, 1), "left of": (1, -1), "right of": (1, 1)}
_FAR = 1000

Foods = Int[np.ndarray, "steps foods 3"]


def _pieces(watched: Watched) -> tuple[Foods, np.ndarray, np.ndarray]:
    pieces = watched.obs.astype(np.int16).reshape(len(watched.obs), -1, 3)
    return pieces[:, :-2], pieces[:, -2:-1], pieces[:, -1:]


def _apart(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(abs(one - other)[..., :2].sum(-1))


def _leading(
    foods: Foods, me: np.ndarray, other: np.ndarray
) -> dict[str, Bool[np.ndarray, "steps foods"]]:
    """For each way to name a food, the ones that it names."""
    orders = {
        "the top-most food": foods[..., 0],
        "the bottom-most food": -foods[..., 0],
        "the left-most food": foods[..., 1],
        "the right-most food": -foods[..., 1],
        "the nearest food": _apart(foods, me),
        "the farthest food": -_apart(foods, me),
        "the food nearest its partner": _apart(foods, other),
    }
    if (foods[..., 2].max(1) > np.where(foods[..., 2], foods[..., 2], _FAR).min(1)).any():
        orders |= {"the lowest-level food": foods[..., 2], "the highest-level food": -foods[..., 2]}
    costs = {name: np.where(foods[..., 2], order, _FAR) for name, order in orders.items()}
    return {name: cost == cost.min(1, keepdims=True) for name, cost in costs.items()}


def _situations(watched: Watched) -> Iterator[Situation]:
    foods, me, other = _pieces(watched)

    def stated(subject: str, state: str, flags: np.ndarray) -> Situation:
        name = f"{subject} {state}".replace("the ", "")
        return Situation(name, f"{subject} is {state}", f"{subject} is not {state}", flags)

    for who, agent in (("it", me), ("its partner", other)):
        yield stated(who, "beside a food", (_apart(foods, agent) == 1).any(1))
    things = {
        name: np.take_along_axis(foods, named.argmax(1)[:, None, None], 1)
        for name, named in _leading(foods, me, other).items()
    }
    for name, thing in (things | {"its partner": other}).items():
        yield stated(name, "beside it", _apart(thing, me)[:, 0] == 1)
        for way, (axis, sign) in _WAYS.items():
            yield stated(name, f"{way} it", sign * (thing - me)[:, 0, axis] > 0)
    left = (foods[..., 2] > 0).sum(1)
    yield Situation(
        "food eaten", "a food has been eaten", "no food has been eaten", left < foods.shape[1]
    )
    yield Situation("last food", "one food is left", "several foods are left", left == 1)


def _traits(watched: Watched) -> Iterator[Trait]:
    """It goes for the first food that it tries to load, or else the one that it ends nearest."""
    foods, me, other = _pieces(watched)
    apart, first = np.where(foods[..., 2], _apart(foods, me), _FAR), watched.starts
    tries = (watched.taken[:, LOAD] == 1) & (apart == 1).any(1)
    last = (first + watched.lengths - 1)[watched.episode]
    then = apart[np.minimum.reduceat(np.where(tries, np.arange(len(tries)), last), first)]
    sought = then == then.min(1, keepdims=True)
    for name, named in _leading(foods[first], me[first], other[first]).items():
        went = (sought & named).any(1).astype(float)
        phrase = f"goes for {name} first in"
        yield Trait(f"{name[4:]} first", phrase, went, "of episodes", "share", "first food")
    away = _apart(me, other)[:, 0].astype(float)
    yield Trait(
        "distance to partner", "keeps a mean of", watched.means(away), "cells from its partner"
    )


VOCABULARY = Vocabulary(
    ("waits", "moves up", "moves down", "moves left", "moves right", "loads"),
    _situations,
    _traits,
    {UP: (-1, 0), DOWN: (1, 0), LEFT: (0, -1), RIGHT: (0, 1)},
)
