import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bte.analysis.evaluation import groups, measures
from bte.analysis.evaluation.normalising import clearly_positive, normalised
from bte.analysis.evaluation.tables import Evaluation
from bte.analysis.evaluation.uncertainty import drawn_means, estimate, improvement

# What rliable 1.2.0 gives: mean, IQM, optimality gap, and the probability of improvement.
RLIABLE = [
    (
        [[11, 8, 6, 3, 4], [0, 0, 0, 2, 10], [8, 11, 6, 7, 12]],
        [[9, 8, 7, 7, 12], [3, 10, 8, 0, 5], [11, 7, 0, 9, 9], [11, 2, 1, 11, 0]],
        [0.586666666667, 0.6, 0.44, 0.433333333333],
    ),
    (
        [[7, 1, 3], [6, 5, 5], [0, 0, 1], [0, 8, 6], [8, 3, 8]],
        [[9, 4, 5], [12, 10, 12], [4, 8, 12], [8, 10, 8]],
        [0.406666666667, 0.411111111111, 0.593333333333, 0.15],
    ),
    (
        [[9, 5, 11, 1, 7, 9, 10]],
        [
            [6, 4, 4, 5, 6, 9, 11],
            [0, 12, 6, 4, 8, 7, 3],
            [4, 9, 7, 6, 4, 9, 5],
            [4, 11, 3, 2, 9, 8, 0],
        ],
        [0.742857142857, 0.8, 0.271428571429, 0.607142857143],
    ),
]
THREE = measures.mean, measures.iqm, measures.optimality_gap


@pytest.mark.parametrize(("ours", "theirs", "expected"), RLIABLE)
def test_the_measures_are_rliables(ours, theirs, expected):
    ours, theirs = np.array(ours) / 10, np.array(theirs) / 10

    found = [*(m(ours) for m in THREE), measures.probability_of_improvement(ours, theirs)]

    np.testing.assert_allclose(found, expected)


def test_the_measures_match_jaxaht_and_zsc_eval():
    returns = np.array([[0.5, 0.25, 0.5, 0], [0.1, 0.3, 0.2, 0.5]]).T
    scores = normalised(returns, np.zeros(2), np.array([0.5, 0.4]))

    np.testing.assert_allclose([m(scores) for m in THREE], [0.65625, 0.6875, 0.375])
    assert measures.br_prox(np.array([[160 / 200, 90 / 180, 130 / 100, 30 / 120]])) == 0.65


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(1, 5))
def test_clones_share_one_vote(seed, clones):
    rng = np.random.default_rng(seed)
    places, scores = np.arange(5.0), rng.random((3, 5))
    roster = [*range(5), *[0] * clones]
    distance = abs(places[roster][:, None] - places[roster]) / 5

    copies = groups.copy_groups(distance <= 0.15, distance)

    assert measures.mean(scores[:, roster], groups.votes(copies)) == pytest.approx(scores.mean())
    assert len({*groups.alike_groups(copies, distance)[np.array(roster) == 0]}) == 1


def test_runs_that_differ_are_less_sure_than_their_many_episodes():
    rng = np.random.default_rng(0)
    returns = np.array([0.4, 0.6, 0.8])[:, None, None] + rng.normal(0, 0.1, (3, 8, 500))
    drawn = drawn_means(returns, 0)

    runs, one = (estimate(measures.mean, some, 500) for some in (drawn, drawn[:, :1]))

    assert runs.low < 0.2 < 1 < runs.high
    assert 0.39 < one.low < 0.4 < one.high < 0.41
    copies = Evaluation({"a": drawn[:, [0, 0, 0]]}, {"a": "xxx"}, [], 500)
    mean, *_ = copies.aggregates(np.arange(drawn.shape[2]))
    assert [mean[f"value{end}"] for end in ("", "_low", "_high")] == pytest.approx(one)
    assert improvement(drawn, drawn).value == 0.5


def test_no_reference_that_is_negative_tiny_or_noise_is_divided_by():
    noise = np.tile([1.0, -1.0], 50)
    spans = np.array([10 + noise, 8 + noise, -5 + noise, 0.001 + 0 * noise, 1 + 9 * noise])

    assert clearly_positive(spans).tolist() == [True, True, False, False, False]


def test_runs_that_return_the_same_are_still_so_many_runs():
    drawn = drawn_means(np.repeat([1.0, 1, 1, 1, 0.5], 4 * 16).reshape(5, 4, 16), 0)

    value, low, high = estimate(measures.mean, drawn, 16)

    assert (value, 0.3 < low < 0.7, 1 < high < 1.3) == (pytest.approx(0.9), True, True)
