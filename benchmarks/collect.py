"""`collect` against the baseline, the number of compiles, and the size of the lake."""

import statistics
import tempfile
from itertools import product
from pathlib import Path

import jax.monitoring

from benchmarks.baseline import foraging
from benchmarks.rates import bytes_per_step, stored_steps_per_second
from benchmarks.verdicts import verdict
from bte.games.registry import GAMES
from bte.policies.catalogue import best_response_name, bundled_policies
from bte.rollout.loop import MAX_EPISODES, roll_out, start_keys
from bte_pipelines import run
from bte_pipelines.config import settings
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_storage import Lake

GAME = GAMES["lbf_7x7"]
POLICIES = bundled_policies(GAME)


def compiles(names: list[str]) -> tuple[int, int]:
    """How many programs XLA builds for one pair of each architecture, then for all the rest."""
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))

    def count(pairs: list[tuple[str, str]]) -> int:
        events.clear()
        for teammate, partner in pairs:
            keys = start_keys(0, teammate, partner, "train", range(len(teammate)))
            roll_out(GAME, [POLICIES[teammate], POLICIES[best_response_name(partner)]], keys)
        return sum(name.endswith("backend_compile_duration") for name in events)

    one_of_each = {POLICIES[name].kind: (name, name) for name in names}
    return count(list(one_of_each.values())), count(list(product(names, names)))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, RayExecutor() as cluster:
        cluster.ray()
        lake = Lake(folder)
        names = settings.load("demo", {}, lake).config.names
        responses = [best_response_name(name) for name in names]
        networks = {"teammates": [{"name": name, "best_response": name} for name in responses]}
        baseline = foraging(
            (POLICIES[responses[2]].params, POLICIES[responses[4]].params), Path(folder)
        )
        run("demo", lake=lake, until="collect")
        stored_steps_per_second(lake, "demo", networks)
        full = {"episodes.train": MAX_EPISODES - 150}
        # In turns, so that a change in the machine's speed falls on all four alike.
        rounds = [
            (
                statistics.median(map(baseline, range(5))),
                stored_steps_per_second(lake, "demo", networks | full),
                stored_steps_per_second(lake, "demo", full),
                stored_steps_per_second(lake, "demo", networks),
            )
            for _ in range(3)
        ]
        density = bytes_per_step(lake, "demo")
    base, mlp, scripted, small = map(statistics.median, zip(*rounds, strict=True))
    first, rest = compiles(names)

    print(f"baseline: {base:,.0f} kept steps/s")
    for size, rate, target in ((MAX_EPISODES, mlp, 12), (650, small, 10)):
        measured = f"{rate:,.0f} steps/s, {rate / base:.1f}x the baseline"
        verdict(
            f"two MLPs, {size:,} episodes a pair", measured, f"{target}x", rate >= target * base
        )
    share = scripted / mlp
    verdict("scripted", f"{scripted:,.0f} steps/s, {share:.0%} of two MLPs", "70%", share >= 0.7)
    verdict(
        "compiles", f"{first} for 3 architectures, {rest} more for 64 pairs", "0 more", not rest
    )
    verdict("the demo's shards", f"{density:.2f} bytes a step", "5", density <= 5)


if __name__ == "__main__":
    main()
