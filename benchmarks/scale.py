"""`lbf_7x7` at a tenth of its size and whole, and what is asked of its million episodes."""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.maps import judge
from benchmarks.preset import print_stages
from benchmarks.process import run_bte
from benchmarks.verdicts import verdict
from bte.analysis.pairs import pair_statistics
from bte_storage import Lake
from bte_storage.sql import query

PRESET = "lbf_7x7"
TENTH = ["--set=episodes.train=190", "--set=episodes.val=5", "--set=episodes.test=10"]
PER_PAIR = """
    SELECT teammate, partner, count(*), avg(episode_return), stddev(episode_return), avg(length),
           stddev(length), avg(terminated::INT)
    FROM episodes GROUP BY ALL
"""


def median_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def runs(lake: str) -> None:
    whole = run_bte("run", PRESET, "--lake", lake)
    print_stages(whole)
    # One epoch, since memory is what is compared, and later epochs repeat the first.
    tenth = run_bte("run", PRESET, "--lake", lake, "--name=tenth", "--set=train.epochs=1", *TENTH)
    print_stages(tenth)
    verdict("whole run", f"{whole.seconds:.0f} s", "1,500 s", whole.seconds < 1500)
    ratio = whole.stages["collect"].seconds / tenth.stages["collect"].seconds
    verdict("collect, ten times the episodes", f"{ratio:.1f}x", "11x", ratio <= 11)
    for name, usage in whole.stages.items():
        growth = usage.memory / tenth.stages[name].memory
        measured = f"{usage.memory / 1e9:.2f} GB, {growth:.2f}x"
        verdict(f"{name} memory", measured, "4 GB, 1.5x", growth <= 1.5 and usage.memory < 4e9)
    seconds = whole.stages["ceiling"].seconds
    verdict("ceiling", f"{seconds:.0f} s", "180 s", seconds < 180)
    judge(Lake(lake), PRESET)


def questions(lake: str) -> None:
    opened = Lake(lake)
    for engine, work in {
        "polars": lambda: pair_statistics(opened.table(PRESET, "episodes")),
        "DuckDB": lambda: query(opened.views(PRESET), PER_PAIR),
    }.items():
        seconds = median_seconds(work)
        verdict(f"per-pair statistics in {engine}", f"{seconds:.2f} s", "1 s", seconds < 1)
    page(Path(lake, PRESET, "report.html"))
    for stage in ("metrics", "compare"):
        (opened.study(PRESET).folder / "results" / stage).clear()
    used = run_bte("compare", PRESET, "--by=own_br", "--lake", lake, every=1)
    measured = f"{used.seconds:.0f} s and {used.memory / 1e9:.2f} GB, with its metrics"
    verdict("compare", measured, "60 s, 4 GB", used.seconds < 60 and used.memory < 4e9)


def page(file: Path) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))

        def load() -> None:
            (tab := browser.new_page()).goto(file.absolute().as_uri())
            tab.wait_for_selector("body[data-ready]")
            tab.close()

        seconds, size = median_seconds(load), file.stat().st_size / 1e6
    measured = f"{size:.1f} MB, with every plot drawn in {seconds:.1f} s"
    verdict("report", measured, "15 MB, 3 s", size < 15 and seconds < 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        runs(folder := sys.argv[1] if sys.argv[1:] else scratch)
        questions(folder)
