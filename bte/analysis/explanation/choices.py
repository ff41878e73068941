"""What each of two sides would choose in the same states: from their policies, or else learned."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from bte.analysis.explanation.sample import Sample

_MOST_STEPS, _MOST_VALUES = 60_000, 8_000_000
_MOST_FITTED_VALUES = 1_200_000
_TREES = 24
_SURE_OF_THE_SIDE = 0.02

ByChoice = Float[np.ndarray, "steps choices"]


@dataclass(frozen=True)
class Choices:
    """`lead` and `apart` are noisy when learned, but their sums over those of `weight` are not."""

    steps: Int[np.ndarray, "steps"]
    """Those of the sample's that are used."""
    features: Float[np.ndarray, "steps features"]
    taken: ByChoice
    expected: Float[np.ndarray, "2 steps choices"]
    lead: ByChoice
    """How much more the first side takes each choice."""
    apart: Float[np.ndarray, "steps"]
    """The chance that they choose differently, or their distance in standard deviations."""
    weight: Float[np.ndarray, "steps"]
    spread: Float[np.ndarray, "choices"]
    """The unit of `lead`."""
    exact: bool


def known_choices(
    sample: Sample, chances: Float[np.ndarray, "2 all choices"], taken: Int[np.ndarray, "all"]
) -> Choices:
    steps = _some_steps(sample, taken >= 0)
    expected = chances[:, steps].astype(float)
    lead, count = expected[0] - expected[1], chances.shape[2]
    lead[abs(lead) < 1e-5] = 0
    apart, done = abs(lead).sum(1) / 2, np.eye(count)[taken[steps]]
    ones = np.ones(len(steps)), np.ones(count)
    return Choices(steps, sample.features(steps), done, expected, lead, apart, *ones, exact=True)


def learned_choices(sample: Sample, seed: int) -> Choices:
    """Nie and Wager's R-learner: side against choice, less what the state says of both.

    So sides that choose alike in states that differ show no difference. No episode's figures come
    from a model that was fitted to it, and none of the models is fitted to one that is held out.
    """
    steps = _some_steps(sample, ~np.isnan(sample.watched.taken).all(1))
    features, episode = sample.features(steps), sample.watched.episode[steps]
    taken = sample.watched.taken[steps].astype(float)
    taken = np.where(np.isnan(taken), np.nan_to_num(np.nanmean(taken, 0)), taken)
    spread = np.ones(taken.shape[1]) if sample.kind == "choices" else taken.std(0).clip(1e-12)
    first, searched = sample.side[episode] == 0, ~sample.held_out[episode]
    fold = np.zeros(len(steps), int)
    for side in (first, ~first):
        fold[side & searched] = (
            np.unique(sample.unit[episode][side & searched], return_inverse=True)[1] % 2
        )
    fold[~searched] = -1
    known = (features - np.nan_to_num(features[:1])).astype(np.float32)
    known = np.where(np.isnan(features), np.float32(-1e30), known)
    both = _cross_fitted(known, np.column_stack([taken / spread, first]), None, fold, 10, seed)
    usual, share = both[:, :-1], both[:, -1].clip(_SURE_OF_THE_SIDE, 1 - _SURE_OF_THE_SIDE)
    surprise = first - share
    lead, weight = (taken / spread - usual) * surprise[:, None], surprise**2
    gap = _cross_fitted(known, lead / weight[:, None], weight, fold, 25, seed)
    if sample.kind == "choices":
        direction = np.sign(gap) / 2
    else:
        direction = gap / np.linalg.norm(gap, axis=1, keepdims=True).clip(1e-12)
    expected = np.stack([usual + (1 - share[:, None]) * gap, usual - share[:, None] * gap]) * spread
    expected = expected.clip(0, 1) if sample.kind == "choices" else expected
    apart = (lead * direction).sum(1)
    return Choices(steps, features, taken, expected, lead, apart, weight, spread, exact=False)


def _some_steps(sample: Sample, acted: Bool[np.ndarray, "all"]) -> Int[np.ndarray, "steps"]:
    most = min(_MOST_STEPS, _MOST_VALUES // len(sample.feature_names))
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(acted))[:most])


def _cross_fitted(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    fold: np.ndarray,
    leaf: int,
    seed: int,
) -> np.ndarray:
    """Each fold's predictions come from the other. The steps of neither get the mean of both."""
    from sklearn.ensemble import RandomForestRegressor

    found, rng = np.zeros(targets.shape), np.random.default_rng(seed)
    for own in (0, 1):
        fitted = rng.permutation(np.flatnonzero(fold == own))[
            : _MOST_FITTED_VALUES // max(features.shape[1], 100)
        ]
        if not len(fitted):
            continue
        forest = RandomForestRegressor(
            _TREES, min_samples_leaf=leaf, max_features=0.3, n_jobs=-1, random_state=seed % 2**32
        )
        wanted = targets[fitted] if targets.shape[1] > 1 else targets[fitted, 0]
        forest.fit(features[fitted], wanted, None if weights is None else weights[fitted])
        others = fold != own
        predicted = forest.set_params(n_jobs=1).predict(features[others]).reshape(others.sum(), -1)
        found[others] += predicted * np.where(fold[others] < 0, 0.5, 1)[:, None]
    return found
