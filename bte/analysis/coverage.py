"""How near every teammate is to one of a chosen few."""

import math
from itertools import combinations

import numpy as np

from bte.analysis.likeness import Square

_MOST_SUBSETS_TRIED = 2000


def best_cover(distance: Square, k: int) -> list[int]:
    """The k that leave the least mean distance from a teammate to its nearest chosen one."""
    n = len(distance)

    def gap(chosen: list[int]) -> float:
        return float(distance[chosen].min(0).mean())

    def completed(chosen: list[int]) -> list[int]:
        gaps = np.minimum(distance, distance[chosen].min(0, initial=np.inf)).mean(1)
        gaps[chosen] = np.inf
        return [*chosen, int(gaps.argmin())]

    if math.comb(n, k) <= _MOST_SUBSETS_TRIED:
        return min(map(list, combinations(range(n), k)), key=gap)
    best: list[int] = []
    for _ in range(k):
        best = completed(best)
    while True:
        swapped = min((completed([m for m in best if m != out]) for out in best), key=gap)
        if gap(swapped) >= gap(best) - 1e-12:
            return sorted(best)
        best = swapped


def coverage(distance: Square, chosen: list[int]) -> float:
    """0 is as good as one teammate picked at random, and 1 leaves nobody at any distance."""
    return _covered(distance, distance[chosen].min(0).mean())


def random_coverage(distance: Square, k: int) -> float:
    """The exact mean over all subsets of k."""
    n = len(distance)
    is_nearest = [math.comb(n - rank, k - 1) / math.comb(n, k) for rank in range(1, n + 1)]
    return _covered(distance, np.sort(distance, axis=1).mean(0) @ is_nearest)


def _covered(distance: Square, gap: float) -> float:
    return float(1 - gap / distance.mean()) if distance.any() else 1.0
