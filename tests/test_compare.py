import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bte.compare.bootstrap import Bootstrap, holm
from bte.compare.contrasts import compare
from bte.compare.design import choose_design
from bte.compare.importance import importance
from bte.compare.measures import measures
from bte.curves import held, summaries
from bte_pipelines import import_episodes, run
from support import SMALL, bte, rows, written


def compared(episodes, by, factors, metrics=("episode_return",), has_goal=False):
    design = choose_design(episodes.lazy(), by, factors)
    return design, compare(episodes.lazy(), design, measures(metrics, has_goal), seed=0)


def singly(values):
    return np.stack([values, np.ones(len(values))], axis=1)


@given(st.lists(st.lists(st.integers(0, 20), min_size=2, max_size=9), min_size=1, max_size=4))
def test_areas_and_slopes_are_numpys(curves):
    lengths = np.array([len(curve) - 1 for curve in curves])
    before, final = np.concatenate([c[:-1] for c in curves]), np.array([c[-1] for c in curves])

    made = summaries("e", held(before, final, lengths, 5), lengths, 5)

    for at, curve in enumerate(curves):
        restricted = (curve + [curve[-1]] * 5)[:6]
        expected = [np.trapezoid(curve), np.trapezoid(restricted)]
        expected += [np.polyfit(range(len(c)), c, 1)[0] for c in (curve, curve[:6])]
        names = ["auc_e", "auc_e_horizon", "slope_e", "slope_e_horizon"]
        assert [made[name][at] for name in names] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("kind", "n", "noise"),
    [
        ("paired", 8, lambda rng, n: rng.normal(size=n)),
        ("paired", 20, lambda rng, n: rng.exponential(size=n)),
        ("paired", 20, lambda rng, n: 1.0 * (rng.random(n) < 0.6)),
        ("unpaired", 20, lambda rng, n: rng.exponential(size=n)),
    ],
)
def test_about_5_percent_of_tests_reject_when_there_is_no_effect(kind, n, noise):
    rng, test = np.random.default_rng(0), getattr(Bootstrap(0, 2000), kind)

    def rejected(shift):
        tests = [test(singly(noise(rng, n) + shift), singly(noise(rng, n))) for _ in range(1500)]
        assert all((t.p_value < 0.049) <= (t.effect.low * t.effect.high > 0) for t in tests)
        return np.mean([t.p_value < 0.05 for t in tests])

    assert 0.03 < rejected(0) < 0.07
    assert rejected(2) > 0.85


def test_a_few_units_that_all_agree_are_not_taken_for_certainty():
    test = Bootstrap(0).paired(singly(np.ones(3)), singly(np.zeros(3)))

    assert (test.effect.value, test.p_value) == (1, 0.25)


def test_holm_steps_down_and_ignores_undefined_tests():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03]))

    np.testing.assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06])


def test_own_br_resamples_teammates_so_their_quirks_are_no_effect():
    rng, names = np.random.default_rng(0), list("abcdefgh")
    grid = pl.DataFrame(
        [(a, b) for a in names for b in names], ["teammate", "partner"], orient="row"
    )
    grid = grid.with_columns(own_br=pl.col("teammate") == pl.col("partner"))
    rejections = 0
    for _ in range(100):
        episodes = pl.concat([grid.with_columns(episode_return=rng.normal(size=64))] * 50)
        design, found = compared(episodes, "own_br", ["teammate", "partner", "own_br"])
        rejections += found.contrasts["p_value"][0] < 0.05

    assert (design.unit, design.notes, found.contrasts["units"][0]) == ("teammate", [], 8)
    assert rejections <= 11


def trials():
    conditions = [("agent", True, 100), ("standard", True, 3), ("standard", False, 0)]
    return pl.DataFrame(
        {
            "system": system,
            "spies": spies,
            "max_boxes": boxes,
            "start_state": f"{seed}/{boxes}",
            "episode_return": 50.0 * seed + effect + (seed % 2) * spies,
        }
        for system, spies, effect in conditions
        for boxes in (2, 3)
        for seed in range(10)
    )


def test_a_confounded_factor_is_named_and_contrasted_within_the_other():
    design, found = compared(trials(), "spies", ["system", "spies", "max_boxes"])

    assert design.notes[0].startswith("spies is confounded with system.")
    assert found.contrasts.select("effect", "paired", "n", "n_versus").row(0) == (3.5, True, 20, 20)
    assert found.contrasts.select("mean", "mean_versus").row(0) == (228.5, 225)
    assert found.contrasts["p_value"][0] < 0.001


def test_episodes_are_paired_only_where_they_share_a_start_state():
    design, found = compared(trials(), "max_boxes", ["system", "spies", "max_boxes"])

    assert (design.notes, *found.contrasts.select("paired", "units").row(0)) == ([], False, 20)


def test_unfinished_episodes_count_at_the_horizon_and_converged_only_means_are_labelled():
    episodes = pl.DataFrame(
        {
            "teammate": ["a"] * 4,
            "converged": [True, True, False, False],
            "length": [10, 20, 30, 50],
            "steps_horizon": [10, 20, 50, 50],
        }
    )

    means = compared(episodes, "teammate", ["teammate"], ["converged", "length"], True)[1].means

    assert means.select("metric", "scope", "n", "mean").rows() == [
        ("converged", "all episodes", 4, 0.5),
        ("length", "all, to the horizon", 4, 32.5),
        ("length", "converged only", 2, 15),
    ]


def test_the_forest_finds_the_factor_that_matters_and_admits_to_predicting_nothing():
    rng = np.random.default_rng(0)
    episodes = pl.DataFrame(
        {"episode_id": range(300), "cause": list("xyz") * 100, "idle": rng.random(300)}
    ).with_columns(noise=rng.normal(size=300))
    effect = (pl.col("cause") == "x") * 4 + pl.col("noise")

    signal, noise, both = (
        importance(episodes, ["cause", "idle"], targets, seed=0)
        for targets in ({"y": effect}, {"y": pl.col("noise")}, {"y": effect, "z": -effect})
    )

    for found in (signal, both):
        assert found["predictive"].all()
        assert found["permutation"].to_list() == pytest.approx([1.5, 0], abs=0.25)
    assert (noise["predictive"].any(), noise["impurity"].sum()) == (False, pytest.approx(1))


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
