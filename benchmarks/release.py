"""The command against 0.2.0's, in one sitting, and `evaluate` and `explain` against the demo.

    python -m benchmarks.release [demo] [coord_ring] [lbf_7x7]

It needs a git checkout. CPU seconds are the whole machine's, so nothing else may run.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.verdicts import verdict

RELEASE = "6dea660"
FASTER = {"demo": 2, "coord_ring": 2, "lbf_7x7": 3}
LIGHT = [
    "ls",
    "check demo",
    "select demo -k 3",
    "compare demo --by own_br",
    "replay demo seq_agent_lexi/seq_agent_lexi/test/0",
    "run demo",
]
TINY = (
    "run demo --name tiny --set episodes.val=10 --set episodes.test=20 --set "
    "teammates=[seq_agent_lexi,seq_agent_rlexi,seq_agent_col,entitled_agent] --set episodes.train="
)
EGOS = {
    "selfplay": [f"selfplay_s{seed}_{age}" for seed in range(3) for age in ("final", "mid")][:5],
    "brdiv": [f"brdiv_s{seed}_m{member}" for seed in range(2) for member in range(3)][:5],
    "responses": [f"br_for_brdiv_s{seed}_m{member}" for seed in range(2) for member in range(3)][
        :5
    ],
}


@dataclass(frozen=True)
class Version:
    """With a lake and a cache of its own, both empty at first."""

    folder: Path
    source: Path

    def cost(self, arguments: str) -> tuple[float, float]:
        """In seconds, and in CPU seconds."""
        places = [self.source / name for name in ("", "pipelines", "storage", "schemas")]
        env = {"PYTHONPATH": os.pathsep.join(map(str, places)), "XDG_CACHE_HOME": str(self.folder)}
        command = [Path(sys.executable).with_name("bte"), *arguments.split()]
        began, busy = time.perf_counter(), _cpu_seconds()
        subprocess.run(
            command, cwd=self.folder, env=os.environ | env, check=True, capture_output=True
        )
        return time.perf_counter() - began, _cpu_seconds() - busy


def _cpu_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def _released(place: Path) -> Path:
    place.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE])
    subprocess.run(["tar", "x"], cwd=place, input=archive, check=True)
    pip = ["pip", "install", "--quiet", "--no-deps", "--target", str(place), "colorcet"]
    for module in (pip, ["compileall", "-q", str(place)]):
        subprocess.run([sys.executable, "-m", *module], check=True)
    return place


def _cheaper(what: str, then: float, now: float, target: float, unit: str = "CPU s") -> None:
    measured = f"{now:.1f} against {then:.1f} {unit}, {then / now:.2f}x"
    verdict(what, measured, f"{target}x", then >= target * now)


def after_the_demo(both: list[Version], cold: float) -> None:
    egos = " ".join(f"--ego {name}={run}" for name, runs in EGOS.items() for run in runs)
    for what, arguments, most in (
        ("evaluate, 3 egos x 5 runs", f"evaluate demo {egos}", 0.2),
        ("explain", "explain demo seq_agent_lexi seq_agent_rlexi", 0.1),
    ):
        share = (seconds := both[1].cost(arguments)[0]) / cold
        verdict(what, f"{seconds:.1f} s, {share:.2f} of the demo", str(most), share <= most)
    for arguments in LIGHT:
        costs = [[version.cost(arguments)[1] for version in both] for _ in range(3)]
        _cheaper(arguments, *map(statistics.median, zip(*costs, strict=True)), 2)
    _cheaper("place", *(version.cost("place demo greedy_closest_self")[1] for version in both), 2)
    for version in both:
        version.cost(f"{TINY}80")
    _cheaper("growing a tiny study", *(version.cost(f"{TINY}160")[1] for version in both), 3)


def main(presets: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources = _released(Path(scratch, "source")), Path(__file__).parents[1]
        for preset in presets:
            both = [Version(Path(tempfile.mkdtemp(dir=scratch)), source) for source in sources]
            then, now = (version.cost(f"run {preset}")[0] for version in both)
            _cheaper(f"{preset}, whole and cold", then, now, FASTER[preset], "s")
            if preset == "demo":
                after_the_demo(both, now)


if __name__ == "__main__":
    main(sys.argv[1:] or list(FASTER))
