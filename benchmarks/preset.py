"""A preset from an empty lake, as a user runs it, and then again: `demo` or `coord_ring`."""

import sys
import tempfile

from benchmarks.collect import bytes_per_step
from benchmarks.process import run_bte
from benchmarks.verdicts import verdict
from bte_storage import Lake

TARGETS = {"demo": (180, 5), "coord_ring": (1200, 25)}
"""Seconds, and bytes a step."""


def measure(preset: str, lake: str) -> None:
    most_seconds, most_bytes = TARGETS[preset]
    seconds, memory = run_bte("run", preset, "--lake", lake)
    again, _ = run_bte("run", preset, "--lake", lake)
    density = bytes_per_step(Lake(lake), preset)
    measured = f"{seconds:.0f} s, and {again:.1f} s to rerun"
    verdict(f"bte run {preset}", measured, f"{most_seconds} s", seconds < most_seconds)
    verdict("peak memory", f"{memory / 1e9:.2f} GB", "4 GB", memory < 4e9)
    verdict("shards", f"{density:.2f} bytes a step", str(most_bytes), density <= most_bytes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(sys.argv[1], sys.argv[2] if sys.argv[2:] else scratch)
