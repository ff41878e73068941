"""Studies of other people's games and policies: partners, seats, growth and faults."""

import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import toy_games
from bte_pipelines import InputError, compare, place, replay, run, select
from bte_pipelines.config import settings
from support import ROOT, bte, rows, written

FEW = {"train": 12, "val": 3, "test": 5}
POLICIES = """
import numpy as np
def slow(obs, legal): return np.array([1.0, 2, 0])[: len(legal)] + 0 * int(obs["at"])
def quick(obs, legal): return np.array([1.0, 2, 9])[: len(legal)] + 0 * int(obs["at"])
def longest(obs, legal): return int(np.flatnonzero(legal)[-1])
def always(action): return lambda obs, legal: action
def fragile(obs, legal):
    if obs["noise"][0, 0] > 0.997:
        raise ValueError("too noisy")
    return np.ones(len(legal))
"""


@pytest.fixture
def walk(lake, tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests" / "toy_games.py", tmp_path / "toys.py")
    (tmp_path / "mine.py").write_text(POLICIES)
    monkeypatch.chdir(tmp_path)

    def walk(*teammates, until="collect", name="s", **keys):
        entries = [{"name": teammate, "policy": f"mine:{teammate}"} for teammate in teammates]
        pipeline = {"game": "toys:Walk", "teammates": entries, "episodes": FEW} | keys
        return run(pipeline, name=name, lake=lake, until=until)

    return walk


def test_a_python_study_grows_to_what_it_would_have_been_and_is_repaired(walk, lake):
    walk("slow", episodes=FEW | {"train": 5})
    before = written(lake, "s/episodes/**/*")
    walk("slow", "quick")
    walk("quick", "slow", name="whole")
    grown = rows(lake, "s")
    assert before.items() <= written(lake, "s/episodes/**/*").items()
    next(iter(before)).unlink()

    run("s", lake=lake, until="collect")

    assert grown.equals(rows(lake, "whole"))
    assert grown.equals(rows(lake, "s"))
    assert bte(lake, "check", "s").code == 0
    nulls = "SELECT count(*) FILTER (actions[1] IS NULL) > 0 AS idle FROM steps"
    assert bte(lake, "sql", "s", nulls, "--format=csv").out.split() == ["idle", "true"]


def test_the_exact_distance_counts_only_the_turns_on_which_a_teammate_acts(walk, lake):
    outcome = walk("slow", "quick", until="ceiling", partners=["random"])

    def gap(at):
        both = np.array([[1.0, 2, 0], [1, 2, 9]]) * (np.arange(3) + at <= 4)
        return 1 - np.sqrt(both / both.sum(1, keepdims=True)).prod(0).sum()

    steps = rows(lake, "s", "steps").filter(pl.col("episode_id").str.contains("/test/"))
    turns = steps.filter(pl.col("actions").list.first().is_not_null())
    gaps = turns.with_columns(gap=np.array([gap(obs[0]) for obs in turns["obs"]]))
    expected = gaps.group_by("episode_id").agg(pl.mean("gap"))["gap"].mean() ** 0.5
    assert len(turns) < len(steps)
    assert outcome.table("distances").collect()["distance"][1] == pytest.approx(expected, 1e-5)


def test_fixed_partners_fill_each_seat_and_reach_the_report(walk, lake):
    partners = [
        {"name": "mixed", "policy": {"ann": "mine:longest", 2: "mine:slow"}},
        {"name": "listed", "policy": ["mine:slow", "mine:longest"]},
    ]
    keys = {"partners": partners, "seat": "bob", "train": {"epochs": 1}}

    walk("slow", "quick", until="report", **keys)

    first = rows(lake, "s").select("partner", ann=pl.col("actions").list.first().list.get(1))
    assert dict(first.group_by("partner").agg(pl.min("ann")).rows()) == {"mixed": 2, "listed": 0}
    said = bte(lake, "run", "s").out
    assert "The chances of listed and mixed are not known, so there is no ceiling" in said
    assert "Mean returns run from" in said
    assert "own" not in said.replace("known", "")
    assert len(compare("s", "partner", lake=lake).table("conditions").collect())
    assert len(place("s", "mine:quick", lake=lake).table("placed").collect()) == 200
    made = bte(lake, "place", "s", "mine:always", "--arg", "action=1")
    assert "not how like" in made.out
    assert "copy" not in made.out
    assert select("s", 2, lake=lake)["k"] == 2


def test_a_scripts_own_objects_are_the_same_in_a_worker(ray_executor, lake, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "/home/me/script.py", raising=False)
    script = {"__name__": "__main__"}
    exec("PUSH = 1\ndef push(obs, legal): return PUSH * int(obs[2] > 0)", script)

    pipeline = {"game": toy_games.cart, "teammates": [script["push"]], "episodes": FEW}
    run(pipeline, name="s", lake=lake, until="collect")

    assert len(rows(lake, "s")) == 20


def test_a_game_for_one_from_objects_that_have_no_file(ray_executor, lake):
    def leaning(push):
        return lambda obs, legal: np.array([1, push if obs[2] > 0 else 1 / push])

    def study(push, **options):
        teammates = [
            {"name": "with", "policy": leaning(push)},
            {"name": "against", "policy": leaning(0.2)},
        ]
        pipeline = {"game": toy_games.cart, "teammates": teammates, "episodes": FEW}
        return run(pipeline, name="s", lake=lake, **options)

    outcome = study(5, until="ceiling")

    pairs = outcome.table("pairs").collect()
    assert pairs["partner"].to_list() == [None, None]
    assert pairs["mean_return"][0] < pairs["mean_return"][1]
    assert outcome.table("ceiling").collect()["accuracy"].min() >= 0.8
    assert study(5, until="ceiling").computed == []
    with pytest.raises(InputError, match="other weights for teammate 'with'"):
        study(6)
    assert replay("s", "with/test/0", lake=lake).startswith(b"GIF")


def test_thousands_of_actions_are_stored_and_learned(walk, lake):
    def keys(first):
        return {"name": f"from_{first}", "policy": lambda obs, legal: np.arange(3000) // 9 == first}

    pipeline = {"game": "toys:Keyboard", "time_limit": 4, "train": {"epochs": 1}}

    outcome = walk(teammates=[keys(5), keys(330)], until="encode", **pipeline)

    assert rows(lake, "s", "steps")["actions"].list.first().max() == 2978
    assert outcome.table("accuracy").collect()["accuracy"].min() == 1


def test_an_exception_names_its_place_and_mended_code_goes_on(walk, lake, tmp_path):
    many = {"episodes": FEW | {"train": 300}, "partners": ["random"]}
    walk("fragile", "quick", partners=["random"], episodes={"train": 1, "val": 1, "test": 1})
    stored = written(lake, "s/episodes/**/*")
    place_of = (
        r"In episode fragile/random/train/\d+, teammate 'fragile' raised ValueError: too noisy"
    )

    with pytest.raises(InputError, match=place_of + r", at \S+mine.py, line 9: `raise ValueError"):
        walk("fragile", "quick", **many)
    (tmp_path / "mine.py").write_text(POLICIES.replace("2, 9", "9, 1").replace("0.997", "1"))
    with pytest.raises(InputError, match="other source code"):
        walk("fragile", "quick", **many)
    (tmp_path / "mine.py").write_text(POLICIES.replace("0.997", "1"))
    walk("fragile", "quick", **many)

    assert stored.items() <= written(lake, "s/episodes/**/*").items()
    assert len(rows(lake, "s")) == 2 * 308
    (tmp_path / "mine.py").write_text(POLICIES.replace("0.997", "2"))
    with pytest.raises(InputError, match="other source code"):
        walk("fragile", "quick", **many)


def test_an_environment_that_never_repeats_still_has_a_ceiling_and_replays(walk, lake, capsys):
    outcome = walk("slow", "quick", game="toys:Unseeded", until="ceiling")

    assert "plays otherwise each time" in capsys.readouterr().err
    assert outcome.table("ceiling").collect()["correct_teammate"].sum() > 15
    assert walk("slow", "quick", game="toys:Unseeded", until="ceiling").computed == []
    assert replay("s", "slow/slow/test/0", lake=lake).startswith(b"GIF")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"seat": 1}, "made with seat 0, not 1"),
        ({"time_limit": 3}, "made with time_limit 6, not 3"),
        ({"reward": "teammate"}, "made with reward: team, not teammate"),
        ({"partners": ["random"]}, "made with partners: teammates, not a list"),
        ({"partners": "best_responses"}, "cannot train a best response to 'slow', as the game is"),
        ({"partners": "self"}, "partners: write best_responses, teammates or a list"),
        (
            {"partners": [{"name": "p", "polcy": "x"}]},
            r"'partners\[0\].polcy'. Did you mean 'policy'",
        ),
        ({"partners": [{"name": "p", "policy": {"bob": "random"}}]}, "the seat of cy too"),
        ({"partners": [{"name": "p", "policy": {"bo": "random"}}]}, "Did you mean 'bob'"),
        ({"teammates": [{"name": "t", "learn": {"method": "self_play"}}]}, "cannot train teammate"),
        (
            {"teammates": [{"name": "t", "policy": lambda o, _: [1, 1, int(o["at"])]}]},
            "seat of cy.*3 numbers for 2 actions.*a policy for each",
        ),
        ({"teammates": [{"name": "random", "args": {}}]}, "`args` are for a `policy`"),
        ({"teammates": ["none/*.onnx"]}, "matches 0 files"),
        ({"game": "lbf_7x7", "time_limit": 3}, "`time_limit` does not apply"),
    ],
)
def test_settings_that_cannot_work_or_contradict_the_study_are_refused(walk, lake, keys, cause):
    walk("slow", episodes={"train": 1, "val": 1, "test": 1})
    before = written(lake)

    with pytest.raises(InputError, match=cause):
        walk("slow", **keys)

    assert written(lake) == before


def test_a_python_policy_in_a_bundled_game_makes_it_cross_play(lake):
    def eager(obs, legal):
        return 5 if legal[5] else int(obs[0]) % 5

    outcome = run(
        {"teammates": [eager, "seq_agent_lexi"], "episodes": FEW}, lake=lake, until="stats"
    )

    assert lake.study(outcome.study).record().cross_play
    own = rows(lake, "study").filter(partner="eager", teammate="seq_agent_lexi")
    assert {episode[0][1] for episode in own["actions"].to_list()} <= {0, 1, 2, 3, 4, 5}
    assert len(outcome.table("pairs").collect()) == 4


def test_the_teammate_can_take_a_bundled_games_second_seat(lake):
    pipeline = {"teammates": ["seq_agent_lexi"], "partners": "teammates", "episodes": FEW}

    for seat in (0, 1):
        outcome = run(pipeline | {"seat": seat}, name=f"s{seat}", lake=lake, until="ceiling")
    first, second = (
        np.array(rows(lake, f"s{s}", "steps").filter(t=0)["obs"].to_list()) for s in (0, 1)
    )

    assert np.array_equal(first[:, [*range(9), 12, 13, 14, 9, 10, 11]], second)
    assert outcome.table("pairs").collect()["mean_return"].item() > 0.3


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        ("runs/*/best.onnx", ["a", "b"]),
        ({"name": "ppo", "policy": "runs/a/*.onnx"}, ["ppo_best", "ppo_last"]),
        (
            {"policy": "m:load", "args": {"path": "runs/*/b*.onnx", "mode": "a*"}},
            ["a_best", "b_best"],
        ),
    ],
)
def test_a_glob_makes_a_teammate_for_each_match(lake, tmp_path, entry, names):
    folder = tmp_path / "a [folder]"
    for file in ("a/best", "a/last", "b/best"):
        (path := folder / "runs" / f"{file}.onnx").parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (folder / "p.yaml").write_text(str({"teammates": [entry]}))

    config = settings.load(folder / "p.yaml", {}, lake).config

    assert config.names == names
    paths = [(one.args or {"path": one.policy})["path"] for one in config.teammates]
    assert len({path for path in paths if Path(path).is_file()}) == 2
