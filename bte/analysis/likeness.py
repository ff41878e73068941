"""How far apart teammates are, and which are the same."""

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

ALIKE_DISTANCE = 0.15
ALIKE_SEPARABILITY = 0.6
"""Two teammates cannot be told apart when they are within both of these."""

Square = Float[np.ndarray, "n n"]


def between_each_two(
    sums: Float[np.ndarray, "n partners n"],
    counts: Int[np.ndarray, "n partners"],
    owned: Bool[np.ndarray, "n partners"],
) -> Square:
    """For each two teammates, the mean over their own episodes of a figure about the other.

    `sums` adds the figure up for each pair that played, and `owned` marks a teammate's own partner.
    Only the two teammates' partners count, so no third teammate can move the result. Where a
    teammate never met those, all its partners count. Both teammates weigh the same.
    """
    theirs = _partners_that_count(counts, owned)
    sides, episodes = (sums * theirs).sum(1), (counts[..., None] * theirs).sum(1)
    means, known = sides / np.maximum(episodes, 1), (episodes > 0).astype(int)
    return np.asarray((means + means.T) / np.maximum(known + known.T, 1))


def _partners_that_count(counts: np.ndarray, owned: np.ndarray) -> Bool[np.ndarray, "n partners n"]:
    theirs = owned[:, :, None] | owned.T
    return np.asarray(theirs | ~(theirs & (counts[..., None] > 0)).any(1, keepdims=True))


def certainty(
    log_likelihoods: Float[np.ndarray, "episodes n"], played: Int[np.ndarray, "episodes"]
) -> Float[np.ndarray, "episodes n"]:
    """The chance of a right guess between the teammate who played and each other one."""
    return np.asarray(scipy.special.expit(abs(_leads(log_likelihoods, played))))


def hits(
    log_likelihoods: Float[np.ndarray, "episodes n"], played: Int[np.ndarray, "episodes"]
) -> Float[np.ndarray, "episodes n"]:
    """Whether that guess was right, for likelihoods that may be too sure of themselves."""
    return np.asarray((1 + np.sign(_leads(log_likelihoods, played))) / 2)


def _leads(log_likelihoods: np.ndarray, played: np.ndarray) -> np.ndarray:
    return np.asarray(np.take_along_axis(log_likelihoods, played[:, None], 1) - log_likelihoods)


def estimated_groups(
    distance: Square,
    hit_sums: Float[np.ndarray, "n partners n"],
    counts: Int[np.ndarray, "n partners"],
    owned: Bool[np.ndarray, "n partners"],
) -> tuple[Square, Int[np.ndarray, "n"]]:
    """The separability, NaN where episodes are lacking, and `groups` that allow for its noise."""
    separability = between_each_two(hit_sums, counts, owned)
    episodes = (counts[..., None] * _partners_that_count(counts, owned)).sum(1)
    fewer = np.minimum(episodes, episodes.T)
    least = np.where(fewer > 0, separability - 0.5 / np.sqrt(np.maximum(2 * fewer, 1)), 1)
    return np.where(fewer > 0, separability, np.nan), groups(distance, least)


def unlikeness(distance: np.ndarray, separability: np.ndarray) -> np.ndarray:
    """A measure that is at most 1 for two teammates that cannot be told apart."""
    return np.maximum(distance / ALIKE_DISTANCE, (separability - 0.5) / (ALIKE_SEPARABILITY - 0.5))


def groups(distance: Square, separability: Square) -> Int[np.ndarray, "n"]:
    """Every two in a group are alike, so a chain of small steps cannot join two that differ."""
    if len(distance) < 2:
        return np.ones(len(distance), int)
    tree = scipy.cluster.hierarchy.linkage(
        scipy.spatial.distance.squareform(unlikeness(distance, separability), checks=False),
        "complete",
    )
    return np.asarray(scipy.cluster.hierarchy.fcluster(tree, 1, "distance"))


def cluster_tree(distance: Square) -> np.ndarray:
    return np.asarray(
        scipy.cluster.hierarchy.linkage(
            scipy.spatial.distance.squareform(distance, checks=False),
            "average",
            optimal_ordering=True,
        )
    )


def exact_likeness(
    sums: Float[np.ndarray, "2 n partners n"],
    counts: Int[np.ndarray, "n partners"],
    owned: Bool[np.ndarray, "n partners"],
) -> tuple[Square, Square]:
    """Distances and separabilities, from each pair's summed squared gaps and certainties."""
    gap, separability = (between_each_two(figure, counts, owned) for figure in sums)
    return np.sqrt(gap.clip(0, 1)), separability
