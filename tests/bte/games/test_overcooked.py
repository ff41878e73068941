from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from scipy.stats import binom, chi2_contingency

from bte.games.base import observe
from bte.games.overcooked.layout import LAYOUTS
from bte.games.registry import GAMES
from bte.policies.base import PolicyInput
from bte.policies.catalogue import bundled_policies
from bte.policies.mlp import forward
from bte.rollout.loop import draw_starts, roll_out, start_keys
from bte.trees import take

RING = GAMES["coord_ring"]
SCRIPTED = ["independent_agent_0", "onion_agent_0", "plate_agent_0"]
HANDS = jnp.zeros(10, int).at[jnp.array([3, 5, 9])].set(jnp.arange(1, 4))


def kitchen(game, positions, facings, hands, pots):
    """From JaxMARL's terms."""
    cells = positions.astype(int) @ jnp.array([1, game.layout.width])
    return game.kitchen(cells, facings.astype(int), HANDS[hands], pots.astype(int))


def recorded_starts(game, trace):
    fields = [trace[f"init_{key}"] for key in ("agent_pos", "agent_dir", "agent_inv")]
    order = np.argsort(trace["init_pot_pos"][0].astype(int) @ [1, game.layout.width])
    return jax.jit(jax.vmap(partial(kitchen, game)))(*fields, trace["init_pot_status"][:, order])


def seen(game, state):
    return jnp.stack([observe(game, state, 0), observe(game, state, 1)])


@pytest.mark.parametrize("name", LAYOUTS)
def test_recorded_traces_replay_bit_for_bit(reference, name):
    game, trace = GAMES[name], np.load(reference / "traces" / f"{name}.npz")

    def step(state, actions):
        after, reward, _ = game.step(state, tuple(actions))
        shaped = jnp.stack([reward + game.shaping(state, after, seat) for seat in (0, 1)])
        return after, (seen(game, after), reward, shaped)

    starts = recorded_starts(game, trace)
    _, (obs, base, shaped) = jax.vmap(partial(jax.lax.scan, step))(
        starts, trace["actions"].astype(int)
    )

    first = jax.jit(jax.vmap(partial(seen, game)))(starts)
    np.testing.assert_array_equal(first, trace["obs"][:, 0])
    np.testing.assert_array_equal(obs, trace["obs"][:, 1:])
    np.testing.assert_array_equal(base, trace["reward_base"][..., 0])
    np.testing.assert_array_equal(shaped, trace["reward"])


@pytest.mark.parametrize("name", ["coord_ring", "forced_coord"])
def test_starts_are_the_recorded_ones_or_in_split_rooms_distributed_alike(reference, name):
    game, recorded = GAMES[name], np.load(reference / "traces" / f"resets_{name}.npz")

    ours = draw_starts(game, recorded["reset_key"]).state

    theirs = recorded_starts(game, recorded)
    if name == "coord_ring":
        jax.tree.map(np.testing.assert_array_equal, ours, theirs)
    placed = [
        np.bincount(25 * s.cooks[0].cell + s.cooks[1].cell, minlength=625) for s in (ours, theirs)
    ]
    assert chi2_contingency(np.compress(np.any(placed, 0), placed, axis=1)).pvalue > 0.001


@pytest.mark.filterwarnings("ignore:OvercookedV2")
@pytest.mark.parametrize("name", ["coord_ring", "asymm_advantages"])
def test_the_step_is_jaxmarls_under_random_play(name):
    from jaxmarl.environments.overcooked import Overcooked, overcooked_layouts

    game, env = GAMES[name], Overcooked(overcooked_layouts[name], random_reset=True)

    def play(key):
        def step(states, actions):
            ours, reward, _ = game.step(states[0], tuple(actions))
            obs, theirs, rewards, *_ = env.step_env(
                key, states[1], dict(zip(env.agents, actions, strict=True))
            )
            flat = jnp.stack([obs[agent].ravel() for agent in env.agents])
            return (ours, theirs), ((seen(game, ours) == flat).all(), reward, rewards["agent_0"])

        _, state = env.reset(key)
        grid = state.maze_map[4:-4, 4:-4].reshape(-1, 3)
        pots = grid[game.layout.cells(ord("P")), 2]
        start = kitchen(game, state.agent_pos, state.agent_dir_idx, state.agent_inv, pots)
        return jax.lax.scan(
            step, (start, state), jnp.minimum(jax.random.randint(key, (400, 2), 0, 7), 5)
        )[1]

    same, ours, theirs = jax.jit(jax.vmap(play))(jax.random.split(jax.random.PRNGKey(0), 32))

    assert same.all()
    assert ours.sum() > 0
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", SCRIPTED)
def test_scripted_action_frequencies_match_the_recorded_ones(reference, name):
    trace, policy = (
        np.load(reference / "scripted" / f"coord_ring__{name}.npz"),
        bundled_policies(RING)[name],
    )

    def act(obs):
        return policy.architecture(RING).act(
            policy.params, (), PolicyInput(obs, jnp.ones(6, bool), 0)
        )[0]

    chances = np.asarray(jax.jit(jax.vmap(jax.vmap(act)))(trace["obs"][:, :-1, 0]), float)

    low, high = binom.interval(1 - 1e-7, 128, chances)
    assert ((low <= trace["action_counts"]) & (trace["action_counts"] <= high)).all()


@pytest.mark.parametrize("name", SCRIPTED)
def test_scripted_returns_match_the_recorded_statistics(reference, name):
    theirs = (
        pl.read_csv(reference / "scripted" / "stats.csv")
        .filter(teammate_seat0=name)
        .row(0, named=True)
    )
    policies = bundled_policies(RING)

    keys = start_keys(0, name, name, "test", range(216))
    ours = roll_out(RING, [policies[name], policies[theirs["partner_seat1"]]], keys)

    error = np.hypot(theirs["se_base_return"], ours.returns.std() / np.sqrt(len(keys)))
    assert abs(ours.returns.mean() - theirs["mean_base_return"]) < 4 * error
    assert set(ours.lengths) == {400}


def test_a_rollout_stores_the_full_observations_that_its_policies_would_see():
    policies = bundled_policies(RING)
    teammate, keys = policies["selfplay_s0_final"], start_keys(0, "a", "b", "test", range(2))
    played = roll_out(RING, [teammate, policies["onion_agent_0"]], keys).between(1, 2)

    def step(state, actions):
        views = observe(RING, state, 0), RING.observe_compact(state, 0)
        return RING.step(state, tuple(actions))[0], views

    start = take(draw_starts(RING, keys).state, 1)
    _, (obs, compact) = jax.lax.scan(step, start, played.actions.astype(int))

    np.testing.assert_array_equal(played.obs, obs)
    narrow = forward(teammate.seated(RING)[1], compact)
    np.testing.assert_allclose(narrow, forward(teammate.params, obs), atol=1e-4)
