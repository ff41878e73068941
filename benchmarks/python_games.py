"""`collect` in Python environments, on two workers, against a plain loop in one process."""

import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import polars as pl
import torch

from benchmarks.verdicts import verdict
from bte_pipelines import run
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_storage import Lake

_LOOP_STEPS, _COLLECTED_STEPS, _ROUNDS = 12_000, 130_000, 3
_TARGETS = {"NumPy": 1.6, "PyTorch": 5.0}


def foraging() -> Any:
    return gymnasium.make("lbforaging:Foraging-8x8-2p-3f-v3")


def spread() -> Any:
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


GAMES = {"lbforaging": (foraging, 15, 6, 50), "mpe2 spread": (spread, 18, 5, 25)}


def numpy_policy(width: int, actions: int, seed: int) -> Callable[..., np.ndarray]:
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0, 0.2, (width, 64)), rng.normal(0, 0.2, (64, actions))

    def act(obs: np.ndarray, legal: np.ndarray) -> np.ndarray:
        weights = np.exp(np.tanh(obs @ first) @ second) * legal
        return weights / weights.sum()

    return act


def torch_policy(width: int, actions: int, seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    linear, tanh = torch.nn.Linear, torch.nn.Tanh
    return torch.nn.Sequential(
        linear(width, 64), tanh(), linear(64, 64), tanh(), linear(64, actions)
    )


def plain_loop(make: Callable[[], Any], policy: Any, actions: int) -> float:
    """Steps a second, keeping each step in a list and writing nothing."""
    env, rng, legal, kept = make(), np.random.default_rng(0), np.ones(actions, bool), []

    def choose(obs: np.ndarray) -> int:
        if isinstance(policy, torch.nn.Module):
            return int(
                torch.distributions.Categorical(logits=policy(torch.as_tensor(obs))).sample()
            )
        return int(rng.choice(actions, p=policy(obs, legal)))

    began = time.perf_counter()
    with torch.no_grad():
        while len(kept) < _LOOP_STEPS:
            obs, over = env.reset(seed=len(kept))[0], False
            while not over:
                if isinstance(obs, dict):
                    taken: Any = {agent: choose(own) for agent, own in obs.items()}
                    following, reward, *_ = env.step(taken)
                    over = not env.agents
                else:
                    following, reward, over, *_ = env.step(taken := tuple(map(choose, obs)))
                kept.append((obs, taken, reward))
                obs = following
    return len(kept) / (time.perf_counter() - began)


def collected(lake: Lake, make: Callable[[], Any], policies: list[Any], length: int) -> float:
    """A whole `collect` into a new study, with its checks of the game and the Parquet write."""
    pipeline = {
        "game": make,
        "teammates": [{"name": f"p{at}", "policy": policy} for at, policy in enumerate(policies)],
        "episodes": {"train": _COLLECTED_STEPS // length // 4, "val": 10, "test": 10},
    }
    began = time.perf_counter()
    outcome = run(pipeline, name=f"s{len(lake.studies())}", lake=lake, until="collect")
    seconds = time.perf_counter() - began
    return outcome.table("episodes").select(pl.sum("length")).collect().item() / seconds


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.environ["BTE_EXECUTOR"] = "ray"
    with tempfile.TemporaryDirectory() as folder, RayExecutor() as cluster:
        cluster.ray()
        for name, (make, width, actions, length) in GAMES.items():
            for kind, policy in {"NumPy": numpy_policy, "PyTorch": torch_policy}.items():
                policies = [policy(width, actions, seed) for seed in range(2)]
                ours = partial(collected, Lake(folder), make, policies)
                ours(_COLLECTED_STEPS // 8)  # So that the workers have started, and imported.
                rounds = [
                    (plain_loop(make, policies[0], actions), ours(length)) for _ in range(_ROUNDS)
                ]
                base, rate = map(statistics.median, zip(*rounds, strict=True))
                measured = f"{rate:,.0f} steps/s, {rate / base:.2f}x the loop's {base:,.0f}"
                verdict(
                    f"{name}, {kind}", measured, f"{_TARGETS[kind]}x", rate >= _TARGETS[kind] * base
                )


if __name__ == "__main__":
    main()
