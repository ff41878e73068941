import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bte.statistics import (
    cross_play,
    pair_accuracy,
    pair_statistics,
    summarise,
    wilson,
)


def episodes(returns_by_pair):
    return pl.LazyFrame(
        {
            "teammate": teammate,
            "partner": partner,
            "own_br": teammate == partner,
            "episode_return": float(value),
            "length": 10 + int(value),
            "terminated": value > 0,
        }
        for (teammate, partner), values in returns_by_pair.items()
        for value in values
    )


@given(st.integers(1, 10**6).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_wilson_intervals_are_scipys(counts):
    share, low, high = pl.select(wilson("p", *map(pl.lit, counts))).row(0)

    assert (low, high) == pytest.approx(stats.binomtest(*counts).proportion_ci(method="wilson"))
    assert 0 <= low <= share <= high <= 1


def test_pair_means_have_students_interval():
    values = np.array([0, 1, 2, 7])

    row = pair_statistics(episodes({("a", "a"): values.tolist()})).row(0, named=True)

    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert (row["n"], row["mean_return"], row["completion_rate"]) == (4, 2.5, 0.75)
    assert (row["mean_return_low"], row["mean_return_high"]) == pytest.approx((low, high))
    assert (row["mean_length_low"], row["mean_length_high"]) == pytest.approx((low + 10, high + 10))


def test_cross_play_has_a_row_for_each_teammate():
    returns = {("a", "a"): [1, 1], ("a", "b"): [2, 2], ("b", "a"): [3, 3], ("b", "b"): [4, 4]}

    pairs = pair_statistics(episodes(returns))

    assert cross_play(pairs).rows() == [("a", 1, 2), ("b", 3, 4)]


def predictions(*rows):
    names = ["teammate", "partner", "predicted_teammate", "predicted_partner"]
    frame = pl.LazyFrame([tuple(row) for row in rows], names, orient="row")
    return frame.with_columns(own_br=pl.col("teammate") == pl.col("partner"), split=pl.lit("test"))


def test_accuracy_is_pooled_five_ways():
    accuracy = pair_accuracy(predictions("aaaa", "aaab", "abab", "abaa", "baab", "bbbb"))

    summary = summarise(accuracy, "test")

    assert {name: (pool["accuracy"], pool["n"]) for name, pool in summary.items()} == {
        "all_pairs": (3 / 6, 6),
        "own_br": (2 / 3, 3),
        "other_br": (1 / 3, 3),
        "teammate_only": (5 / 6, 6),
        "partner_only": (3 / 6, 6),
    }


def test_accuracy_over_no_episodes_is_undefined_rather_than_zero():
    other = summarise(pair_accuracy(predictions("aaaa")), "test")["other_br"]

    assert (other["accuracy"], other["accuracy_low"], other["n"]) == (None, None, 0)
