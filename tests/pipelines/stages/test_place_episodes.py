import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from bte.analysis import resemblance
from bte_pipelines import InputError, import_episodes, import_jaxaht, place, run
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.visitors import Visitors
from support import ODD_NAME, SMALL, bte, whole_episodes_of

NAMESAKES = {
    "SequentialFruitAgent(lexicographic)": "seq_agent_lexi",
    "SequentialFruitAgent(reverse_lexicographic)": "seq_agent_rlexi",
    "SequentialFruitAgent(column_major)": "seq_agent_col",
    "SequentialFruitAgent(reverse_column_major)": "seq_agent_rcol",
    "SequentialFruitAgent(nearest_agent)": "seq_agent_nearest",
    "SequentialFruitAgent(farthest_agent)": "seq_agent_farthest",
    "GreedyHeuristicAgent(closest_self)": "greedy_closest_self",
    "GreedyHeuristicAgent(closest_teammate)": "greedy_closest_teammate",
    "GreedyHeuristicAgent(closest_avg)": "greedy_closest_avg",
    "EntitledAgent": "entitled_agent",
}


def nearest(answer):
    rows = answer.table("neighbours").sort("distance").collect().unique("placed", keep="first")
    return {placed: (name, fit) for placed, name, fit in rows["placed", "teammate", "fit"].rows()}


def test_a_teammates_recordings_are_put_on_it_and_a_strangers_on_nobody(copied):
    rng = np.random.default_rng(0)
    tested = [e for e in whole_episodes_of(copied, "demo") if e["split"] == "test"]
    episodes = [{"obs": e["obs"], "actions": e["actions"], "who": e["teammate"]} for e in tested]
    episodes += [
        {"obs": e["obs"], "actions": rng.integers(0, 6, (e["length"], 2)), "who": "stranger"}
        for e in tested[::9]
    ]
    import_episodes(episodes, name="seen", lake=copied)

    answer = place("demo", episodes="seen", lake=copied)

    found = nearest(answer)
    assert found.pop("stranger")[1] == "poor"
    assert found == {n: (n, "good") for n in ("seq_agent_lexi", "seq_agent_rlexi", ODD_NAME)}
    assert len(copied.table("demo", "placed").filter(episodes_of="seen").collect()) == len(episodes)
    assert "the roster lacks its like" in bte(copied, "place", "demo", "--episodes", "seen").out
    # Under its name, a study can be imported again.
    import_episodes(episodes[:5], name="seen", lake=copied, replace=True)
    assert place("demo", episodes="seen", lake=copied).table("neighbours").collect()["n"].max() == 5


def test_stored_frames_give_the_likelihoods_that_a_replay_does(copied):
    host = Inputs.of(copied.study("demo"))
    policies = [host.policy("teammates", name) for name in host.task.teammates]
    rows = host.read(host.shards()[0], None)
    replayed, recorded = Visitors(host, host), Visitors(host, host)
    vars(recorded)["same_game"] = False

    ours, theirs = (
        resemblance.log_likelihoods(host.game, policies, v.logged(rows))
        for v in (replayed, recorded)
    )

    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    counts = (resemblance.action_counts(host.game, v.logged(rows)) for v in (replayed, recorded))
    np.testing.assert_array_equal(*counts)


@pytest.mark.parametrize(
    ("episode", "cause"),
    [
        ({"obs": np.ones((4, 3)), "actions": [0] * 4}, "3 numbers, and not 15"),
        ({"obs": np.ones((4, 15))}, "reads actions"),
        ({"obs": np.full((4, 15), 0.5), "actions": [0] * 4}, "another game or layout"),
        ({"obs": np.ones((4, 15)), "actions": [9] * 4}, "the action 9"),
        ({"obs": np.ones((4, 15)), "actions": ["up"] * 4}, "words"),
    ],
)
def test_episodes_of_another_game_are_refused(copied, episode, cause):
    import_episodes([episode] * 3, name="other", lake=copied)

    with pytest.raises(InputError, match=cause):
        place("demo", episodes="other", lake=copied)

    assert copied.study("demo").record().placements == {}


def test_an_import_has_a_map_to_place_on_too(lake):
    rng = np.random.default_rng(0)

    def cooks(name, count, **tastes):
        episodes = [
            {
                "obs": rng.normal(size=(20, 2)),
                "actions": rng.choice(words, 20).tolist(),
                "cook": cook,
            }
            for cook, words in tastes.items()
            for _ in range(count)
        ]
        import_episodes(episodes, name=name, lake=lake)

    cooks("roster", 60, baker=["bake", "bake", "stir"], stirrer=["stir", "stir", "wash"])
    # Its words have other numbers, as it never bakes.
    cooks("guests", 10, guest=["stir", "stir", "wash"])
    run("roster", lake=lake, overrides={"train.epochs": 2})

    assert nearest(place("roster", episodes="guests", lake=lake)) == {"guest": ("stirrer", "good")}


def test_the_agents_that_people_played_with_are_likeliest_under_their_namesakes(lake, reference):
    few = {f"episodes.{split}": 1 for split in ("train", "val", "test")}
    run("demo", lake=lake, until="population", overrides=few)
    import_jaxaht(reference.parent / "recorded" / "people_lbf", name="agents", lake=lake)
    host = Inputs.of(lake.study("demo"))
    visitors, names = Visitors(host, Inputs.of(lake.study("agents"))), host.task.teammates

    rows = pa.concat_tables(visitors.parts())
    policies = [host.policy("teammates", name) for name in names]
    scores = resemblance.log_likelihoods(host.game, policies, visitors.logged(rows))

    labels = pl.Series(rows["teammate"]).to_numpy()
    shared = {label: name for label, name in NAMESAKES.items() if name in names}
    assert len(shared) == 8
    assert {label: names[scores[labels == label].sum(0).argmax()] for label in shared} == shared


def test_a_run_with_other_settings_places_everything_again(copied):
    episodes = [
        {"obs": e["obs"], "actions": e["actions"]} for e in whole_episodes_of(copied, "demo")[:9]
    ]
    for name in ("kept", "gone"):
        import_episodes(episodes, name=name, lake=copied)
        place("demo", episodes=name, lake=copied)
    reply = bte(copied, "place", "demo", "greedy_closest_self")
    before = copied.table("demo", "placed").filter(episodes_of="kept").collect()
    shutil.rmtree(copied.study("gone").folder.url())

    outcome = run("demo", lake=copied, overrides=SMALL | {"embed.perplexity": 5})

    assert "How greedy_closest_self played" in reply.out
    assert len(outcome.table("placed_returns").collect()) == 3
    assert set(outcome.table("placed").collect()["placed"]) == {"kept", "greedy_closest_self"}
    assert not before.equals(outcome.table("placed").filter(episodes_of="kept").collect())
    assert "episodes/gone cannot be placed" in Path(outcome.report).read_text()
