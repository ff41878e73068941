"""What several test files need."""

import contextlib
import io
import ipaddress
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import psutil

from bte.games.registry import GAMES
from bte.policies.catalogue import bundled_policies
from bte_pipelines.cli import main

ROOT = Path(__file__).parents[1]
BTE = str(Path(sys.executable).with_name("bte"))
LBF = GAMES["lbf_7x7"]
POLICIES = bundled_policies(LBF)

SECRET = "s3cret-that-must-not-be-stored"
ODD_NAME = '<b>O\'Neil</b>/$x$ [red],"é"'
SMALL = {
    "teammates": [
        "seq_agent_lexi",
        "seq_agent_rlexi",
        {"name": ODD_NAME, "policy": "entitled_agent"},
    ],
    "episodes.train": 120,
    "episodes.val": 20,
    "episodes.test": 30,
    "train.epochs": 3,
}
TINY = {
    "teammates": ["seq_agent_lexi", "seq_agent_col"],
    "episodes.train": 37,
    "episodes.val": 3,
    "episodes.test": 5,
}


@dataclass
class Reply:
    code: int
    out: str
    err: str


def bte(lake, *arguments):
    """Run the command in this process, so that it shares the tests' Ray."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = ["bte", *map(str, arguments), "--lake", lake.url]
    with patch("sys.argv", argv), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    return Reply(code, out.getvalue(), err.getvalue())


def user_environment(**extra):
    """Without what the tests' own Ray has set, which would hide a missing setting."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "BTE_"))}
    return kept | {"BTE_EXECUTOR": "ray"} | extra


def written(lake, pattern="**/*"):
    """When each file was written."""
    paths = Path(lake.url).glob(pattern)
    kept = (p for p in paths if p.is_file() and {".lock", ".verified"}.isdisjoint(p.parts))
    return {path: path.stat().st_mtime_ns for path in kept}


def rows(lake, study="demo", table="episodes"):
    return lake.table(study, table).sort("episode_id").collect()


def assignments(overrides):
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


def addresses(process):
    """Both ends of every socket of the process and its descendants."""
    family = {member.pid for member in [process, *process.children(recursive=True)]}
    links = (link for link in psutil.net_connections() if link.pid in family)
    seen = {end.ip for link in links for end in (link.laddr, link.raddr) if end}
    return {ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in seen}


def copy_study(source, target, name="demo"):
    folder = source.study(name).folder
    for file in folder.files():
        if not file.startswith("."):
            target.place(name).folder.publish(file, folder.read(file))


def rooms():
    """`new` is worse by 1 in both rooms, but mostly plays in the easy one."""
    counts = {("new", "easy"): 80, ("new", "hard"): 20, ("old", "easy"): 20, ("old", "hard"): 80}
    return pl.DataFrame(
        {
            "method": method,
            "room": room,
            "episode_return": 5.0 * (room == "easy")
            - (method == "new")
            + (-1) ** i / 2
            + (i // 10 % 2 - 0.5) / 4,
        }
        for (method, room), n in counts.items()
        for i in range(n)
    )


def whole_episodes_of(lake, study):
    """Each as a dict, in the source's order, with `obs` an array that ends with the final one."""
    episodes = lake.table(study, "episodes").collect()
    episodes = episodes.sort("source_index" if "source_index" in episodes.columns else "episode_id")
    dtype, rows = lake.study(study).record().obs.dtype, episodes.to_dicts()
    for row in rows:
        frames = filter(None, [*row["obs"], row["final_obs"]])
        row["obs"] = np.array([np.frombuffer(frame, dtype) for frame in frames])
    return rows
