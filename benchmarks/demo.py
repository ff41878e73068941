"""The demo from an empty lake, as a user runs it, and then again."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.verdicts import verdict

LIMIT_SECONDS = 180


def seconds_to_run(lake: str) -> float:
    began = time.perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name("bte"), "run", "demo", "--lake", lake], check=True
    )
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as lake:
        first, again = seconds_to_run(lake), seconds_to_run(lake)
    measured = f"{first:.0f} s, and {again:.1f} s to rerun"
    verdict("bte run demo", measured, f"{LIMIT_SECONDS} s", first < LIMIT_SECONDS)


if __name__ == "__main__":
    main()
