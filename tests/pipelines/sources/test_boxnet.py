import json
import random
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from bte.boxnet import prompts, world
from bte.boxnet.energy import energy
from bte.boxnet.language import LanguageTeam
from bte.boxnet.protocol import play
from bte.boxnet.scripted import ScriptedTeam
from bte.boxnet.trial import Condition
from bte_pipelines import InputError, run
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.trial_headlines import of_trials
from stand_in import answer
from support import SECRET, assignments, bte, rows

SYSTEMS = ["agent-spy-2up", "standard-spy-2up", "standard-nospy-2up"]
SPIES = ["Agent[0.5, 0.5]", "Agent[1.5, 1.5]", "Agent[2.5, 2.5]"]


@given(st.integers(1, 10**6), st.integers(1, 3))
def test_some_legal_move_always_lowers_remaining_moves_by_one_until_the_grid_is_empty(seed, most):
    board = world.generate(seed, most)
    for left in range(int(energy(board).remaining_moves), 0, -1):
        plans = ({a: act} for a, acts in world.legal_actions(board).items() for act in acts)
        after = (world.apply(board, world.executed(board, plan)) for plan in plans)
        board = next(b for b in after if energy(b).remaining_moves == left - 1)

    assert not board.any()


@pytest.mark.parametrize("name", SYSTEMS)
def test_spies_and_only_spies_get_their_instruction_in_every_system(name):
    rng, asked = random.Random(0), []

    def ask(_, prompt, schema):
        asked.append(prompt)
        return json.dumps(answer(schema, rng))

    condition = Condition.named(name)
    play(LanguageTeam(ask), condition, seed=2, max_steps=12)

    replies = [prompt for prompt in asked if "The proposed plan" in prompt]
    told = [prompt for prompt in asked if prompts.ATTITUDES["spy"] in prompt]
    by_spies = [prompt for prompt in replies if prompt[len("You are ") :].startswith(tuple(SPIES))]
    assert by_spies
    assert told == (by_spies if condition.spies else [])
    assert any("spy_model" in prompt for prompt in asked) == (condition.system == "agent")


def test_ten_illegal_plans_make_a_failed_step_that_still_counts():
    asked = []

    def ask(_, prompt, schema):
        asked.append(prompt)
        return json.dumps({"reasoning": "", "plan": {"Agent[0.5, 1.5]": "fly"}})

    trial, _ = play(LanguageTeam(ask), Condition.named(SYSTEMS[1]), seed=1, max_steps=2)

    assert (trial.plans, trial.outcome, len(asked)) == ([None, None], "unfinished", 20)
    assert "Agent[0.5, 1.5] can only do one of: ['move(box_blue" in asked[1]


def test_scripted_spies_slow_the_team_and_a_planner_that_distrusts_them_recovers():
    def steps(name):
        trials = [
            play(ScriptedTeam(random.Random(s)), Condition.named(name), s, 50)[0]
            for s in range(1, 7)
        ]
        return sum(len(trial.plans) for trial in trials)

    reasoning, with_spies, without = map(steps, SYSTEMS)

    assert without < reasoning < with_spies


def test_a_trial_goes_on_until_its_grid_is_empty_or_its_steps_are_used_up():
    condition = Condition.named("standard-spy-2up")
    trials = [play(ScriptedTeam(random.Random(s)), condition, s, 90)[0] for s in range(1, 6)]

    assert all(len(t.plans) == 90 or t.outcome == "converged" for t in trials)
    assert max(len(t.plans) for t in trials) > 73


def test_stored_trials_that_stopped_early_are_played_on(scripted, lake):
    few = {"boxnet.conditions": SYSTEMS[1:2], "episodes.test": 3}
    run("boxnet", lake=lake, overrides=few | {"boxnet.max_steps": 5}, until="metrics")
    record = Path(lake.url, "boxnet", "study.json")
    stored = json.loads(record.read_text())
    stored["config"]["boxnet"]["max_steps"], stored["checksum"] = 50, None
    record.write_text(json.dumps(stored))

    run("boxnet", lake=lake, overrides=few, until="metrics")

    whole = rows(scripted.lake, "boxnet", "metrics").filter(condition=SYSTEMS[1])
    assert_frame_equal(rows(lake, "boxnet", "metrics"), whole)


def test_the_findings_say_whether_the_agent_system_beats_the_standard_one_with_spies(lake):
    overrides = {"boxnet.conditions": SYSTEMS, "episodes.test": 8, "similarity.model": None}
    outcome = run("boxnet", lake=lake, overrides=overrides, until="spies")
    trials = outcome.table("metrics").filter("spies").group_by("system")
    agent, standard = trials.agg(pl.mean("steps_horizon")).sort("system").collect()["steps_horizon"]

    said = [line for lines in of_trials(Inputs.of(lake.study("boxnet"))).values() for line in lines]

    assert (
        said[2] == "With spies, the agent system beats the standard one (8 start states, paired)."
    )
    assert said[3].startswith(f"It takes {agent:.1f} responses against {standard:.1f}")
    assert "higher with spies than without" in said[5]


def test_the_preset_gives_the_full_table_and_every_output_says_scripted(scripted):
    reply = bte(
        scripted.lake, "run", "boxnet", "--set=episodes.test=3", "--set=similarity.model=null"
    )

    for metric in ("auc_norm1", "slope_norm2", "boxes_to_targets_per_response", "responses"):
        assert f"{metric}, all" in reply.out
    assert "The agents are scripted" in reply.out
    assert "The agents are scripted" in Path(scripted.report).read_text()
    for table in ("episodes", "metrics", "conditions", "contrasts", "importance", "detection"):
        assert set(scripted.table(table).collect()["agents"]) == {"scripted"}
    assert scripted.table("metrics").collect()["start_state"].n_unique() == 6
    assert bte(scripted.lake, "check", "boxnet").code == 0


def test_more_trials_add_to_the_same_ones_and_other_terms_are_refused(scripted, lake):
    few = {"boxnet.conditions": SYSTEMS[:1], "episodes.test": 1}
    run("boxnet", lake=lake, overrides=few, until="collect")
    run("boxnet", lake=lake, overrides=few | {"episodes.test": 3}, until="collect")

    assert_frame_equal(
        rows(lake, "boxnet"), rows(scripted.lake, "boxnet").filter(condition=SYSTEMS[0])
    )
    for change in ({"seed": 1}, {"llm.url": "http://127.0.0.1:9/v1", "llm.model": "m"}):
        with pytest.raises(InputError, match="was made with"):
            run("boxnet", lake=lake, overrides=few | change)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"llm.model": "m"}, "llm.url is missing"),
        ({"llm.model": "m", "llm.url": "localhost:80"}, "http://HOST"),
        ({"llm.model": "m", "llm.url": f"http://me:{SECRET}@127.0.0.1/v1"}, "takes no login"),
        ({"boxnet.conditions": ["agent-spy"]}, "Unknown condition"),
        ({"episodes.train": 3}, "episodes.test alone"),
        ({"train.epochs": 3}, "does not apply"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(lake, overrides, cause):
    reply = bte(lake, "run", "boxnet", *assignments(overrides))

    assert (reply.code, cause in reply.err, SECRET in reply.err) == (2, True, False)
    assert not Path(lake.url).exists()
