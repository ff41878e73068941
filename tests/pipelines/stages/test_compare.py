"""`bte compare`, on stored studies."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bte_pipelines
from bte_pipelines import import_episodes, run
from support import SMALL, bte, rooms, rows, written


def test_lbf_energy_is_the_distance_to_the_remaining_food_through_the_last_step(finished):
    joined = rows(finished.lake).join(rows(finished.lake, table="metrics"), on="episode_id")

    def norm1(frame):
        *foods, me, other = np.frombuffer(frame, np.int8).reshape(-1, 3)
        return sum(abs(f[:2] - a[:2]).sum() / 2 for f in foods if f[2] for a in (me, other))

    assert joined["converged"].equals(joined["terminated"], check_names=False)
    for row in joined.gather_every(25).to_dicts():
        curve = list(map(norm1, row["obs"]))
        last = 2 * (row["auc_norm1"] - np.trapezoid(curve)) - curve[-1]
        assert last == 0 if row["converged"] else last >= 1
        assert row["auc_norm2"] <= row["auc_norm1"]


def test_compare_prints_stores_and_stays_in_the_report(copied):
    reply = bte(
        copied, "compare", "demo", "--by", "own_br", "--metric=length", "--metric=auc_norm1"
    )
    again = run("demo", lake=copied, overrides=SMALL)

    assert reply.code == 0, reply.err
    assert reply.out.startswith("length (to the horizon) ")
    assert " true" not in reply.out
    for said in ("3 teammates", "converged only", "length + auc_norm1", "held-out R2"):
        assert said in reply.out
    assert (again.computed, Path(again.report).read_text().count("Compared by own_br")) == ([], 1)
    query = """SELECT avg(length) FILTER (own_br AND converged) = (
                   SELECT mean FROM conditions
                   WHERE metric = 'length' AND level = 'true' AND scope = 'converged only') AS same
               FROM metrics"""
    assert json.loads(bte(copied, "sql", "demo", query, "--format=json").out) == [{"same": True}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--by", "ownbr"], "Did you mean 'own_br'?"),
        (["--by", "own_br", "--metric", "lenght"], "Did you mean 'length'?"),
        (["--by", "own_br", "--target", "responses"], "has no responses"),
        (["--by", "own_br", "--unit", "teamate"], "Did you mean 'teammate'?"),
        (["--by", "own_br", "--hold", "own_br"], "is what is compared"),
        (["--by", "own_br", "--where", "lenght > 3"], "lenght"),
        (["--by", "own_br", "--where", "length"], "not true or false"),
        (["--by", "own_br", "--where", "length < 0"], "No episode meets"),
        (["--by", "own_br", "--where", "EXISTS (FROM read_text('README.md'))"], "disabled"),
        (["--by", "own_br", "--remove"], "remembers no comparison"),
    ],
)
def test_an_unknown_factor_or_metric_is_refused_and_changes_nothing(copied, arguments, cause):
    before = written(copied)

    reply = bte(copied, "compare", "demo", *arguments)

    assert (reply.code, cause in reply.err, written(copied)) == (2, True, before)


def test_compare_refuses_a_damaged_shard(copied):
    (shard := min(written(copied, "demo/episodes/test/*"))).write_bytes(b"")

    reply = bte(copied, "compare", "demo", "--by", "own_br")

    assert (reply.code, str(shard) in reply.err) == (2, True)


def test_an_import_is_compared_by_its_own_columns_and_says_that_it_has_no_energy(lake):
    obs = [np.ones((2 + 5 * (i % 2) + i % 3, 1)) for i in range(24)]
    import_episodes({"obs": obs, "team": ["a", "b"] * 12}, name="s", lake=lake)

    reply = bte(lake, "compare", "s", "--by", "team")

    assert "they have no energy" in reply.out
    assert lake.table("s", "contrasts").collect().select("effect", "unit").row(0) == (5, "episode")


def imported(lake, episodes):
    obs = [np.full((2, 1), i) for i in range(len(episodes))]
    columns = {"obs": obs, **episodes.to_dict(as_series=False)}
    import_episodes(columns, name="s", lake=lake, labels=["method"])


def test_the_answer_comes_first_with_its_unit_and_what_was_held_fixed(lake):
    imported(lake, rooms().with_columns(seed=pl.int_range(200) % 10, grip=pl.int_range(200) / 7))

    whole = bte(lake, "compare", "s", "--by", "method").out
    forest = lake.table("s", "importance").collect()
    part = bte_pipelines.compare(
        "s", "method", metrics="grip", where="room = 'hard'", lake=lake, unit="episode"
    )

    assert whole.startswith("episode_return is 1.00 higher for old than for new: 2.50 against 1.50")
    assert "10 seeds, paired, with room held fixed. The plain means are 1.00 against 3.00" in whole
    assert forest.filter(feature="seed")["permutation"].item() > 0.01
    assert part.notes[0].startswith("Where room = 'hard': grip is 10.0 higher for old than for new")
    assert part.table("contrasts").select("n", "n_versus").collect().row(0) == (80, 20)


def test_a_comparison_that_fails_is_not_remembered_and_one_can_be_removed(lake):
    imported(lake, rooms())
    report = Path(bte_pipelines.compare("s", "room", lake=lake).report)
    # A file where the result's folder must go stands for any failure on the way.
    results = Path(lake.url, "s", "results")
    (results / "compare").rename(results / "kept")
    (results / "compare").touch()

    failed = bte(lake, "compare", "s", "--by", "method")
    (results / "compare").unlink()
    (results / "kept").rename(results / "compare")

    assert (failed.code > 0, list(lake.study("s").record().comparisons)) == (True, ["room"])
    assert "Compared by room" in report.read_text()
    assert bte(lake, "compare", "s", "--by", "room", "--remove").code == 0
    assert (lake.study("s").record().comparisons, "Compared" in report.read_text()) == ({}, False)


def test_a_comparison_that_new_settings_leave_without_episodes_does_not_stop_the_run(lake):
    imported(lake, rooms())
    bte_pipelines.compare("s", "room", where="method = 'old'", lake=lake)
    run("s", lake=lake, overrides={"teammates": ["new"]}, until="metrics")

    answer = bte_pipelines.compare("s", "split", lake=lake)

    assert "This cannot be compared any more. No episode meets" in Path(answer.report).read_text()


def test_what_a_contrast_leaves_out_is_said(lake):
    row = pl.int_range(200)
    late = pl.when((pl.col("method") == "old") | (row < 30)).then(row % 7)
    never = pl.when(pl.col("method") == "old").then(row)
    mood = pl.when(row % 2 == 0).then(pl.lit("unknown"))
    imported(lake, rooms().with_columns(late=late, never=never, mood=mood, wind=row / 3))

    late, never = (
        bte_pipelines.compare("s", "method", metrics=m, lake=lake).notes for m in ("late", "never")
    )
    moods = bte_pipelines.compare("s", "mood", lake=lake).table("conditions").collect()["level"]

    assert "70 episodes have no late" in late[0]
    assert "episodes have no counterpart" in late[0]
    assert any(note.startswith("wind also differs by method") for note in late)
    assert never[0].startswith("No two levels of method have a value of never")
    assert set(moods) == {"unknown", "null"}
