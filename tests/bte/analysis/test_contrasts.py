"""Units, contrasts, tests and importances, from plain tables."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bte.analysis import significance
from bte.analysis.compare.contrasts import compare
from bte.analysis.compare.design import Design, choose_design
from bte.analysis.compare.importance import importance
from bte.analysis.compare.measures import measures
from bte.analysis.curves import padded_curves, summaries
from bte.analysis.scale import Scale
from bte.analysis.significance import Sides, holm
from bte_schemas.record import Comparison
from support import rooms

RATE = {"episode_return": (0, 1)}


def compared(episodes, by, factors, metrics=("episode_return",), has_goal=False, **asked):
    design = choose_design(episodes, Comparison(by=by, **asked), factors, metrics[0])
    return design, compare(episodes, design, measures(metrics, has_goal, {}), seed=0)


def agents(rng, **columns):
    """Two methods of five agents with twenty episodes each, who differ by more than chance."""
    agent = np.repeat(np.arange(10), 20)
    plain = {"method": np.where(agent < 5, "a", "b"), "episode_return": rng.normal(size=10)[agent]}
    episodes = pl.DataFrame(plain | {name: make(agent) for name, make in columns.items()})
    return episodes.with_columns(pl.col("episode_return") + rng.normal(size=200))


@given(st.lists(st.lists(st.integers(0, 20), min_size=2, max_size=9), min_size=1, max_size=4))
def test_areas_and_slopes_are_numpys(curves):
    lengths = np.array([len(curve) - 1 for curve in curves])
    before, final = np.concatenate([c[:-1] for c in curves]), np.array([c[-1] for c in curves])

    made = summaries("e", padded_curves(before, final, lengths, 5), lengths, 5)

    for at, curve in enumerate(curves):
        restricted = (curve + [curve[-1]] * 5)[:6]
        expected = [np.trapezoid(curve), np.trapezoid(restricted)]
        expected += [np.polyfit(range(len(c)), c, 1)[0] for c in (curve, curve[:6])]
        names = ["auc_e", "auc_e_horizon", "slope_e", "slope_e_horizon"]
        assert [made[name][at] for name in names] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("columns", "unit"),
    [
        ({"brain": lambda agent: agent}, "brain"),
        ({"seed": lambda agent: agent % 5}, "seed"),
        ({"net": lambda agent: agent % 5}, "net"),
        ({"run": lambda agent: agent, "take": lambda agent: np.arange(200) // 5}, "run"),
        ({"seed": lambda agent: agent % 5, "take": lambda agent: np.arange(200) // 5}, "seed"),
        ({"agent": lambda agent: agent, "seed": lambda agent: np.arange(200) % 10}, "agent"),
        ({"weights": lambda agent: agent}, "weights"),
        ({"started": lambda agent: agent + 0.37}, "started"),
        ({"brain": lambda agent: pl.Series(agent).set(pl.Series(agent > 4), None)}, "brain"),
        ({"room": lambda agent: np.arange(200) % 4}, "episode"),
        ({"collisions": lambda agent: agent}, "episode"),
    ],
)
def test_the_unit_is_what_episodes_share(columns, unit):
    episodes = agents(np.random.default_rng(0), **columns)

    design, _ = compared(episodes, "method", ["method", *columns])

    assert design.unit == unit
    assert compared(episodes, "method", ["method", *columns], unit="episode")[0].unit == "episode"


def test_levels_are_contrasted_within_rooms_unless_that_is_turned_off():
    def effect(episodes, **asked):
        found = compared(episodes, "method", episodes.drop("episode_return").columns, **asked)[1]
        return found.contrasts["effect"].item()

    slightly = pl.concat([rooms(), *[rooms().unique(maintain_order=True)] * 200])
    won = rooms().with_columns(won=pl.col("episode_return") % 5 > 4)

    assert [effect(rooms()), effect(slightly), effect(won)] == pytest.approx([1, 1, 1])
    assert effect(rooms(), hold=()) == pytest.approx(-2)


@given(
    st.lists(st.tuples(*[st.integers(0, 2)] * 3, st.sampled_from([0, 0.25, 1])), min_size=1),
    st.sampled_from(["episode", "agent"]),
)
@settings(max_examples=60)
def test_any_design_gives_intervals_in_range_that_agree_with_their_tests(episodes, unit):
    columns = {"method": int, "room": int, "agent": int, "episode_return": float}
    episodes = pl.DataFrame(episodes, columns, orient="row")
    design = Design("method", unit, ["room"], [])

    found = compare(episodes, design, measures(["episode_return"], False, RATE), seed=0)

    for *_, mean, low, high in found.means.drop_nulls().rows():
        assert 0 <= low <= mean <= high <= 1
        assert low < high
    for *_, effect, low, high, p, _ in found.contrasts.drop("units").drop_nulls().rows():
        assert -1 <= low <= effect <= high <= 1
        assert low < high
        assert (p < 0.05) == (low * high > 0)


def test_the_p_value_is_scipys_permutation_tests_and_a_normal_samples_interval_is_welchs():
    first, second = np.array([-2.0, -1, 0, 1, 2]) * 2, np.array([-3.0, -2, -1, 0, 1, 2, 3]) + 2.5
    sides = Sides(np.r_[first, second], np.arange(12) < 5, np.zeros(12, int), False)

    def welch(a, b, axis=0):
        return stats.ttest_ind(a, b, axis=axis, equal_var=False)

    ours = significance.Tester(0, 100_000).difference(sides, Scale.of(sides.values))

    exact = stats.permutation_test((first, second), lambda *a, axis: welch(*a, axis).statistic)
    assert ours.p_value == pytest.approx(exact.pvalue, abs=0.02)
    assert (ours.low, ours.high) == pytest.approx(welch(first, second).confidence_interval())


def test_a_few_units_that_all_agree_are_not_taken_for_certainty():
    sides = Sides(np.repeat([1.0, 0], 3), np.arange(6) < 3, np.arange(6) % 3, True)

    found = significance.Tester(0, 10_000).difference(sides, Scale.of(sides.values))

    assert (found.effect, found.p_value) == (1, pytest.approx(0.25, abs=0.03))
    assert found.low < 0 < found.high == 1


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
        episodes = pl.concat([grid.with_columns(episode_return=rng.normal(size=64))] * 10)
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


@pytest.mark.parametrize("name", ["n_delivered", "food_eaten", "end_reason", "soup"])
def test_an_outcome_is_not_held_fixed(name):
    rng, method = np.random.default_rng(0), np.arange(200) % 2
    made = rng.poisson(2 + 2 * method)
    returns = 20.0 * made + rng.normal(size=200) * (name != "soup")
    episodes = pl.DataFrame({"method": method, name: made, "episode_return": returns})

    design, found = compared(episodes, "method", ["method", name])

    assert (design.held_fixed, found.contrasts["effect"].item() > 30) == ([], True)


def test_many_levels_take_little_memory():
    rng = np.random.default_rng(0)
    returns = rng.exponential(size=16_000) + (np.arange(16_000) % 128 == 7)
    episodes = pl.DataFrame({"teammate": np.arange(16_000) % 128, "episode_return": returns})

    tracemalloc.start()
    found = compared(episodes, "teammate", ["teammate"])[1].contrasts
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (found.filter(pl.col("p_holm") < 0.05)["level"].to_list(), peak < 200e6) == (["7"], True)
