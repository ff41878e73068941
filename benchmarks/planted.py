"""How often an explanation finds a difference that was planted, and one that is not there.

python -m benchmarks.planted [STUDIES]
"""

import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from benchmarks.verdicts import at_least, verdict
from bte.analysis.explanation.choices import known_choices, learned_choices
from bte.analysis.explanation.findings import differences
from bte.analysis.explanation.sample import Sample
from bte.analysis.explanation.wording import Finding
from bte.games.vocabulary import Vocabulary, Watched

Chances = Callable[[np.ndarray, np.ndarray], np.ndarray]

STEPS, COLUMNS = 20, list("abcd")
WEIGHTS = np.random.default_rng(1).normal(size=(4, 3))


def usual(obs: np.ndarray, t: np.ndarray) -> np.ndarray:
    return softmax(obs @ WEIGHTS, axis=1)


def where(flags: np.ndarray, chances: ArrayLike, obs: np.ndarray, t: np.ndarray) -> np.ndarray:
    return np.where(flags[:, None], chances, usual(obs, t))


PLANTED: dict[str, tuple[Chances, list[str], str]] = {
    "threshold": (
        lambda obs, t: where(obs[:, 2] > 0.5, [0, 0, 1], obs, t),
        ["c"],
        "c is above 0.5",
    ),
    "late": (lambda obs, t: where(t >= 14, usual(-obs, t), obs, t), ["step"], "past step 14"),
    "often": (lambda obs, t: 0.7 * usual(obs, t) + [0.3, 0, 0], ["takes 0"], "B takes 0"),
}


def played(
    other: Chances, seed: int, episodes: int = 200, drift: float = 0, groups: int = 0
) -> tuple[Sample, np.ndarray, np.ndarray]:
    rng, side = np.random.default_rng(seed), np.arange(episodes) % 2
    unit = np.arange(episodes) % (groups or episodes)
    obs = rng.normal(size=(episodes * STEPS, 4)) + np.repeat(drift * side, STEPS)[:, None]
    t = np.tile(np.arange(STEPS), episodes)
    chances = np.stack([usual(obs, t), other(obs, t)])
    own = chances[np.repeat(side, STEPS), np.arange(len(obs))]
    if groups:  # Each recording has habits of its own.
        own = softmax(np.log(own) + rng.normal(size=(groups, 3))[np.repeat(unit, STEPS)], axis=1)
    taken = (own.cumsum(1) < rng.random((len(obs), 1))).sum(1).clip(0, 2)
    watched = Watched(obs, np.full(episodes, STEPS), np.eye(3)[taken])
    words = Vocabulary([f"takes {action}" for action in range(3)])
    sample = Sample(watched, COLUMNS, np.arange(4), words, "choices", side, unit, unit % 4 < 2, {})
    return sample, chances, taken


def explained(sample: Sample, chances: np.ndarray, taken: np.ndarray, exact: bool) -> list[Finding]:
    choices = known_choices(sample, chances, taken) if exact else learned_choices(sample, 0)
    return differences(sample, choices, "AB")


def main(studies: int) -> None:
    """Without the chances, as with them a copy is known at once."""
    for groups in (0, 20):
        found = [explained(*played(usual, n, 80, groups=groups), False) for n in range(studies)]
        share = np.mean(list(map(bool, found)))
        verdict(f"false findings, {groups} groups", f"{share:.1%}", "1%", share <= 0.02)
    for kind, (policy, features, _) in PLANTED.items():
        found = [explained(*played(policy, n), False) for n in range(studies // 10)]
        firsts = [bool(each) and each[0].features[:1] == features for each in found]
        at_least(f"{kind} comes first", float(np.mean(firsts)), 0.8)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
