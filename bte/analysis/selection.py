"""A few teammates that rank partners as the whole roster does.

Each stands for the teammates nearest to it, and weighs as many. Covering the roster's behaviour
is not enough for that, as a teammate can be typical and yet suit no partner but its own.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bte.analysis.coverage import best_cover, coverage, random_coverage
from bte.analysis.likeness import Square

Returns = Float[np.ndarray, "n partners"]

MOST_FITTED = 12
"""A larger set ranks well by its coverage alone."""
_LARGE_ROSTER, _MOST_CHOSEN_OF_LARGE = 128, 20
"""Finding a set takes time with the square of the roster, and the cube of the set."""
_FEWEST_PARTNERS = 3
_COVERAGE_WEIGHT = 3
_COPY = 0.25
"""Of the mean distance. A second pick that near to another is never worth its place."""
_FOLDS = 8
_RANDOM_SETS = 300


class Selection(NamedTuple):
    chosen: list[int]
    stand_ins: Int[np.ndarray, "n"]
    """For each teammate, the chosen one that stands for it."""
    tau: float | None
    """Kendall's, between the set's and the roster's rankings of partners that did not choose it."""
    random_tau: float | None


def selections(distance: Square, returns: Returns, seed: int) -> Iterator[Selection]:
    """A selection of each size from 1. Only partners that played with every teammate count."""
    n, returns = len(distance), returns[:, np.isfinite(returns).all(0)]
    most = n if n <= _LARGE_ROSTER else _MOST_CHOSEN_OF_LARGE
    covers, partners = [best_cover(distance, k) for k in range(1, most + 1)], returns.shape[1]
    if partners < _FEWEST_PARTNERS or not (order := _order(returns.mean(0))).any():
        yield from (Selection(c, stand_ins(distance, c), None, None) for c in covers)
        return
    # Each two partners are put in order by the set that was chosen without them.
    folds, held_out = np.arange(partners) % _FOLDS, np.zeros((n, partners, partners), np.int8)
    for first, second in combinations(np.unique(folds), 2):
        held = np.isin(folds, (first, second))
        for k, chosen in enumerate(_fitted(distance, returns[:, ~held], covers)):
            scores = returns[stand_ins(distance, chosen)][:, held].mean(0)
            held_out[k][np.ix_(held, held)] = _order(scores)
    rng = np.random.default_rng(seed)
    shuffles = [rng.permutation(n) for _ in range(_RANDOM_SETS)]
    for k, chosen in enumerate(_fitted(distance, returns, covers), 1):
        # A random set gets the better of equal weights and the weights that ours has.
        drawn = [(shuffle[:k], stand_ins(distance, shuffle[:k])) for shuffle in shuffles]
        taus = [[_tau(_order(returns[rows].mean(0)), order) for rows in each] for each in drawn]
        tau, random_tau = _tau(held_out[k - 1], order), float(np.mean(taus, 0).max())
        yield Selection(chosen, stand_ins(distance, chosen), tau, random_tau)


def stand_ins(distance: Square, chosen: Sequence[int] | np.ndarray) -> Int[np.ndarray, "n"]:
    nearest = np.asarray(chosen)[distance[chosen].argmin(0)]
    nearest[chosen] = chosen
    return np.asarray(nearest)


def _fitted(distance: Square, returns: Returns, covers: list[list[int]]) -> Iterator[list[int]]:
    """Each cover, with members swapped while that brings its scores nearer to the roster's.

    Coverage stays above a random set's, and still grows with the size.
    """
    errors = returns - returns.mean(1, keepdims=True)
    errors -= errors.mean(0)
    spread, least = np.square(errors).mean(), -np.inf
    for chosen in covers:
        if len(chosen) <= MOST_FITTED and spread > 1e-18 and distance.any():
            least = max(least, random_coverage(distance, len(chosen)))
            chosen = _swapped(distance, errors / np.sqrt(spread), chosen, least)
            least = coverage(distance, chosen)
        yield chosen


def _swapped(distance: Square, errors: Returns, chosen: list[int], least: float) -> list[int]:
    distance, n, k = distance / distance.mean(), len(distance), len(chosen)

    def costs(kept: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The set's cost with each teammate as its last member, and which are allowed."""
        far = distance[kept].min(0, initial=np.inf)
        theirs = errors[stand_ins(distance, kept)] if kept else 0 * errors
        taken, gaps = distance < far, np.minimum(distance, far).mean(1)
        error = (theirs.sum(0) - taken @ theirs + taken.sum(1)[:, None] * errors) / n
        cost = k * np.square(error).mean(1) + _COVERAGE_WEIGHT * gaps
        return cost, (far > _COPY) & (1 - gaps >= least)

    # Ties in distance could otherwise swap two members back and forth.
    for _ in range(n * k):
        best, gain = chosen, 1e-9
        for out in chosen:
            cost, allowed = costs(kept := [member for member in chosen if member != out])
            new = int(np.where(allowed, cost, np.inf).argmin())
            if allowed[new] and cost[out] - cost[new] > gain:
                best, gain = sorted([*kept, new]), cost[out] - cost[new]
        if best is chosen:
            break
        chosen = best
    return chosen


def _order(scores: Float[np.ndarray, "partners"]) -> Int[np.ndarray, "partners partners"]:
    return np.asarray((scores[:, None] > scores).astype(np.int8) - (scores[:, None] < scores))


def _tau(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Kendall's tau-b, from the order of each two. SciPy's would need one ranking of them all."""
    untied = np.count_nonzero(ours) * np.count_nonzero(theirs)
    return float((ours * theirs).sum() / np.sqrt(untied)) if untied else 0.0
