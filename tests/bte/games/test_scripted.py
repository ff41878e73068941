import itertools

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.stats import binom

from bte.games.lbf.rules import Cell
from bte.games.lbf.teammates import path_length
from bte.policies.base import PolicyInput
from bte.rollout.loop import roll_out, start_keys
from support import LBF, POLICIES

PUBLISHED = [
    *(f"seq_agent_{order}" for order in ("lexi", "rlexi", "col", "rcol", "nearest", "farthest")),
    "entitled_agent",
    "greedy_closest_teammate",
]


def distributions(policy, obs, draw):
    architecture = policy.architecture(LBF)

    def step(memory, frame):
        given = PolicyInput(frame, jnp.ones(6, bool), draw)
        return architecture.act(policy.params, memory, given)[::-1]

    return jax.lax.scan(step, architecture.fresh_memory(), obs)[1]


@pytest.mark.parametrize("name", PUBLISHED)
def test_action_frequencies_match_the_recorded_ones(reference, name):
    trace = np.load(reference / "scripted" / f"lbf_7x7_nolevels__{name}.npz")
    draws = trace.get("north_south", np.zeros((len(trace["obs"]), 3), int)) @ [1, 2, 4]

    ours = jax.vmap(lambda *given: distributions(POLICIES[name], *given))(
        trace["obs"][:, :-1, 0], draws
    )

    real = np.arange(100) < trace["length"][:, None]
    chances, counts = np.asarray(ours, float)[real], trace["action_counts"][real]
    np.testing.assert_array_equal(chances > 0, counts > 0)
    low, high = binom.interval(1 - 1e-7, 255, chances)
    assert ((low <= counts) & (counts <= high)).all()


@pytest.mark.parametrize("partner", ["greedy_closest_teammate", "seq_agent_lexi"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_whole_episodes_match_the_recorded_statistics(reference, name, partner):
    table = pl.read_csv(reference / "scripted" / "stats.csv")
    theirs = table.filter(teammate_seat0=name, partner_seat1=partner).row(0, named=True)

    keys = start_keys(0, name, partner, "test", range(4096))
    ours = roll_out(LBF, [POLICIES[name], POLICIES[partner]], keys)

    def agree(values, recorded):
        """Within four standard errors, which comes out the same from either sample."""
        error = values.std() * np.sqrt(1 / len(values) + 1 / theirs["episodes"])
        return abs(values.mean() - recorded) <= 4 * error + 1e-4

    assert agree(ours.lengths, theirs["mean_length"])
    assert agree(ours.returns, theirs["mean_base_return"])
    assert agree(ours.lengths == 100, theirs["timeout_share"])
    for action in range(6):
        uses = np.add.reduceat(ours.actions[:, 0] == action, ours.offsets[:-1], dtype=int)
        assert agree((uses - theirs[f"share_a{action}"] * ours.lengths) / ours.lengths.mean(), 0)


def test_the_closed_form_path_length_is_the_shortest_path():
    cells = np.array(list(itertools.product(range(5), repeat=2)))
    adjacent = abs(cells[:, None] - cells).sum(-1) == 1
    compiled = jax.jit(path_length)
    for blocked, goal in itertools.product(range(25), repeat=2):
        passable = (np.arange(25) != blocked) | (np.arange(25) == goal)
        expected = shortest_path(adjacent & passable & passable[:, None], indices=goal)

        ours = compiled(Cell(*cells.T), Cell(*cells[goal]), Cell(*cells[blocked]))

        np.testing.assert_array_equal(np.asarray(ours)[passable], expected[passable])


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("greedy_closest_self", {"up"}),
        ("greedy_closest_teammate", {"down", "right"}),
        ("greedy_closest_avg", {"right"}),
        ("greedy_lowest_level", {"right"}),
        ("greedy_highest_level", {"down", "right"}),
    ],
)
def test_each_greedy_teammate_heads_for_its_own_kind_of_food(name, moves):
    obs = jnp.array([[1, 1, 2, 3, 4, 1, 5, 5, 3, 3, 1, 1, 5, 6, 2]])

    chances = distributions(POLICIES[name], obs, 0)[0]

    actions = ["noop", "up", "down", "left", "right", "load"]
    assert {action for action, chance in zip(actions, chances, strict=True) if chance} == moves
