"""A preset from an empty lake, as a user runs it, and then again: demo, coord_ring or boxnet."""

import sys
import tempfile

from benchmarks.process import Usage, run_bte
from benchmarks.rates import bytes_per_step
from benchmarks.verdicts import verdict
from bte_storage import Lake

SECONDS = {"demo": 180, "coord_ring": 1200, "boxnet": 120}
BYTES_A_STEP = {"demo": 5, "coord_ring": 25}


def print_stages(usage: Usage) -> None:
    for name, stage in usage.stages.items():
        print(f"{name:<10} {stage.seconds:6.1f} s {stage.memory / 1e9:5.2f} GB", flush=True)


def measure(preset: str, lake: str) -> None:
    first, again = (run_bte("run", preset, "--lake", lake) for _ in range(2))
    print_stages(first)
    measured = f"{first.seconds:.0f} s, and {again.seconds:.1f} s to rerun"
    verdict(f"bte run {preset}", measured, f"{SECONDS[preset]} s", first.seconds < SECONDS[preset])
    verdict("peak memory", f"{first.memory / 1e9:.2f} GB", "4 GB", first.memory < 4e9)
    if most := BYTES_A_STEP.get(preset):
        density = bytes_per_step(Lake(lake), preset)
        verdict("shards", f"{density:.2f} bytes a step", str(most), density <= most)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(sys.argv[1], sys.argv[2] if sys.argv[2:] else scratch)
