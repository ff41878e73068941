import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from bte.rollout import loop
from bte.rollout.loop import roll_out, start_keys
from bte.rollout.turn import Matchup, draw_start, sample
from bte.seeding import random_bits
from support import LBF, POLICIES

PAIRS = [
    ("seq_agent_nearest", "br_for_seq_agent_col"),
    ("entitled_agent", "br_for_entitled_agent"),
    ("br_for_seq_agent_lexi", "br_for_seq_agent_col"),
]


def episodes_of(pair, indices):
    return roll_out(
        LBF, [*(POLICIES[name] for name in pair)], start_keys(0, *pair, "train", indices)
    )


@pytest.mark.parametrize("pair", PAIRS)
def test_an_episode_alone_equals_that_episode_in_any_batch(pair):
    everything = episodes_of(pair, range(1500))

    for indices in (range(1), range(191, 192), range(1499, 1500), range(7, 700), range(600, 1500)):
        np.testing.assert_equal(
            dataclasses.astuple(episodes_of(pair, indices)),
            dataclasses.astuple(everything.between(indices.start, indices.stop)),
        )


def test_refilling_keeps_every_time_out_and_clears_memory():
    """Against plain play, in which each episode has a slot of its own from start to end."""
    pair = ("seq_agent_lexi", "seq_agent_lexi")
    policy = POLICIES[pair[0]]
    matchup = Matchup(LBF, (policy.architecture(LBF),) * 2)

    def play(key):
        match = matchup.begin(draw_start(LBF, key))
        turn = partial(matchup.play_turn, (policy.params,) * 2)
        return jax.lax.scan(lambda match, _: turn(match), match, length=100)[1]

    refilled = episodes_of(pair, range(2000))
    plain = jax.device_get(jax.jit(jax.vmap(play))(refilled.start_keys))

    lengths = plain.over.argmax(1) + 1
    real = np.arange(100) < lengths[:, None]
    np.testing.assert_array_equal(refilled.lengths, lengths)
    np.testing.assert_array_equal(refilled.terminated, plain.terminated.any(1))
    np.testing.assert_array_equal(refilled.obs, plain.inputs[0].obs[real])
    np.testing.assert_array_equal(refilled.actions, np.stack(plain.actions, -1)[real])
    np.testing.assert_array_equal(refilled.rewards, plain.reward[real])
    # JaxAHT's collector keeps half of the true share, which is about 17%.
    assert 0.14 < (~refilled.terminated).mean() < 0.2


def test_seed_pair_and_split_each_give_other_episodes():
    variants = [
        (0, "a", "b", "train"),
        (0, "a", "b", "val"),
        (0, "a", "b", "test"),
        (0, "b", "a", "train"),
        (0, "ab", "", "train"),
        (1, "a", "b", "train"),
        (2**32, "a", "b", "train"),
    ]

    keys = np.concatenate([start_keys(*variant, range(4096)) for variant in variants])

    assert len(np.unique(keys, axis=0)) == len(keys)


def test_pairs_of_the_same_architectures_share_one_compile():
    episodes_of(("seq_agent_lexi", "br_for_seq_agent_lexi"), range(3))
    compiled = loop._advance._cache_size()

    episodes_of(("seq_agent_farthest", "br_for_entitled_agent"), range(900))

    assert loop._advance._cache_size() == compiled


@given(
    st.lists(st.sampled_from([0, 0, 1e-9, 0.1, 1 / 3, 1]), min_size=6, max_size=6).filter(any),
    st.sampled_from([0, 2**32 - 1]) | st.integers(0, 2**32 - 1),
)
def test_an_impossible_action_is_never_sampled(weights, bits):
    chances = jnp.array(weights, jnp.float32) / sum(weights)

    assert weights[sample(chances, jnp.uint32(bits))] > 0


@pytest.mark.parametrize("lag", [1, 2, 16])
def test_draws_are_uniform_and_independent_across_seats_and_steps(lag):
    keys = start_keys(0, "a", "b", "train", range(4096))

    bits = jax.vmap(lambda key: random_bits(key, jnp.arange(200)))(keys)

    top = np.asarray(bits >> 28)
    assert chisquare(np.bincount((16 * top[:, :-lag] + top[:, lag:]).ravel())).pvalue > 1e-4
