"""Timing the `bte` command and watching its memory."""

import contextlib
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil


@dataclass
class Usage:
    seconds: float = 0.0
    memory: int = 0
    """The peak proportional set size of the command and all its processes together."""
    stages: dict[str, "Usage"] = field(default_factory=dict)


def run_bte(*arguments: str, every: float = 3.0, **options: Any) -> Usage:
    """A stage lasts from the line of progress before its own, or longer if its bar says so."""
    began = since = time.perf_counter()
    command = [Path(sys.executable).with_name("bte"), *arguments]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True, **options)
    samples, whole, over = [0], Usage(), threading.Event()

    def sample() -> None:
        used = 0
        with contextlib.suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    used += member.memory_full_info().pss
        samples.append(used)

    def watch() -> None:
        while not over.wait(every):
            sample()

    threading.Thread(target=watch, daemon=True).start()
    counted = 0
    for line in process.stderr:
        print(line, end="", file=sys.stderr)
        now = time.perf_counter()
        sample()
        clock = re.search(r"(\d+):(\d\d):(\d\d) ", line)
        shown = 3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3]) if clock else 0
        whole.stages[line.partition(" ")[0]] = Usage(
            max(now - since, shown), max(samples[counted:])
        )
        since, counted = now, len(samples)
    over.set()
    if process.wait():
        raise SystemExit(process.returncode)
    whole.seconds, whole.memory = time.perf_counter() - began, max(samples)
    return whole
