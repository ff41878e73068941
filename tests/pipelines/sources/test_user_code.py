"""Changes to users' code and data are noticed, and the code is needed only to play."""

import json
import shutil

import jax
import numpy as np
import pytest

from bte import user_code
from bte.games.adapters.loading import Choice, load_game
from bte.policies.catalogue import bundled_policies
from bte.policies.user_policy import trace
from bte.rollout.loop import roll_out, start_keys
from bte_pipelines import InputError, run
from bte_pipelines.sources.rollouts import contradictions
from support import LBF, ROOT, bte, rows

HEADER = """
import jax, jax.numpy as jnp, numpy as np, pathlib
w = np.load(pathlib.Path(__file__).with_name("w.npy"))
"""
JITTED = "@jax.jit\ndef act(obs, legal): return jnp.asarray(w) * legal"
COUNTING = """
from bte.games.adapter import adapt
from jaxmarl.environments.spaces import Discrete
class Counting:
    agents = ["a", "b"]
    def action_space(self, agent): return Discrete(6)
    def seen(self, t): return {"a": jnp.array([t[0], 0.0]), "b": jnp.array([t[0], t[1]])}
    def reset(self, key): return self.seen(t := jnp.array([0.0, jax.random.uniform(key)])), t
    def step_env(self, key, t, actions):
        t, reward = t + jnp.array([1, 0]), jnp.asarray(w)[actions["a"]]
        done = (t[0] >= 4) | (actions["a"] + actions["b"] == 10)
        return self.seen(t), t, dict.fromkeys("ab", reward), {"__all__": done}, {}
def game(): return adapt(Counting(), time_limit=9)
"""
FEW = {"train": 20, "val": 5, "test": 5}


def project(folder, body=JITTED, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(HEADER + body)
    np.save(folder / "w.npy", np.arange(1.0, 7))
    ours = {"name": "ours", "policy": "mine:act", "best_response": "random"}
    (folder / "p.yaml").write_text(json.dumps({"teammates": [ours], "episodes": FEW} | settings))
    return folder


def retrain(folder):
    np.save(folder / "w.npy", np.arange(1.0, 7)[::-1])


@pytest.mark.parametrize(
    "body",
    [
        JITTED,
        "def act(obs, legal): return jax.lax.cond(legal[5], jax.jit(lambda: w), lambda: w * 0)",
        "def act(obs, legal): return legal + float(w[0])",
        "def act(obs, legal): return legal + obs[int(w[0])] ** 2",
        "def act(obs, legal): return (jnp.exp if w[0] > 1 else jnp.abs)(obs[:6] / 9)",
        "k = jax.random.key(int(w[0]))\ndef act(obs, legal): return jax.random.uniform(k, (6,))",
        "def act(obs, _): return jax.pure_callback(lambda _: w.astype('f4'), jnp.zeros(6), obs)",
    ],
)
def test_the_fingerprint_follows_the_weights_however_they_are_used(tmp_path, body):
    folder = project(tmp_path, body)
    first, again = (trace(user_code.load("mine:act", str(folder)), LBF).code for _ in range(2))
    with jax.default_matmul_precision("highest"):
        assert trace(user_code.load("mine:act", str(folder)), LBF).code == first == again

    retrain(folder)
    changed = trace(user_code.load("mine:act", str(folder)), LBF).code

    assert (changed.source == first.source, changed.program == first.program) == (True, False)


def test_other_weights_are_refused_as_such_under_any_version_of_jax(tmp_path, monkeypatch):
    lake, more = (folder := project(tmp_path)) / "lake", {"episodes.train": 30}
    run(folder / "p.yaml", lake=lake, until="collect")
    retrain(folder)

    for version in (contradictions.tracer(), "another"):
        monkeypatch.setattr(contradictions, "tracer", lambda version=version: version)
        with pytest.raises(InputError, match="other weights for teammate 'ours'"):
            run("p", lake=lake, overrides=more, until="collect")


@pytest.mark.parametrize("retrained", [None, "policy", "game"])
def test_a_format_2_study_grows_unless_its_weights_changed(tmp_path, retrained):
    folder = shutil.copytree(ROOT / "tests" / "lakes" / "format_2_project", tmp_path / "copy")
    grow = {"lake": folder / "lake", "overrides": {"episodes.train": 25}, "until": "collect"}
    if retrained:
        (folder / f"{retrained}.json").write_text("[6, 5, 4, 3, 2, 1]")
        with pytest.raises(InputError, match="played otherwise"):
            run("own", **grow)
        return

    grown = run("own", **grow).table("episodes").collect()

    assert (len(grown), "partner_obs" in grown.columns) == (35, False)
    (folder / "policy.json").write_text("[1, 2, 3, 4, 5, 6.0001]")
    with pytest.raises(InputError, match="other weights"):
        run(folder / "own.yaml", **grow)


@pytest.mark.parametrize("lake_is_inside", [True, False])
def test_a_copied_project_plays_its_own_policy(tmp_path, monkeypatch, lake_is_inside):
    original = project(tmp_path / "original")
    run(
        original / "p.yaml", lake=original / "lake" if lake_is_inside else tmp_path, until="collect"
    )
    copy = shutil.copytree(original, tmp_path / "deeper" / "copy")
    retrain(copy)
    monkeypatch.chdir(original if lake_is_inside else copy)
    where = {"lake": copy / "lake" if lake_is_inside else tmp_path, "until": "collect"}

    with pytest.raises(InputError, match="other weights"):
        run("p", overrides={"episodes.train": 21}, **where)
    taken = run("p", replace=True, **where).table("steps").collect()["actions"].list.first()

    assert (taken == 0).mean() > 3 * (taken == 5).mean()


def test_a_colleague_retrains_and_maps_a_users_game_without_its_code(lake, tmp_path):
    folder = project(tmp_path / "project", JITTED + COUNTING, game="mine:game")
    other = {"name": "random", "best_response": "random"}
    run(folder / "p.yaml", lake=lake, overrides={"teammates": ["ours", other]}, until="ceiling")
    ended = rows(lake, "p").select("terminated", "length").unique().sort("length").rows()
    retrain(folder)
    with pytest.raises(InputError, match="other data for mine:game"):
        run(folder / "p.yaml", lake=lake)
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nimport absent")

    outcome = run("p", lake=lake, overrides={"train.epochs": 1, "embed.perplexity": 5})

    assert {"train", "report"} < set(outcome.computed)
    assert bte(lake, "compare", "p", "--by", "teammate").code == 0
    assert not (tmp_path / "ran").exists()
    assert run(folder / "p.yaml", lake=lake, until="stats").computed == ["stats"]
    with pytest.raises(InputError, match="Cannot load mine:game"):
        run("p", lake=lake, overrides={"episodes.train": 21})
    assert ended == [(True, 1), (True, 2), (True, 3), (False, 4)]


def test_a_bare_name_recalls_its_entry_and_a_new_seed_trains_anew(tmp_path):
    teammates = [{"name": "ours", "policy": "seq_agent_col", "best_response": "random"}, "random"]
    folder = project(tmp_path, teammates=teammates, population={"steps": 1})
    where = {"lake": tmp_path / "lake", "until": "population"}

    def responses(pipeline, name="p", **overrides):
        outcome = run(pipeline, name=name, overrides=overrides, **where)
        return outcome.lake.views(name).record.policies["best_responses"]

    first = responses(folder / "p.yaml")
    responses("p", teammates=["random"])

    assert responses("p", "b", seed=1)["random"] != first["random"]
    assert responses("p", "c", teammates=["ours"]) == {"ours": first["ours"]}


def jaxmarl_game(folder, making, time_limit):
    source = "import jaxmarl\nfrom bte.games.adapter import adapt\ndef game(): return "
    (folder / "games.py").write_text(f"{source}adapt(jaxmarl.make({making}), {time_limit})")
    return load_game(Choice("games:game", str(folder)))


def test_hanabi_keeps_its_legal_moves(tmp_path):
    game = jaxmarl_game(tmp_path, "'hanabi'", 128)
    state = jax.jit(game.reset)(jax.random.key(0))

    mover, waiting = (np.asarray(game.legal(state, seat)) for seat in (0, 1))

    assert (mover[:5].any(), mover[5:10].all(), mover[20]) == (False, True, False)
    assert (np.flatnonzero(waiting).tolist(), game.facts.clock) == ([20], None)


def test_a_games_own_clock_ends_an_episode_without_completing_it(tmp_path):
    game = jaxmarl_game(tmp_path, "'MPE_simple_spread_v3', num_agents=2, num_landmarks=2", 50)
    player = bundled_policies(game)["random"]

    played = roll_out(game, [player, player], start_keys(0, "a", "a", "train", range(10)))

    assert (set(played.lengths), played.terminated.any()) == ({26}, False)
