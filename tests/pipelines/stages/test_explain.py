import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from bte_pipelines import InputError, explain, import_episodes, remove_explanation, run
from support import ODD_NAME, TINY, bte


def test_foragers_differ_in_the_games_words_and_explanations_accumulate(copied):
    reply = bte(copied, "explain", "demo", "seq_agent_lexi", "seq_agent_rlexi")
    other = explain("demo", ODD_NAME, "seq_agent_lexi", lake=copied)

    first = reply.out.splitlines()[0]
    assert first.startswith("1. seq_agent_lexi goes for the top-most food first in 9")
    assert "seq_agent_rlexi goes for the bottom-most food first in 9" in first
    rows = copied.table("demo", "differences").collect()
    assert set(rows.filter(rank=1)["teammate"]) == {"seq_agent_lexi", ODD_NAME}
    assert rows["exact"].all()
    assert len(other.figure("disagreements").axes) == 8
    assert "same start and random draws" in Path(other.report).read_text()
    remove_explanation("demo", "seq_agent_lexi", ODD_NAME, lake=copied)
    assert set(copied.table("demo", "differences").collect()["teammate"]) == {"seq_agent_lexi"}
    told = dict(copied.table("demo", "descriptions").select("teammate", "text").collect().rows())
    assert told["seq_agent_rlexi"].startswith("goes for the bottom-most food first")


def test_a_policy_and_its_copy_have_no_row(lake):
    twins = ["seq_agent_lexi", {"name": "twin", "policy": "seq_agent_lexi"}]
    run("demo", lake=lake, overrides=TINY | {"teammates": twins}, until="collect")

    answer = explain("demo", "twin", "seq_agent_lexi", lake=lake)

    assert answer.notes[0].startswith("No difference")
    assert lake.table("demo", "differences").collect().is_empty()


def test_cooks_differ_in_what_they_carry(lake):
    cooks = ["onion_agent_0", "plate_agent_0"]
    counts = {"episodes.train": 12, "episodes.val": 1, "episodes.test": 1}
    overrides = {"teammates": cooks, "partners": ["independent_agent_0"], **counts}
    run("coord_ring", lake=lake, overrides=overrides, until="collect")

    texts = explain("coord_ring", *cooks, lake=lake).table("differences").collect()["text"]

    assert any(
        re.match("When it holds an onion .*, plate_agent_0 waits 100%", text) for text in texts
    )


@pytest.mark.parametrize("kind", ["words", "numbers", "none"])
def test_an_imports_planted_threshold_is_found_by_its_columns_name(lake, kind):
    rng, episodes = np.random.default_rng(0), []
    for who in ["bold", "shy"] * 50:
        gap, other = rng.uniform(0, 10, 30), rng.normal(size=30)
        push = rng.normal(size=30) + 3 * (who == "bold") * (gap > 7)
        actions = {"words": np.where(push > 0, "shoot", "pass").tolist(), "numbers": push}
        obs = {
            "gap": gap,
            "other": other,
            "place": np.cumsum(push * (kind == "none")) - push * (kind == "none"),
        }
        episodes.append(
            {"obs": obs, "who": who} | ({"actions": actions[kind]} if kind in actions else {})
        )
    import_episodes(episodes, name="s", lake=lake)

    rows = explain("s", "bold", "shy", lake=lake).table("differences").collect()

    rule = rows.filter(kind="choice").row(0, named=True)
    assert rule["features"] == ["gap"]
    assert float(rule["text"].split()[4]) == pytest.approx(7, abs=0.2)
    assert not rule["exact"]


def test_clusters_go_by_their_numbers_and_other_columns_by_their_values(walkers, lake):
    shutil.copytree(walkers.lake.url, lake.url)

    clusters, robots = (explain("s", 0, 2, by=by, lake=lake) for by in (None, "robot"))

    assert clusters.table("differences").collect()["factor", "other"].row(0) == (
        "cluster",
        "cluster 2",
    )
    assert robots.table("differences").collect()["factor", "other"].row(0) == ("robot", "2")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["seq_agent_lexi", "seq_agent_rlex"], "Did you mean 'seq_agent_rlexi'"),
        (["seq_agent_lexi", "seq_agent_lexi"], "two that differ"),
        (["seq_agent_lexi", "train"], "not two values of one column"),
    ],
)
def test_names_that_are_no_two_of_a_kind_are_refused(copied, names, cause):
    with pytest.raises(InputError, match=cause):
        explain("demo", *names, lake=copied)
