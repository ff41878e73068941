from dataclasses import dataclass
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

from bte import roster
from bte.games import GAMES
from bte.games.compact import Compact
from bte.likelihood import credit, posterior, score
from bte.policies.catalogue import bundled_policies
from bte.policies.policy import Policy
from bte.replay import Logged, replay
from bte.rollout import roll_out, start_keys
from support import LBF, POLICIES, rows


@dataclass(frozen=True)
class Tally:
    """Three steps, in which both see how many 1s have been played."""

    time_limit = 3
    slots = 16
    actions = 2
    obs_dtype = "int8"
    compact = Compact.without({}, 1)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 1)

    def step(self, state, actions):
        return state + sum(actions), 0.0, False

    def observe_compact(self, state, seat):
        return state[None]

    def legal(self, state, seat):
        return jnp.ones(2, bool)


@dataclass(frozen=True)
class Coin:
    """Its chance of a 1 is looked up by its hidden draw, and by the tally plus its step count."""

    table: tuple

    @property
    def draws(self):
        return len(self.table)

    def seated(self, game):
        return self, {}

    def fresh_memory(self):
        return jnp.int32(0)

    def act(self, params, memory, percept):
        one = jnp.array(self.table)[percept.draw, (percept.obs[0] + memory) % 2]
        return 3 * jnp.stack([1 - one, one]), memory + 1

    def chance(self, steps, seat):
        tallies = np.cumsum([0, *map(sum, steps)])
        ones = np.array(self.table)[:, (tallies[:-1] + range(len(steps))) % 2]
        return np.where([step[seat] for step in steps], ones, 1 - ones).prod(1).mean()


def test_the_posterior_and_the_ceiling_equal_brute_force_over_every_episode():
    first = [Coin(((0.2, 0.7),)), Coin(((1.0, 1.0), (0.0, 0.5))), Coin(((0.5, 0.5),))]
    second = [Coin(((0.9, 0.0),)), Coin(((0.3, 0.6), (0.8, 0.1)))]
    episodes = np.array(list(product([0, 1], repeat=6))).reshape(-1, 3, 2)
    joint = np.array(
        [[[a.chance(e, 0) * b.chance(e, 1) for b in second] for a in first] for e in episodes]
    )
    logged = Logged(np.zeros((64, 2), np.uint32), np.full(64, 3), episodes)

    ours, theirs = (s[:, 0] for s in score(Tally(), [first, second], logged, [3]).log_likelihoods)

    exact = joint / joint.sum((1, 2), keepdims=True)
    np.testing.assert_allclose(
        posterior(ours)[..., None] * posterior(theirs)[:, None], exact, atol=1e-6
    )
    pairs = product(range(3), range(2))
    ceiling = np.mean([joint[:, a, b] @ (credit(ours, a) * credit(theirs, b)) for a, b in pairs])
    assert ceiling == pytest.approx(joint.max((1, 2)).sum() / 6)


@pytest.fixture(scope="module")
def scored():
    """Four teammates, then an exact copy of the first and a clone of the last with faint noise."""
    names = ["seq_agent_lexi", "entitled_agent", "selfplay_s0_mid", "selfplay_s0_final"]
    rng, teammates = np.random.default_rng(0), [POLICIES[name] for name in names]
    noisy = {
        k: v + rng.normal(0, 1e-3, v.shape).astype("f4") for k, v in teammates[-1].params.items()
    }
    teammates += [teammates[0], Policy("mlp", noisy)]
    scores = []
    for place, teammate in enumerate(teammates):
        keys = start_keys(0, str(place), "", "test", range(384))
        played = roll_out(LBF, teammate, POLICIES["br_for_entitled_agent"], keys)
        logged = Logged.of(LBF, keys, played.lengths, played.actions)
        scores.append(score(LBF, [teammates], logged, [3, 100]))
    return np.array([s.log_likelihoods[0] for s in scores]), sum(s.overlap for s in scores)


def test_the_posterior_is_calibrated(scored):
    chances = posterior(scored[0])
    true = np.broadcast_to(np.eye(6)[:, None, None], chances.shape)

    for low, high in ((0, 0.05), (0.05, 0.3), (0.3, 0.6), (0.6, 1)):
        within = (chances > low) & (chances <= high)
        assert true[within].mean() == pytest.approx(chances[within].mean(), abs=0.03)


def test_two_copies_of_one_policy_get_a_half_each(scored):
    for place, copy in enumerate((0, 4)):
        assert set(credit(scored[0][copy][..., [0, 4]], place).ravel()) == {0.5}
        assert credit(scored[0][copy], copy).max() == 0.5


def test_planted_clones_are_grouped_and_different_teammates_are_not(scored):
    certainty = np.array([roster.certainty(own[:, -1], at) for at, own in enumerate(scored[0])])
    distance = roster.hellinger(scored[1], 6 * 384)

    group = roster.groups(distance, (certainty + certainty.T) / (2 * 384))

    assert [np.flatnonzero(group == g).tolist() for g in dict.fromkeys(group)] == [
        [0, 4],
        [1],
        [2],
        [3, 5],
    ]
    assert distance[0, 4] < 1e-2 < 0.5 < distance[0, 1] <= 1


def test_a_replay_gives_the_overcooked_frames_that_were_seen():
    game = GAMES["coord_ring"]
    player, keys = bundled_policies(game)["random"], start_keys(0, "a", "a", "val", range(2))
    played = roll_out(game, player, player, keys)

    seen = replay(game, Logged.of(game, keys, played.lengths, played.actions)).compact[0, :-1, :2]

    np.testing.assert_array_equal(
        game.compact.expand_rows(np.concatenate(seen.swapaxes(0, 1))), played.obs
    )


def test_the_stored_ceiling_follows_from_the_stored_posteriors_and_bounds_the_encoder(finished):
    confidence = pl.col("p_teammate").list.max() * pl.col("p_partner").list.max()
    expected = rows(finished.lake, table="posterior").select(confidence.mean()).item()
    best, ours = (
        finished.table(name)
        .group_by("steps")
        .agg(pl.sum("correct") / pl.sum("n"))
        .sort("steps")
        .collect()["correct"]
        for name in ("ceiling_by_steps", "accuracy_by_steps")
    )

    assert best[-1] == pytest.approx(expected, abs=0.03)
    assert best[-1] == pytest.approx(finished.table("ceiling").collect()["accuracy"].mean())
    assert ours[-1] == pytest.approx(
        finished.table("accuracy").filter(split="test").collect()["accuracy"].mean()
    )
    assert (best >= ours).all()
    assert best[0] < best[-1]
