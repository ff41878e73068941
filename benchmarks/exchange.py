"""Every importer and exporter through the command at two sizes, and a CSV file against polars."""

import json
import multiprocessing
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.process import Usage, run_bte
from benchmarks.verdicts import verdict

_LENGTH, _WIDTH, _BLOCK = 100, 8, 1_000_000
_POLARS = "import polars, sys; polars.scan_csv(sys.argv[1]).sink_parquet(sys.argv[2])"


def _steps(first: int, count: int) -> pl.DataFrame:
    rng, at = np.random.default_rng(first), np.arange(first, first + count)
    seen = {f"x{n}": rng.normal(size=count).round(4) for n in range(_WIDTH)}
    return pl.DataFrame({"episode": at // _LENGTH, "step": at % _LENGTH, **seen}).with_columns(
        action=rng.integers(0, 6, count),
        reward=rng.random(count).round(2),
        policy=pl.format("p{}", pl.col("episode") % 10),
    )


def steps(folder: Path, count: int) -> None:
    with (folder / "log.csv").open("wb") as file:
        for first in range(0, count, _BLOCK):
            _steps(first, min(count - first, _BLOCK)).write_csv(file, include_header=not first)


def episodes(folder: Path, count: int) -> None:
    rows = _steps(0, count).with_columns(obs=pl.concat_list("^x.$"))
    whole = rows.group_by("episode").agg("obs", "action", "reward", pl.first("policy"))
    whole.drop("episode").write_parquet(folder / "episodes.parquet", row_group_size=1000)


def lerobot(folder: Path, count: int) -> None:
    for part in ("meta", "data"):
        (folder / part).mkdir()
    sizes = {"observation.state": _WIDTH, "action": 2}
    features = {name: {"dtype": "float32", "shape": [size]} for name, size in sizes.items()}
    info = {"codebase_version": "v3.0", "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info))
    pl.DataFrame({"task_index": [0], "task": ["walk"]}).write_parquet(folder / "meta/tasks.parquet")
    _steps(0, count).select(
        pl.concat_list("^x.$").alias("observation.state"),
        action=pl.concat_list("x0", "x1"),
        episode_index="episode",
        frame_index="step",
        task_index=0,
    ).write_parquet(folder / "data/file-000.parquet")


def overcooked(folder: Path, count: int) -> None:
    def state(step: int) -> str:
        cooks = [{"position": [x, 1 + step % 2], "orientation": [0, -1]} for x in (1, 3)]
        return json.dumps({"players": cooks, "objects": [], "timestep": step})

    pl.DataFrame({"state": map(state, range(count)), "cur_gameloop": range(count)}).with_columns(
        joint_action=pl.lit('[[0, 1], "interact"]'),
        layout=pl.lit('["XXPXX", "O  2O", "X1  X", "XDXSX"]'),
        layout_name=pl.lit("cramped_room"),
        trial_id=pl.col("cur_gameloop") // 400,
    ).write_csv(folder / "trials.csv")


def jaxaht(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    played = [
        {
            name: rng.integers(0, 2, _LENGTH)
            for name in ("actions", "ai_actions", "rewards", "dones")
        }
        | {
            "obs": rng.integers(0, 7, (_LENGTH, 15)),
            "agent_type": f"a{n % 9}",
            "session_id": n // 4,
        }
        for n in range(count // _LENGTH)
    ]
    (folder / "trajectories.pkl").write_bytes(pickle.dumps(played))


_LARGE: dict[Callable[[Path, int], None], int] = {
    steps: 10_000_000,
    episodes: 2_000_000,
    lerobot: 2_000_000,
    overcooked: 200_000,
    jaxaht: 2_000_000,
}


def _timed(what: str, count: int, *arguments: object) -> Usage:
    used = run_bte(*map(str, arguments), every=0.25, stdout=subprocess.DEVNULL)
    print(f"{what}, {count:,} steps: {used.seconds:.1f} s, {used.memory / 1e9:.2f} GB", flush=True)
    return used


def _seconds(command: Sequence[object]) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - began


def measure(make: Callable[[Path, int], None], count: int, folder: Path) -> Usage:
    (source := folder / "source").mkdir()
    # Apart, so that what making it leaves in memory slows nothing that is timed.
    maker = multiprocessing.get_context("spawn").Process(target=make, args=(source, count))
    maker.start()
    maker.join()
    kind, lake = make.__name__, ("--lake", folder / "lake")
    used = _timed(f"import {kind}", count, "import", kind, source, "--name", "s", *lake)
    if make is steps:
        # Again, as watching its memory takes a share of the two cores that polars would not lose.
        log, command = source / "log.csv", Path(sys.executable).with_name("bte")
        ours = [command, "import", "steps", log, "--name", "s", "--replace", *lake]
        theirs = [sys.executable, "-c", _POLARS, log, folder / "log.parquet"]
        ratio = statistics.median(_seconds(ours) / _seconds(theirs) for _ in range(3))
        measured = f"{ratio:.1f}x polars' time, on {log.stat().st_size / 1e9:.2f} GB"
        if count == _LARGE[steps]:
            verdict("a CSV file", measured, "3x", ratio <= 3)
        else:
            print(measured)
    if make is episodes:
        for to in ("huggingface", "minari"):
            _timed(f"export to {to}", count, "export", "s", folder / to, "--to", to, *lake)
        _timed("import minari", count, "import", "minari", folder / "minari", "--name", "m", *lake)
    for made in folder.iterdir():
        shutil.rmtree(made) if made.is_dir() else made.unlink()
    return used


def main() -> None:
    """With a number, it imports only a CSV file of so many rows."""
    with tempfile.TemporaryDirectory() as folder:
        for count in map(int, sys.argv[1:]):
            peak = measure(steps, count, Path(folder)).memory
            verdict("memory", f"{peak / 1e9:.2f} GB", "1.5 GB", peak < 1.5e9)
        for make, count in {} if sys.argv[1:] else _LARGE.items():
            for size in (count // 10, count):
                measure(make, size, Path(folder))


if __name__ == "__main__":
    main()
