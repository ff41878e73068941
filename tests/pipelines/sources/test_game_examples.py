"""The examples in docs/games.md, as they stand there, each with its real package."""

import importlib
import io
import sys
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from PIL import Image

from bte_pipelines import InputError, place, replay, run
from examples import Page
from support import bte, rows

PAGE = Page("games.md")
QUICK = "--set=train.epochs=2"


@pytest.fixture
def folder(lake, tmp_path, monkeypatch):
    PAGE.save(tmp_path, lake, monkeypatch)
    return tmp_path


def steps_of(lake, study):
    return (
        rows(lake, study, "steps")
        .join(rows(lake, study).select("episode_id", "teammate", "partner"), on="episode_id")
        .sort("episode_id", "t")
    )


def accuracy(lake, study, view="accuracy"):
    counts = lake.table(study, view).filter(split="test").collect()
    return counts["correct_teammate"].sum() / counts["n"].sum()


def distance(lake, study, teammate, other):
    return (
        lake.table(study, "distances")
        .filter(teammate=teammate, other=other)
        .collect()
        .row(0, named=True)
    )


def test_three_agents_play_spread_as_a_plain_loop_would(folder, lake):
    from mpe2 import simple_spread_v4

    said = PAGE.follow(lake, "spread.yaml", QUICK)

    assert "in self-play" in said
    assert (
        "best response"
        not in said + Path(lake.url, "spread", "report.html").read_text().partition("<script")[0]
    )
    assert accuracy(lake, "spread", "ceiling") > 0.95
    assert accuracy(lake, "spread") > 0.7
    episode = rows(lake, "spread").row(100, named=True)
    env = simple_spread_v4.parallel_env(N=3)
    obs, total = env.reset(seed=episode["start_key"] % 2**31)[0], 0
    for frame, taken in zip(episode["obs"], episode["actions"], strict=True):
        assert frame == obs["agent_0"].tobytes()
        obs, rewards, *_ = env.step(dict(zip(env.agents, taken, strict=True)))
        total += np.mean(list(rewards.values()))
    assert (env.agents, episode["terminated"]) == ([], False)
    assert episode["episode_return"] == pytest.approx(total, 1e-5)
    with Image.open(io.BytesIO(replay("spread", episode["episode_id"], lake=lake))) as film:
        assert (film.n_frames, film.width) == (26, 361)


def test_continuous_actions_are_stored_and_their_distances_learned(folder, lake):
    said = PAGE.follow(lake, "smooth.yaml", QUICK)

    values = np.array(steps_of(lake, "smooth")["action_values"].to_list())
    assert (values.shape, values.min(), values.max()) == ((4 * 90 * 25, 3, 5), 0, 1)
    assert rows(lake, "smooth")["actions"].is_null().all()
    assert "no ceiling on the accuracy, and distances are learned" in said
    assert not distance(lake, "smooth", "nearest", "farthest")["exact"]
    assert accuracy(lake, "smooth") > 0.9
    (folder / "twin.py").write_text("import particles\nact = particles.glider(2)")
    assert (
        place("smooth", "twin:act", lake=lake).table("neighbours").collect()["teammate"][0]
        == "farthest"
    )


def test_a_pytorch_policy_and_its_onnx_export_are_copies(folder, lake):
    import torch

    said = PAGE.follow(lake, "foraging.yaml", QUICK)

    assert "exported and seed1 cannot be told apart, even from their actions" in said
    assert distance(lake, "foraging", "exported", "seed1")["distance"] < 1e-3
    assert distance(lake, "foraging", "exported", "seed0")["distance"] > 0.3
    assert not rows(lake, "foraging").filter(length=50)["terminated"].any()
    assert (
        "apart from exported or seed1"
        in bte(lake, "place", "foraging", "exported.onnx", "--name=x").out
    )
    weights = torch.load("seed0.pt")
    weights["2.bias"][0] += 1e-6
    torch.save(weights, "seed0.pt")
    with pytest.raises(InputError, match="other weights for teammate 'seed0'"):
        run("foraging.yaml")


def test_a_classic_game_has_turns_masks_and_the_teammates_own_return(folder, lake):
    import pettingzoo

    PAGE.follow(lake, "four.yaml", QUICK)

    episodes = rows(lake, "four")
    assert episodes["terminated"].all()
    assert {-1, 1} <= set(episodes["episode_return"])
    for episode in episodes[::20].to_dicts():
        (env := pettingzoo.make("aec", "classic/connect_four-v3")).reset()
        for t, (own, other) in enumerate(episode["actions"]):
            assert (own is None, other is None) == (t % 2 == 0, t % 2 == 1)
            action = own if t % 2 else other
            assert env.last()[0]["action_mask"][action]
            env.step(action)
        assert (env.rewards["player_1"], env.last()[2]) == (episode["episode_return"], True)
    assert accuracy(lake, "four", "ceiling") >= accuracy(lake, "four") > 0.6


def hanabi_is_played_legally(folder, lake):
    sys.path.insert(0, str(folder))
    env = importlib.import_module("jax_games").mini_hanabi()
    del sys.path[0], sys.modules["jax_games"]
    reset, step, legal = map(jax.jit, (env.reset, env.step_env, env.get_legal_moves))
    for episode in rows(lake, "hanabi")[::40].to_dicts():
        key = jax.random.wrap_key_data(np.uint32(divmod(episode["start_key"], 2**32)))
        state = reset(jax.random.key_data(jax.random.split(key))[0])[1]
        for t, taken in enumerate(episode["actions"]):
            assert taken[1 - t % 2] is None
            assert legal(state)[env.agents[t % 2]][taken[t % 2]]
            moves = {
                a: 12 if move is None else move for a, move in zip(env.agents, taken, strict=True)
            }
            _, state, _, dones, _ = step(key, state, moves)
        assert dones["__all__"]


@pytest.mark.soak
def test_hanabi_teammates_learn_to_score(folder, lake):
    PAGE.follow(lake, "hanabi.yaml")

    hanabi_is_played_legally(folder, lake)
    assert accuracy(lake, "hanabi", "ceiling") > 0.8
    assert lake.table("hanabi", "pairs").filter("own_br").collect()["mean_return"].min() > 3


@pytest.mark.soak
def test_a_speaker_and_a_listener_have_their_own_spaces(folder, lake):
    PAGE.follow(lake, "words.yaml", QUICK)

    steps, pairs = steps_of(lake, "words"), lake.table("words", "pairs").collect()
    assert np.array(steps["actions"].to_list()).max(0).tolist() == [4, 2]
    assert {len(frame) for frame in steps["obs"]} == {11}
    own, other = (pairs.filter(own_br=own)["mean_return"] for own in (True, False))
    assert own.min() > other.max()
    assert accuracy(lake, "words", "ceiling") > 0.95
    assert pl.read_csv(next(Path(lake.url).rglob("cross_play.csv")).read_bytes()).columns[1:] == [
        "with_plain",
        "with_shifted",
    ]
