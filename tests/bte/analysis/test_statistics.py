import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bte.analysis.accuracy import hit_counts, pair_accuracy, share_of_ceiling, summarise
from bte.analysis.intervals import wilson
from bte.analysis.pairs import cross_play, pair_statistics
from bte_pipelines.report.text_table import estimate
from bte_schemas.tables import GROUP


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
def test_wilson_intervals_are_scipys_but_wider_next_to_0_and_1(counts):
    share, low, high = pl.select(wilson("p", *map(pl.lit, counts))).row(0)

    theirs = stats.binomtest(*counts).proportion_ci(method="wilson")
    assert low == pytest.approx(theirs.low) or (counts[0] <= 2 and low < theirs.low)
    assert high == pytest.approx(theirs.high) or (counts[1] - counts[0] <= 2 and high > theirs.high)
    assert 0 <= low <= share <= high <= 1


def test_symmetric_pair_means_have_students_interval():
    values = np.array([-2, 2, 3, 7])

    row = pair_statistics(episodes({("a", "a"): values.tolist()})).row(0, named=True)

    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert (row["n"], row["mean_return"], row["completion_rate"]) == (4, 2.5, 0.75)
    assert (row["mean_return_low"], row["mean_return_high"]) == pytest.approx((low, high))
    assert row["mean_length_low"] == pytest.approx(low + 10)


def test_a_pair_that_never_failed_is_not_shown_as_certain():
    returns = {("a", "a"): np.full(2000, 0.5, np.float32), ("a", "b"): [0.5, 0.49999997, 0.4]}

    row = pair_statistics(episodes(returns)).row(0, named=True)

    assert estimate(row, "mean_return") == "0.5000 [0.4998, 0.5000]"


def test_groups_are_the_unit_of_accuracy():
    named = predictions(*["aaaa"] * 50, *["aabb"] * 50)

    by_episode, by_group = (
        pair_accuracy(hit_counts(rows)).row(0, named=True)
        for rows in (named, named.with_columns((pl.int_range(100) // 25).alias(GROUP)))
    )

    assert (by_episode["accuracy"], by_group["accuracy"], by_group["n"]) == (0.5, 0.5, 100)
    assert by_group["accuracy_low"] < 0.15 < 0.4 < by_episode["accuracy_low"]


def test_an_encoder_at_chance_has_none_of_its_ceiling():
    assert (share_of_ceiling(0.25, 0.25, 0.32), share_of_ceiling(0.5, 0.25, 0.75)) == (0, 0.5)


def test_cross_play_has_a_row_for_each_teammate():
    returns = {("a", "a"): [1, 1], ("a", "b"): [2, 2], ("b", "a"): [3, 3], ("b", "b"): [4, 4]}

    pairs = pair_statistics(episodes(returns))

    assert cross_play(pairs).rows() == [("a", 1, 2), ("b", 3, 4)]


def predictions(*rows):
    names = ["teammate", "partner", "predicted_teammate", "predicted_partner"]
    frame = pl.LazyFrame([tuple(row) for row in rows], names, orient="row")
    return frame.with_columns(own_br=pl.col("teammate") == pl.col("partner"), split=pl.lit("test"))


def test_accuracy_is_pooled_five_ways():
    accuracy = hit_counts(predictions("aaaa", "aaab", "abab", "abaa", "baab", "bbbb"))

    summary = summarise(accuracy, "test")

    assert {name: (pool["accuracy"], pool["n"]) for name, pool in summary.items()} == {
        "all_pairs": (3 / 6, 6),
        "own_br": (2 / 3, 3),
        "other_br": (1 / 3, 3),
        "teammate_only": (5 / 6, 6),
        "partner_only": (3 / 6, 6),
    }


def test_accuracy_over_no_episodes_is_undefined_rather_than_zero():
    other = summarise(hit_counts(predictions("aaaa")), "test")["other_br"]

    assert (other["accuracy"], other["accuracy_low"], other["n"]) == (None, None, 0)
