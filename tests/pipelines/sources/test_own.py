"""The examples in docs/policies.md and docs/own.md, as they stand there, and `adapt`."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bte.games.adapters.loading import Choice, load_game
from bte.policies.catalogue import bundled_policies
from bte.rollout.loop import roll_out, start_keys
from bte_pipelines import InputError, run
from examples import Page
from support import bte, rows

POLICIES, RECORDED = Page("policies.md"), Page("own.md")
ADAPTED = """
import jaxmarl
from jumanji.environments import LevelBasedForaging
from bte.games.adapter import adapt
def spread():
    env = jaxmarl.make("MPE_simple_spread_v3", num_agents=2, num_landmarks=2)
    return adapt(env, time_limit=25, has_goal=False)
def foraging():
    return adapt(LevelBasedForaging(time_limit=40), time_limit=40)
"""
SPREAD = """
game: my_games:spread
teammates: [random, {name: trained, learn: {method: self_play, steps: 200000}}]
population: {steps: 100000}
episodes: {train: 100, val: 20, test: 30}
"""


@pytest.fixture
def folder(lake, tmp_path, monkeypatch):
    for page in (POLICIES, RECORDED):
        page.save(tmp_path, lake, monkeypatch)
    (tmp_path / "my_games.py").write_text(ADAPTED)
    (tmp_path / "spread.yaml").write_text(SPREAD)
    return tmp_path


def test_own_policies_play_and_editing_them_counts_as_changing_their_weights(folder, lake):
    POLICIES.follow(lake, "agents.yaml", "--until=ceiling", "--set=population.steps=1")

    # Not all: beside a food that it cannot lift, eager loads to no effect, just as dozy rests.
    assert (
        lake.table("agents", "ceiling")
        .select(pl.sum("correct_teammate") / pl.sum("n"))
        .collect()
        .item()
        > 0.95
    )
    steps = lake.table("agents", "steps").join(lake.table("agents", "episodes"), on="episode_id")
    rests = (
        steps.filter(teammate="dozy")
        .group_by(odd=pl.col("t") % 2)
        .agg((pl.col("actions").list.first() == 0).mean())
    )
    assert rests.sort("odd").collect()["actions"].to_list() == [pytest.approx(0.2, abs=0.1), 1]
    source = folder / "my_agents.py"
    source.write_text(source.read_text().replace("steps % 2", "steps % 3"))
    for pipeline, more in (("agents.yaml", {}), ("agents", {"episodes.train": 101})):
        with pytest.raises(InputError, match="other source code for teammate 'eager'"):
            run(pipeline, overrides={"population.steps": 1, **more})


def mine(folder, body, **options):
    (folder / "mine.py").write_text(f"import numpy, jax.numpy as jnp\n{body}")
    teammates = [{"name": "mine", "policy": "mine:act", "best_response": "random"}]
    overrides = {"teammates": teammates, "episodes.train": 2}
    return run("demo", overrides=overrides, until="collect", **options)


def test_workers_run_the_present_code_and_a_helper_or_an_array_counts_too(
    ray_executor, folder, lake
):
    body = "import helper\nw = numpy.load(helper.FILE)\ndef act(obs, legal): return jnp.asarray(w)"
    (folder / "helper.py").write_text(f"FILE = {str(folder / 'w.npy')!r}")
    for action in (1, 2):
        np.save(folder / "w.npy", np.eye(6)[action])
        if action == 2:
            with pytest.raises(InputError, match="other weights"):
                mine(folder, body)
        mine(folder, body, replace=True)
        assert set(rows(lake, table="steps")["actions"].list.first()) == {action}

    (folder / "helper.py").write_text(f"FILE = {str(folder / 'w.npy')!r} # edited")
    with pytest.raises(InputError, match="other source code"):
        mine(folder, body)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def other(): pass", "has no attribute 'act'"),
        ("def act(:", "SyntaxError"),
        ("def act(obs, legal): return jnp.ones(4)", "returned 4 numbers for 6 actions"),
        ("def act(obs, legal): return jnp.int32(7)", "chose an illegal action"),
        ("def act(obs, legal): return legal - 0.5", "negative, NaN or all zero"),
    ],
)
def test_a_faulty_policy_is_refused_by_its_cause(folder, body, cause):
    with pytest.raises(InputError, match=cause):
        mine(folder, body)


def test_a_jaxmarl_game_is_played_to_its_own_limit_and_scored(folder, lake):
    teammates = [{"name": "random", "best_response": "random"}]
    overrides = {"teammates": teammates, "episodes.train": 4}

    outcome = run("spread.yaml", lake=lake, overrides=overrides, until="ceiling")

    assert outcome.table("pairs").collect()["completion_rate"].to_list() == [None]
    assert set(rows(lake, "spread")["length"]) == {25}
    assert rows(lake, "spread")["episode_return"].max() < 0
    assert outcome.table("ceiling").collect()["accuracy"].to_list() == [1]


@pytest.mark.soak
def test_a_jaxmarl_game_trains_its_population_and_reaches_the_report(folder, lake):
    run("spread.yaml")

    own = lake.table("spread", "pairs").filter("own_br").collect()
    assert own["mean_return"][1] > own["mean_return"][0]
    assert own["completion_rate"].is_null().all()
    assert set(rows(lake, "spread")["length"]) == {25}
    best = lake.table("spread", "ceiling").collect()
    assert best["correct_teammate"].sum() > 0.9 * best["n"].sum()
    named = lake.table("spread", "accuracy").filter(split="test").collect()
    assert named["correct"].sum() > 0.75 * best["correct"].sum()
    assert (
        bte(lake, "place", "spread", "random", "--name", "twin").out.count("apart from random") == 1
    )
    assert "no energy" in bte(lake, "compare", "spread", "--by", "own_br").out


def test_a_jumanji_game_keeps_its_masks_and_its_time_limit(folder):
    game = load_game(Choice("my_games:foraging", str(folder)))
    player = bundled_policies(game)["random"]

    played = roll_out(game, [player, player], start_keys(0, "a", "a", "train", range(100)))

    assert (played.obs.shape[1], played.lengths.max()) == (12, 40)
    at_the_top = played.obs[:, 6] == 0
    assert 1 in played.actions[~at_the_top, 0]
    assert 1 not in played.actions[at_the_top, 0]


def test_recorded_episodes_reach_the_report_without_forming_pairs(folder, lake):
    RECORDED.follow(lake, "walks.parquet")

    test = lake.table("walks", "accuracy").filter(split="test").collect()
    assert test["teammate"].to_list() == ["left", "right", "still"]
    assert test["correct"].sum() > 0.7 * test["n"].sum()
    assert "names the class" in Path(lake.url, "walks", "report.html").read_text()
    assert len(rows(lake, "walks", "tsne")) == 270


def test_a_log_of_steps_imports_and_exports(folder, lake):
    RECORDED.follow(lake, "log.csv")

    assert rows(lake, "matches")["teammate"].value_counts()["count"].to_list() == [30, 30]
    assert len(pl.read_parquet("out/data/*.parquet")) == 60


def test_a_pipeline_of_objects_runs_from_python(folder, lake):
    runpy.run_path("from_objects.py", run_name="__main__")

    firm, lax = lake.table("cart", "pairs").collect()["mean_return"]
    assert firm > lax


def test_episodes_import_from_python(folder, lake):
    runpy.run_path("from_python.py")

    assert lake.table("teams", "pairs").collect().select("teammate", "n").rows() == [
        ("a", 10),
        ("b", 10),
    ]
