from dataclasses import dataclass
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

from bte.analysis import likeness
from bte.analysis.likelihood import credit, posterior, score
from bte.games.base import Game
from bte.games.registry import GAMES
from bte.policies.catalogue import bundled_policies
from bte.policies.policy import Policy
from bte.rollout.loop import roll_out, start_keys
from bte.rollout.replay import Logged, others_frames, replay
from support import LBF, POLICIES, rows


@dataclass(frozen=True)
class Tally(Game):
    """Three steps, in which both see how many 1s have been played."""

    time_limit = 3
    slots = 16
    actions = 2
    obs_dtype = "int8"
    obs_names = ("tally",)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 1)

    def step(self, state, actions):
        return state + sum(actions), 0.0, False

    def observe_compact(self, state, seat):
        return state[None]

    def legal(self, state, seat):
        return jnp.ones(2, bool)


class OwnPolicy:
    """An architecture that is its own policy."""

    compiles = True

    def for_seat(self, seat):
        return self


@dataclass(frozen=True)
class Coin(OwnPolicy):
    """Its chance of a 1 is looked up by its hidden draw, and by the tally plus its step count."""

    table: tuple

    @property
    def draws(self):
        return len(self.table)

    def seated(self, game, seat):
        return self, {}

    def fresh_memory(self):
        return jnp.int32(0)

    def act(self, params, memory, given):
        one = jnp.array(self.table)[given.draw, (given.obs[0] + memory) % 2]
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

    scores = score(Tally(), [first, second], logged, np.zeros(64, int), [3])

    ours, theirs = (seat[:, 0] for seat in scores.log_likelihoods)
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
        played = roll_out(LBF, [teammate, POLICIES["br_for_entitled_agent"]], keys)
        logged = Logged.of(LBF, keys, played.lengths, played.actions)
        scores.append(score(LBF, [teammates], logged, np.full(384, place), [3, 100]))
    return np.array([s.log_likelihoods[0] for s in scores]), np.array([s.gaps for s in scores])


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
    certainty = np.array(
        [likeness.certainty(own[:, -1], np.full(384, at)) for at, own in enumerate(scored[0])]
    )
    gap, separability = (
        likeness.between_each_two(f.sum(1)[:, None], np.full((6, 1), 384), np.zeros((6, 1), bool))
        for f in (scored[1], certainty)
    )

    group = likeness.groups(distance := np.sqrt(gap), separability)

    assert [np.flatnonzero(group == g).tolist() for g in dict.fromkeys(group)] == [
        [0, 4],
        [1],
        [2],
        [3, 5],
    ]
    assert distance[0, 4] < 1e-2 < 0.5 < distance[0, 1] <= 1


def test_a_third_teammate_does_not_move_the_distance_of_two():
    sums, counts = np.random.default_rng(0).random((3, 3, 3)), np.full((3, 3), 5)

    three = likeness.between_each_two(sums, counts, np.eye(3, dtype=bool))
    two = likeness.between_each_two(sums[:2, :2, :2], counts[:2, :2], np.eye(2, dtype=bool))

    np.testing.assert_allclose(three[:2, :2], two)


@pytest.mark.parametrize("name", ["lbf_12x12", "coord_ring"])
def test_an_action_is_marked_as_having_no_effect_only_where_it_does_what_waiting_does(name):
    game, actions = GAMES[name], jnp.arange(6)

    def outcome(state, both):
        following, reward, _ = game.step(state, tuple(both))
        return jnp.concatenate([jnp.ravel(x) for x in [*jax.tree.leaves(following), reward]])

    def step(state, both):
        every = jax.vmap(lambda a: jax.vmap(lambda b: outcome(state, (a, b)))(actions))(actions)
        idle = [(seat == seat[game.wait]).all((1, 2)) for seat in (every, every.swapaxes(0, 1))]
        return game.step(state, tuple(both))[0], (game.observe_compact(state, 0), jnp.stack(idle))

    starts = jax.jit(jax.vmap(game.reset))(jax.random.split(jax.random.key(0), 100))
    taken = jax.random.randint(jax.random.key(1), (60, 100, 2), 0, 6)
    obs, idle = jax.lax.scan(jax.vmap(step), starts, taken)[1]

    marked = np.asarray(jax.jit(game.no_effect)(obs.reshape(6000, -1))).transpose(2, 0, 1)

    idle = np.asarray(idle).reshape(6000, 2, 6) & (np.arange(6) != game.wait)
    assert not (marked & ~idle).any()
    assert marked.sum() > 0.97 * idle.sum()


def test_a_twin_that_waits_where_the_other_bumps_into_food_is_at_no_distance():
    lexi, params = POLICIES["seq_agent_lexi"].seated(LBF)

    class Twin(OwnPolicy):
        draws, fresh_memory = 1, staticmethod(lexi.fresh_memory)

        def seated(self, game, seat):
            return self, params

        def act(self, params, memory, given):
            chances, memory = lexi.act(params, memory, given)
            bumps = ~given.legal * chances
            return (chances - bumps).at[LBF.wait].add(bumps.sum()), memory

    keys = start_keys(0, "a", "a", "test", range(192))
    played = roll_out(LBF, [POLICIES["seq_agent_lexi"], POLICIES["br_for_seq_agent_col"]], keys)
    logged = Logged.of(LBF, keys, played.lengths, played.actions)

    scores = score(LBF, [[POLICIES["seq_agent_lexi"], Twin()]], logged, np.zeros(192, int), [100])

    futile = np.asarray(LBF.no_effect(played.obs))[0, played.actions[:, 0], range(len(played.obs))]
    assert futile.mean() > 0.02
    assert scores.gaps.max() < 1e-6
    np.testing.assert_allclose(*scores.log_likelihoods[0].T, atol=1e-4)


def test_a_replay_gives_the_overcooked_frames_that_were_seen():
    game = GAMES["coord_ring"]
    player, keys = bundled_policies(game)["random"], start_keys(0, "a", "a", "val", range(2))
    played = roll_out(game, [player, player], keys)

    seen = replay(game, Logged.of(game, keys, played.lengths, played.actions)).compact[0, :-1, :2]

    np.testing.assert_array_equal(
        game.compact.expand_rows(np.concatenate(seen.swapaxes(0, 1))), played.obs
    )


def test_the_partners_frames_are_the_teammates_with_the_agents_swapped():
    keys = start_keys(0, "a", "a", "val", range(LBF.slots + 3))
    played = roll_out(LBF, [POLICIES["seq_agent_lexi"], POLICIES["br_for_seq_agent_lexi"]], keys)

    theirs = others_frames(LBF, Logged.of_played(LBF, played))[:, 0]

    np.testing.assert_array_equal(theirs, played.obs[:, [*range(9), 12, 13, 14, 9, 10, 11]])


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
