"""What stored studies and users' programs rest on. A value here changes only with a version."""

import hashlib
import pkgutil
import re
import subprocess
import sys

import numpy as np
import pytest

from bte.games.registry import GAMES
from bte.policies.catalogue import bundled_policies
from bte_pipelines import compare, import_episodes, run
from support import ROOT, bte, rows, user_environment

# Scripted on both seats, as a network's rounding differs between processors.
PLAYED = {
    "lbf_7x7": ["seq_agent_nearest", "greedy_closest_avg"],
    "coord_ring": ["independent_agent_0", "random"],
}
EPISODES = {
    "lbf_7x7": "250c54dfe23e2961",
    "coord_ring": "5b0d3dfdf487ca52",
    "boxnet": "d26ed00820f6b974",
}
KEYS = {
    "lbf_7x7": (
        "baseline=fe5e58 ceiling=5a6ac5 embed=bee9ac encode=723a0b metrics=199cf1 "
        "report=f1ba87 roster=3e6c1a stats=632d3c train=3a4b4d"
    ),
    "coord_ring": (
        "baseline=eed6d1 ceiling=21d3b6 embed=425603 encode=166785 metrics=903c83 "
        "report=ade1c2 roster=7e9d04 stats=e38294 train=d8227c"
    ),
    "boxnet": ("compare/condition=ff3b82 metrics=00f43d report=c746d5 spies=c31bd3"),
    "labelled": (
        "baseline=321618 compare/team=644058 embed=2bbd2c encode=a27754 metrics=fc659a "
        "report=f294c3 roster=3d71b6 stats=c731f4 train=e0b9b0"
    ),
    "unlabelled": (
        "clusters=def4ba compare/team=f2765c embed=8c9a7c encode=99481f metrics=ca63d1 "
        "report=37e9b5 roster=a3b2da stats=8b6818 train=ef95cd"
    ),
}


def collected(lake, game):
    overrides = {"episodes.test": 2}
    if game in PLAYED:
        teammates = [{"name": name, "best_response": PLAYED[game][0]} for name in PLAYED[game]]
        overrides |= {"game": game, "teammates": teammates, "episodes.train": 2, "episodes.val": 1}
    preset = "demo" if game in PLAYED else game
    run(preset, name="s", lake=lake, overrides=overrides, until="collect")


def imported(lake, labels):
    columns = {"obs": np.arange(36).reshape(6, 3, 2), "team": ["a", "b"] * 3}
    import_episodes(columns, name="s", lake=lake, no_labels=not labels)
    compare("s", "team", metrics=["length"], lake=lake)


def digest(lake):
    stored = rows(lake, "s").select("episode_id", "obs", "actions", "rewards", "terminated").rows()
    return hashlib.sha256(repr(stored).encode()).hexdigest()[:16]


def keys(lake, pinned):
    """A new stage adds a key, and must change none."""
    return " ".join(
        f"{name}={key[:6]}"
        for name, key in sorted(lake.study("s").record().keys.items())
        if f"{name}=" in pinned
    )


@pytest.mark.parametrize("game", EPISODES)
def test_played_episodes_and_their_result_keys(lake, game):
    collected(lake, game)

    assert (digest(lake), keys(lake, KEYS[game])) == (EPISODES[game], KEYS[game])


@pytest.mark.parametrize("kind", ["labelled", "unlabelled"])
def test_the_result_keys_of_an_import(lake, kind):
    imported(lake, kind == "labelled")

    assert keys(lake, KEYS[kind]) == KEYS[kind]


ALONE_AND_IN_A_BATCH = """
from dataclasses import astuple
import numpy as np
from bte.games.registry import GAMES
from bte.policies.catalogue import bundled_policies
from bte.rollout.loop import roll_out, start_keys

game, keys = GAMES["lbf_7x7"], start_keys(0, "a", "b", "train", range(1500))
pair = [bundled_policies(game)[name] for name in ("seq_agent_nearest", "br_for_seq_agent_col")]
whole = roll_out(game, pair, keys)
for first, stop in [(191, 192), (7, 700), (600, 1500)]:
    part = roll_out(game, pair, keys[first:stop])
    np.testing.assert_equal(astuple(part), astuple(whole.between(first, stop)))
"""


def test_an_episode_does_not_depend_on_its_batch_when_fully_optimised():
    """The other tests compile with less optimisation than a user's run does."""
    command = [sys.executable, "-c", ALONE_AND_IN_A_BATCH]

    subprocess.run(command, env=user_environment(XLA_FLAGS=""), check=True)


def test_the_kinds_of_stored_policies():
    kinds = {policy.kind for game in GAMES.values() for policy in bundled_policies(game).values()}

    assert kinds == {"lbf_sequential", "lbf_greedy", "lbf_entitled", "cook", "uniform", "mlp"}


@pytest.mark.parametrize(
    "name",
    [
        *(f"bte_pipelines:{name}" for name in ("run", "compare", "remove_comparison", "select")),
        *(f"bte_pipelines:{name}" for name in ("place", "replay", "InputError", "Outcome")),
        *(f"bte_pipelines:{name}" for name in ("evaluate", "explain", "export", "open_study")),
        *(f"bte_pipelines:import_{kind}" for kind in ("episodes", "jaxaht", "rplh")),
        "bte_storage:Lake",
        "bte.games.adapter:adapt",
    ],
)
def test_the_documented_python_names(name):
    assert callable(pkgutil.resolve_name(name))


def test_every_documented_command_and_option(lake):
    usage = (ROOT / "docs" / "pipeline.md").read_text().split("```")[1]

    for line in re.split(r"\n(?=bte )", usage.strip()):
        offered = bte(lake, line.split()[1], "--help").out
        assert [option for option in re.findall(r"--[\w-]+", line) if option not in offered] == []
