"""Made-up teammates whose exact likelihoods and distances are known. Only their actions differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax


@dataclass(frozen=True)
class Family:
    obs: np.ndarray
    actions: np.ndarray
    played: np.ndarray
    log_likelihoods: np.ndarray
    """Of each episode under each teammate."""
    gaps: np.ndarray
    """Each episode's mean squared Hellinger distance from each teammate."""

    @property
    def columns(self) -> dict[str, Any]:
        names = [f"t{number:02}" for number in self.played]
        return {"obs": self.obs, "actions": self.actions, "teammate": names}

    @property
    def distance(self) -> np.ndarray:
        sides = np.array([self.gaps[self.played == t].mean(0) for t in np.unique(self.played)])
        return np.sqrt((sides + sides.T).clip(0) / 2)


def _sampled(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.random((*chances.shape[:-1], 1)) > chances.cumsum(-1)[..., :-1]).sum(-1)


def _discrete(
    obs: np.ndarray,
    chances: np.ndarray,
    rng: np.random.Generator,
    actions: np.ndarray | None = None,
) -> Family:
    """`chances` is by teammate, episode, step and action. Teammates take turns at the episodes."""
    played = np.arange(len(obs)) % len(chances)
    own = chances[played, np.arange(len(obs))]
    actions = _sampled(own, rng) if actions is None else actions
    taken = np.take_along_axis(chances, actions[None, ..., None], -1)[..., 0]
    gaps = 1 - np.sqrt(chances * own).sum(-1)
    return Family(obs, actions, played, np.log(taken).sum(-1).T, gaps.mean(-1).T)


def _places(count: int, rng: np.random.Generator) -> np.ndarray:
    """Points in a plane, on a jittered grid so that no two are the same."""
    grid = np.stack(np.divmod(np.arange(count), 3), axis=1) + rng.uniform(-0.2, 0.2, (count, 2))
    return grid - grid.mean(0)


def linear(seed: int, gap: float, each: int = 200, steps: int = 40, after: int = 0) -> Family:
    """Six softmax policies of continuous states. They are one policy before step `after`."""
    rng = np.random.default_rng(seed)
    obs, (common, *ways) = rng.normal(size=(6 * each, steps, 6)), rng.normal(0, 0.5, (3, 6, 5))
    own = np.einsum("kd,dfa,etf->keta", gap * _places(6, rng), ways, obs)
    return _discrete(
        obs, softmax(obs @ common + own * (np.arange(steps) >= after)[:, None], -1), rng
    )


def late(seed: int, gap: float) -> Family:
    return linear(seed, gap, each=100, steps=300, after=225)


def tabular(seed: int, gap: float, each: int = 200) -> Family:
    """Six tables over a 4 x 4 grid of whole-numbered states."""
    rng = np.random.default_rng(seed)
    obs, (common, *ways) = rng.integers(0, 4, (6 * each, 40, 2)), rng.normal(size=(3, 4, 4, 4))
    tables = softmax(common + np.tensordot(gap * _places(6, rng), ways, 1), -1)
    return _discrete(obs, tables[:, obs[..., 0], obs[..., 1]], rng)


def sticky(seed: int, gap: float, each: int = 200) -> Family:
    """Four teammates take each action as often, and differ in how often they repeat the last."""
    rng, repeats = np.random.default_rng(seed), (gap * np.arange(4) / 3).clip(0, 0.95)
    played, actions = np.arange(4 * each) % 4, rng.integers(0, 4, (4 * each, 60))
    for step in range(1, 60):
        again = rng.random(len(played)) < repeats[played]
        actions[again, step] = actions[again, step - 1]
    pull = repeats[:, None, None, None] * (np.arange(60) > 0)[:, None]
    chances = pull * np.eye(4)[np.roll(actions, 1, axis=1)] + (1 - pull) / 4
    return _discrete(rng.normal(size=(len(played), 60, 3)), chances, rng, actions)


def continuous(seed: int, gap: float, each: int = 200) -> Family:
    """Six Gaussian policies with three numbers an action."""
    rng, spread = np.random.default_rng(seed), 0.5
    obs, (common, *ways) = rng.normal(size=(6 * each, 30, 5)), rng.normal(0, 0.5, (3, 5, 3))
    own = np.einsum(
        "kd,deta->keta", gap * _places(6, rng) / 2, np.tanh(obs @ np.array(ways)[:, None])
    )
    means, played = np.tanh(obs @ common) + own, np.arange(len(obs)) % 6
    centre = means[played, np.arange(len(obs))]
    actions = rng.normal(centre, spread)
    gaps = -np.expm1(-((means - centre) ** 2).sum(-1) / (8 * spread**2))
    fits = -((actions - means) ** 2).sum((2, 3)) / (2 * spread**2)
    return Family(obs, actions, played, fits.T, gaps.mean(-1).T)


def neural(seed: int, gap: float, each: int = 200) -> Family:
    """Six tanh networks whose first layers differ, on states of both counts and measurements."""
    rng, shape = np.random.default_rng(seed), (6 * each, 50, 4)
    obs = np.concatenate([rng.integers(-2, 3, shape), rng.uniform(-2, 2, shape)], axis=2)
    (common, *ways), last = rng.normal(0, 0.35, (3, 8, 16)), rng.normal(0, 0.6, (16, 6))
    first = common + np.tensordot(gap * _places(6, rng), ways, 1)
    return _discrete(obs, softmax(np.tanh(obs @ first[:, None]) @ last, -1), rng)


def careless(seed: int, gap: float, each: int = 200) -> Family:
    """Five teammates follow one rule, and differ in how often they act at random instead."""
    rng, slips = np.random.default_rng(seed), (0.05 + gap * np.arange(5) / 4)[:, None, None, None]
    obs = rng.normal(size=(5 * each, 60, 4))
    return _discrete(obs, (1 - slips) * np.eye(4)[obs.argmax(-1)] + slips / 4, rng)


def hidden_parameter(seed: int, each: int = 300) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """Three labels, of which `t00` varies. With each episode's parameter and its estimate."""
    rng = np.random.default_rng(seed)
    obs, (common, way, *own) = rng.normal(size=(3 * each, 60, 6)), rng.normal(0, 0.5, (5, 6, 5))
    played = np.arange(len(obs)) % 3
    parameter = rng.uniform(-1, 1, len(obs)) * (played == 0)
    base, varied = obs @ (common + np.array(own)[played]), obs @ way
    actions = _sampled(softmax(base + parameter[:, None, None] * varied, -1), rng)
    grid = np.linspace(-1, 1, 21)
    chances = softmax(base + grid[:, None, None, None] * varied, -1)
    fits = np.log(np.take_along_axis(chances, actions[None, ..., None], -1)).sum((2, 3))
    columns = {"obs": obs, "actions": actions, "teammate": [f"t{t:02}" for t in played]}
    return columns, parameter, grid @ softmax(fits, 0)


def noise(seed: int, episodes: int = 600) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    return {
        "obs": rng.normal(size=(episodes, 40, 6)),
        "actions": rng.integers(0, 5, (episodes, 40)),
    }


FAMILIES: dict[str, Callable[[int, float], Family]] = {
    family.__name__: family
    for family in (linear, tabular, sticky, continuous, late, neural, careless)
}
