"""Teammates that share a vote, and wider groups of teammates that are alike."""

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from bte.analysis.likeness import Square

Groups = Int[np.ndarray, "teammates"]
_MOST_GROUPS = 8


def copy_groups(near_copies: Bool[np.ndarray, "n n"], distance: Square) -> Groups:
    """Every two in a group are near copies, and the nearest are joined first."""
    if len(distance) < 2:
        return np.zeros(len(distance), int)
    apart = np.where(near_copies, distance / (1 + distance), 2)
    tree = scipy.cluster.hierarchy.linkage(
        scipy.spatial.distance.squareform(apart, checks=False), "complete"
    )
    return _numbered(scipy.cluster.hierarchy.fcluster(tree, 1, "distance"))


def votes(copies: Groups) -> Float[np.ndarray, "teammates"]:
    """Each group of near copies has one between them."""
    return np.asarray(1 / np.bincount(copies)[copies])


def alike_groups(copies: Groups, distance: Square) -> Groups:
    """A few groups, of which more copies of a teammate change none."""
    firsts = np.unique(copies, return_index=True)[1]
    if len(firsts) < 4:
        return copies
    tree = scipy.cluster.hierarchy.linkage(
        scipy.spatial.distance.squareform(distance[np.ix_(firsts, firsts)], checks=False), "average"
    )
    count = min(round(np.sqrt(2 * len(firsts))), _MOST_GROUPS)
    return _numbered(scipy.cluster.hierarchy.fcluster(tree, count, "maxclust")[_numbered(copies)])


def _numbered(groups: np.ndarray) -> Groups:
    return np.unique(groups, return_inverse=True)[1]
