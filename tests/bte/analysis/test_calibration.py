"""A quick part of `benchmarks.calibration`. Each case is seeded, so it passes or fails for good."""

import pytest

from benchmarks.calibration import CASES, Rate

QUICK = {
    "normal, 2 levels of 5 agents": 100,
    "binary, 2 levels of 5 agents in confounded rooms": 60,
    "normal, 2 levels in confounded rooms": 60,
    "binary, 10 against 50": 150,
    "skewed, 2 levels of 5": 100,
    "capped, 2 levels of 5": 100,
    "returns, 8 levels of 20": 60,
    "binary, 8 levels paired on 20": 50,
    "normal, 2 levels paired on 8": 60,
    "returns, 20 levels of 20": 20,
    "capped, pairs of 5": 40,
    "returns, pairs of 20": 40,
    "3 normal runs, 0.9 shared": 60,
    "3 skewed runs, 0.9 shared": 60,
    "5 above the reference runs, 0.1 shared": 40,
    "proportions of 5": 100_000,
    "proportions of 20": 100_000,
    "4 groups, 0.2, 0.5": 2000,
    "20 groups, 2, 0.9": 2000,
}


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("case", QUICK)
def test_no_error_rate_passes_its_bound_and_real_effects_are_found(case):
    rates = list(CASES[case](QUICK[case]))

    assert rates
    assert [rate for rate in rates if not rate.holds(doubt=0.01)] == []


def test_a_test_that_is_too_sure_or_too_shy_would_fail():
    assert not Rate("", "false alarms", 20, 100).holds(0.01)
    assert not Rate("", "misses of intervals", 26, 100).holds(0.01)
    assert not Rate("", "power", 50, 100, reference=0.9).holds(0.01)
