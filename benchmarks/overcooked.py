"""Coordination Ring's `collect` against the baseline, and a full-size S5 against its products."""

import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.baseline import cooking
from benchmarks.rates import stored_steps_per_second
from benchmarks.verdicts import verdict
from bte.games.registry import GAMES
from bte.policies.catalogue import bundled_policies
from bte.policies.policy import Policy
from bte.rollout.loop import max_episodes, roll_out, start_keys
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_storage import Lake

RING = GAMES["coord_ring"]
POLICIES = bundled_policies(RING)
NAMES = list(GAMES["coord_ring"].learned)[:6]


def full_size_s5() -> Policy:
    """JaxAHT's default sizes. The weights are random, which changes no episode's length here."""
    trunk = [
        "encoder_0",
        "encoder_1",
        *(f"action_body_layers_{k}" for k in range(3)),
        "action_decoder",
    ]
    shapes = dict(zip(trunk, pairwise([650, 128, 128, 1024, 1024, 1024, 6]), strict=True))
    params = {}
    for layer in ("s5/layers_0", "s5/layers_1"):
        shapes |= {f"{layer}/{name}": (128, 128) for name in ("write", "read", "out1", "out2")}
        params |= {f"{layer}/{name}": np.ones(128) for name in ("skip", "norm/scale", "norm/bias")}
        params[f"{layer}/decay"] = np.full((2, 64), 0.5)
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        params[f"{name}/kernel"] = rng.normal(0, shape[0] ** -0.5, shape)
        params[f"{name}/bias"] = np.zeros(shape[1])
    return Policy("s5", {name: array.astype(np.float32) for name, array in params.items()})


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def s5_rates() -> tuple[float, float]:
    """Steps a second in a rollout, and of the partner's products alone at that batch size."""
    partner, steps = full_size_s5(), max_episodes(RING) * RING.time_limit
    kernels = [jnp.asarray(array) for name, array in partner.params.items() if "kernel" in name]

    @jax.jit
    def products(kernels: list[jax.Array], inputs: list[jax.Array]) -> Any:
        def step(inputs: list[jax.Array], _: None) -> Any:
            outputs = [x @ kernel for x, kernel in zip(inputs, kernels, strict=True)]
            # Each feeds its next input, or the compiler would lift the product out of the loop.
            return [
                x.at[0, 0].set(y[0, 0] * 1e-9) for x, y in zip(inputs, outputs, strict=True)
            ], None

        return jax.lax.scan(step, inputs, length=steps // RING.slots)[0]

    inputs = [jnp.ones((RING.slots, len(kernel))) for kernel in kernels]
    keys = start_keys(0, "a", "b", "train", range(max_episodes(RING)))
    rounds = [
        (
            steps / seconds(lambda: roll_out(RING, [POLICIES[NAMES[0]], partner], keys).lengths),
            steps / seconds(lambda: products(kernels, inputs)),
        )
        for _ in range(3)
    ]
    rollout, alone = map(statistics.median, zip(*rounds[1:], strict=True))
    return rollout, alone


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, RayExecutor() as cluster:
        cluster.ray()
        lake, overrides = Lake(folder), {"teammates": NAMES}
        baseline = cooking((POLICIES[NAMES[2]].params, POLICIES[NAMES[5]].params), Path(folder))
        stored_steps_per_second(lake, "coord_ring", overrides)
        rounds = [
            (baseline(seed), stored_steps_per_second(lake, "coord_ring", overrides))
            for seed in range(2)
        ]
    base, ours = map(statistics.median, zip(*rounds, strict=True))
    measured = f"{ours:,.0f} steps/s, {ours / base:.1f}x the baseline's {base:,.0f}"
    verdict("two MLPs", measured, "15x", ours >= 15 * base)
    rollout, alone = s5_rates()
    measured = f"{rollout:,.0f} steps/s, {rollout / alone:.0%} of its products' {alone:,.0f}"
    verdict("a full-size S5 partner", measured, "70%", rollout >= 0.7 * alone)


if __name__ == "__main__":
    main()
