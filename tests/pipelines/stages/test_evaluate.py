import csv
import io

import numpy as np
import pytest

from bte.policies.recall import recall_jax, recall_python
from bte.user_code import given_objects
from bte_pipelines import evaluate, remove_ego, run
from support import ODD_NAME, POLICIES, SMALL, TINY, bte, written

RUNS = [f"selfplay_s{seed}_final" for seed in range(3)]
PLAYED = "*/results/ego_episodes/*/manifest.json"


def test_egos_meet_the_same_episodes_and_only_what_is_new_plays(copied):
    stored = written(copied, "demo/episodes/**/*")

    answer = evaluate(
        "demo", {"a": RUNS, "b": RUNS, ODD_NAME: "br_for_seq_agent_lexi"}, lake=copied
    )

    returns = answer.table("ego_returns").collect()
    assert returns.filter(ego="a").drop("ego").equals(returns.filter(ego="b").drop("ego"))
    assert returns.filter(ego=ODD_NAME, teammate="seq_agent_lexi")["normalised"].item() == 1
    mean = answer.table("ego_scores").filter(ego="a", measure="mean").collect().row(0, named=True)
    assert mean["value"] == pytest.approx(returns.filter(ego="a")["normalised"].mean())
    assert mean["value_low"] < mean["value"] < mean["value_high"]
    tie = answer.table("ego_contrasts").filter(ego="a", versus="b").collect()
    assert tie["probability_of_improvement"].item() == 0.5
    assert any(note.startswith("With one run") and ODD_NAME in note for note in answer.notes)
    assert answer.figure("ego_map").axes[0].get_title() == "a"
    assert written(copied, "demo/episodes/**/*") == stored
    # Three teammates with three runs and a best response, two of which are also references.
    assert len(played := written(copied, PLAYED)) == 3 * 4 + 2

    reply = bte(
        copied, "evaluate", "demo", "--ego", f"a={RUNS[0]}", "--ego", "a=random", "--format=csv"
    )

    assert played.items() < written(copied, PLAYED).items()
    assert len(written(copied, PLAYED)) == len(played) + 3
    rows = list(csv.DictReader(io.StringIO(reply.out)))
    assert [(row["ego"], row["runs"]) for row in rows] == [("a", "4"), ("b", "3"), (ODD_NAME, "1")]
    # The preset names no egos, and forgets none.
    assert run("demo", lake=copied, overrides=SMALL).computed == []
    remove_ego("demo", ["a", "b"], lake=copied)
    assert copied.table("demo", "ego_scores").collect()["ego"].unique().to_list() == [ODD_NAME]


def test_a_globs_files_are_kept_and_new_clones_share_a_vote(lake, tmp_path):
    for name in RUNS[:2]:
        (tmp_path / f"{name}.safetensors").write_bytes(POLICIES[name].to_bytes())
    run("demo", lake=lake, overrides=TINY, until="collect")
    before = evaluate("demo", {"mine": str(tmp_path / "*.safetensors")}, lake=lake)
    played = written(lake, PLAYED)
    for file in tmp_path.glob("*.safetensors"):
        file.unlink()
    clones = [{"name": f"clone {at}", "policy": "seq_agent_col"} for at in range(3)]
    run(
        "demo",
        lake=lake,
        overrides=TINY | {"teammates": TINY["teammates"] + clones},
        until="collect",
    )

    after = evaluate("demo", lake=lake)

    assert played.items() < written(lake, PLAYED).items()
    assert sorted(after.table("ego_references").collect()["vote"]) == [0.25] * 4 + [1]
    then, now = (a.table("ego_scores").filter(measure="mean").collect() for a in (before, after))
    assert now["one_vote"].item() == pytest.approx(then["value"].item(), abs=0.03)
    assert "near copies as one" in bte(lake, "evaluate", "demo").out


def always(action):
    return lambda obs, legal: np.eye(2)[action]


class Fines:
    """Each step costs 1, or 3 if the partner plays 0. With a teammate that plays 0, it is free."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        import gymnasium

        return gymnasium.spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        import gymnasium

        return gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.zeros(1, "f4")), {}

    def step(self, actions):
        reward = -(3.0 - 2 * actions["b"]) * actions["a"]
        each = [np.zeros(1, "f4"), reward, False, False, {}]
        return tuple(dict.fromkeys(self.agents, value) for value in each)


def test_a_reference_at_or_below_zero_gets_its_rule(lake):
    teammates = [{"name": "free", "policy": always(0)}, {"name": "fined", "policy": always(1)}]
    episodes = {"train": 2, "val": 1, "test": 1}
    pipeline = {"game": Fines, "time_limit": 8, "teammates": teammates, "episodes": episodes}
    run(pipeline, name="s", lake=lake, until="collect")
    egos = {"best": always(1), "worst": always(0), "random": "random"}

    answer = evaluate("s", egos, episodes=32, lake=lake)

    rules = answer.table("ego_references").select("teammate", "rule", "partner").collect().rows()
    assert rules[0] == ("fined", "above random", "fined")
    assert rules[1][:2] == ("free", "none")
    scores = dict(
        answer.table("ego_scores").filter(measure="mean").select("ego", "value").collect().rows()
    )
    assert scores == {"best": 1, "random": 0, "worst": pytest.approx(-1, abs=0.3)}
    assert answer.table("ego_returns").filter(teammate="free").collect()["normalised"].count() == 0
    # The same object is the same run.
    played = written(lake, PLAYED)
    assert len(evaluate("s", {"best": always(1)}, lake=lake).table("ego_returns").collect()) == 6
    assert written(lake, PLAYED) == played


def test_an_ego_whose_code_has_gone_is_left_out_and_stops_nothing(lake):
    run("demo", lake=lake, overrides=TINY, until="collect")
    evaluate(
        "demo", {"idle": lambda obs, legal: [1, 0, 0, 0, 0, 0], "r": RUNS[0]}, episodes=4, lake=lake
    )
    # As in another process.
    given_objects.clear()
    recall_jax.cache_clear()
    recall_python.cache_clear()

    answer = evaluate("demo", episodes=5, lake=lake)

    assert answer.notes[0].startswith("idle is left out")
    assert set(answer.table("ego_scores").collect()["ego"]) == {"r"}
    # A pipeline that does not say how many episodes keeps the study's number.
    run("demo", lake=lake, overrides=TINY, until="collect")
    assert set(evaluate("demo", lake=lake).table("ego_returns").collect()["n"]) == {5}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no egos yet"),
        (["--ego", "random"], "NAME=POLICY"),
        (["--ego", "a=selfplay_s0_finl"], "selfplay_s0_final"),
        (["--ego", "a=nowhere/*.onnx"], "matches 0 files"),
        (["--ego", "@a=random"], "formula"),
        (["--ego", "a=random", "--episodes", "0"], "evaluate.episodes"),
        (["--remove", "a"], "no ego 'a'"),
    ],
)
def test_bad_egos_are_refused_and_not_remembered(copied, arguments, cause):
    reply = bte(copied, "evaluate", "demo", *arguments)

    assert (reply.code, cause in reply.err) == (2, True), reply.err
    assert copied.study("demo").record().egos == {}


def test_jaxahts_bounds_are_used_where_a_teammate_has_them(lake, reference):
    files = reference / "checkpoints"
    pipeline = {
        "jaxaht": {"settings": files / "heldout_settings.yaml", "root": files, "task": "lbf"},
        "teammates": [
            {"name": n, "best_response": RUNS[0]} for n in ("ippo_mlp", "seq_agent_lexi")
        ],
        "egos": {"mine": RUNS[1]},
    }
    run(pipeline, name="s", lake=lake, until="population")

    answer = evaluate("s", lake=lake)

    assert answer.table("ego_references").collect()["rule"].to_list() == ["bounds", "ratio"]
    row = answer.table("ego_returns").filter(teammate="ippo_mlp").collect()
    assert row["normalised"].item() == pytest.approx(row["mean_return"].item() / 0.5)


class Duel(Fines):
    """The one that plays the higher action takes 1 from the other."""

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        lead = float(actions["a"] - actions["b"])
        return obs, {"a": lead, "b": -lead}, *rest


def test_where_one_wins_and_one_loses_an_ego_is_scored_by_its_own_return(lake):
    teammates = [{"name": "meek", "policy": always(0)}, {"name": "bold", "policy": always(1)}]
    episodes = {"train": 2, "val": 1, "test": 1}
    pipeline = {"game": Duel, "time_limit": 8, "teammates": teammates, "episodes": episodes}
    run(pipeline, name="s", lake=lake, until="collect")

    answer = evaluate("s", {"wins": always(1), "loses": always(0)}, episodes=16, lake=lake)

    assert answer.table("ego_references").collect()["partner"].to_list() == ["bold", "bold"]
    returns = answer.table("ego_returns").filter(teammate="meek").collect()
    assert returns["ego", "mean_return", "normalised"].rows() == [("wins", 8, 1), ("loses", 0, 0)]
