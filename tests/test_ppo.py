import jax.numpy as jnp
import numpy as np
import pytest

from bte.policies.catalogue import best_response_name
from bte.ppo.core import Settings, advantages
from bte.ppo.network import Scaling, export, resume
from bte.rollout import roll_out, start_keys
from bte_pipelines import InputError, run, settings
from bte_storage import Lake
from support import LBF, POLICIES, TINY

DEMO = settings.load("demo", {}, Lake()).config.names


def test_advantages_stop_at_the_end_of_an_episode():
    halves = Settings(steps=1, discount=0.5, gae_lambda=0.5)
    rewards, values = jnp.array([1.0, 2.0, 4.0]), jnp.array([1.0, 2.0, 4.0, 8.0])

    estimates = advantages(rewards, values, jnp.array([False, True, False]), halves)

    np.testing.assert_allclose(estimates, [1.0, 0.0, 4.0])


def test_exporting_a_resumed_policy_gives_it_back():
    policy, scaling = (
        POLICIES["br_for_seq_agent_col"],
        Scaling(jnp.arange(15.0), jnp.arange(1.0, 16)),
    )

    again = export(LBF, resume(LBF, policy.params, jnp.ones(15), scaling), scaling)

    for name, array in policy.params.items():
        np.testing.assert_allclose(again.params[name], array, atol=1e-4)


@pytest.mark.parametrize("teammate", DEMO)
def test_a_bundled_best_response_gets_95_percent_of_the_rosters_best(teammate):
    keys = start_keys(1, teammate, teammate, "test", range(2048))

    returns = {
        partner: roll_out(LBF, POLICIES[teammate], POLICIES[partner], keys).returns.mean()
        for partner in [*DEMO, *map(best_response_name, DEMO)]
    }

    assert returns[best_response_name(teammate)] >= 0.95 * max(returns.values())


def test_a_teammate_without_a_best_response_gets_one_trained_and_kept(cluster, lake):
    overrides = TINY | {
        "teammates": ["greedy_closest_avg", "seq_agent_lexi"],
        "population.steps": 1_000_000,
        "episodes.train": 300,
    }

    first = run("demo", lake=lake, overrides=overrides, until="stats")
    again = run("demo", lake=lake, overrides=overrides, until="stats")

    assert (first.computed, again.computed) == (["population", "collect", "stats"], [])
    assert first.table("pairs").filter("own_br").collect()["mean_return"].min() > 0.4
    with pytest.raises(InputError, match=r"population\.steps 1000000, not 5"):
        run("demo", lake=lake, overrides=overrides | {"population.steps": 5})
