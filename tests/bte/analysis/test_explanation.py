"""Planted differences between two made-up policies, with their chances known and learned."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.planted import PLANTED, STEPS, explained, played, usual
from bte.analysis.explanation.choices import learned_choices
from bte.analysis.explanation.findings import differences, distinctions
from bte.games.vocabulary import Vocabulary


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_difference_comes_first(kind, exact):
    policy, features, words = PLANTED[kind]

    first, *_ = explained(*played(policy, 0), exact)

    assert first.features[:1] == features
    assert words in first.text or not exact


def test_a_rules_figures_are_the_held_out_episodes_own():
    sample, chances, taken = played(PLANTED["threshold"][0], 0)
    there = (sample.watched.obs[:, 2] > 0.5) & np.repeat(sample.held_out, STEPS)

    first, *_ = explained(sample, chances, taken, True)

    assert first.checked[:2] == pytest.approx((chances[0, there, 2].mean(), 1))


@pytest.mark.parametrize(("exact", "groups"), [(True, 0), (False, 0), (False, 20)])
def test_a_policy_and_its_copy_do_not_differ(exact, groups):
    samples = [played(usual, seed, 80, groups=groups) for seed in range(8)]

    assert [finding for sample in samples for finding in explained(*sample, exact)] == []


def test_one_policy_in_other_states_has_no_rule_about_its_choices():
    found = explained(*played(usual, 0, drift=0.7), False)

    assert {finding.kind for finding in found} == {"episode"}


def test_only_one_that_differs_is_set_apart():
    assert list(distinctions(played(usual, 0)[0], 2)) == [None, None]
    assert all(
        f.features == ["takes 0"] for f in distinctions(played(PLANTED["often"][0], 0)[0], 2)
    )


def with_actions(taken, kind, words):
    sample = played(usual, 0)[0]
    sample = replace(sample, watched=replace(sample.watched, taken=taken))
    sample = replace(sample, kind=kind, vocabulary=words)
    return differences(sample, learned_choices(sample, 0), "AB")


def test_a_difference_in_how_actions_vary_is_found():
    rng, second = np.random.default_rng(0), np.repeat(np.arange(200) % 2, STEPS)
    amounts = rng.normal(0, 1 + second)[:, None]
    choices = rng.integers(3, size=len(second))
    choices = np.where(second, np.repeat(choices[::2], 2), choices)

    spread, *_ = with_actions(amounts, "values", Vocabulary.of_amounts(["steer"]))
    sticky, *_ = with_actions(np.eye(3)[choices], "choices", Vocabulary(list("xyz")))

    assert spread.text.startswith(("B varies steer", "B changes steer"))
    assert sticky.text.startswith("B repeats its last action at 6")


def test_that_a_value_is_missing_can_be_the_condition():
    sample, chances, taken = played(PLANTED["threshold"][0], 0)
    obs = sample.watched.obs
    obs[:, 3], obs[:, 2] = np.where(obs[:, 2] > 0.5, np.nan, obs[:, 3]), 0

    first, *_ = explained(sample, chances, taken, True)

    assert first.text.startswith("When d is missing")
