"""Timing the `bte` command and watching its memory."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil


def run_bte(*arguments: str, every: float = 3.0) -> tuple[float, int]:
    """Seconds, and the peak proportional set size of the command and all its processes together."""
    began, peak = time.perf_counter(), 0
    process = subprocess.Popen([Path(sys.executable).with_name("bte"), *arguments])
    root = psutil.Process(process.pid)
    while process.poll() is None:
        used = 0
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                used += member.memory_full_info().pss
        peak = max(peak, used)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(every)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - began, peak
