import jax.numpy as jnp
import numpy as np
import pytest

from bte.games.registry import GAMES
from bte.policies.catalogue import best_response_name, bundled_policies
from bte.ppo.core import Settings, advantages
from bte.ppo.leagues import league_for
from bte.ppo.network import Scaling, export, resume
from bte.rollout.loop import max_episodes, roll_out, start_keys
from bte_pipelines import InputError, run
from bte_pipelines.config import settings
from bte_schemas.config import Learn
from bte_storage import Lake
from support import LBF, POLICIES, ROOT, TINY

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

    again = export(LBF, resume(LBF, policy.params, scaling), scaling)

    for name, array in policy.params.items():
        np.testing.assert_allclose(again.params[name], array, atol=1e-4)


@pytest.mark.parametrize("teammate", DEMO)
@pytest.mark.soak
def test_a_bundled_best_response_gets_95_percent_of_the_rosters_best(teammate):
    keys = start_keys(1, teammate, teammate, "test", range(2048))

    returns = {
        partner: roll_out(LBF, [POLICIES[teammate], POLICIES[partner]], keys).returns.mean()
        for partner in [*DEMO, *map(best_response_name, DEMO)]
    }

    assert returns[best_response_name(teammate)] >= 0.95 * max(returns.values())


def test_a_teammate_without_a_best_response_gets_one_trained_and_kept(lake):
    overrides = TINY | {
        "teammates": ["greedy_closest_avg", "seq_agent_lexi"],
        "population.steps": 1_000_000,
        "episodes.train": 300,
    }

    first = run("demo", lake=lake, overrides=overrides, until="stats")
    again = run("demo", lake=lake, overrides=overrides, until="stats")

    assert (first.computed, again.computed) == (["population", "collect", "stats"], [])
    assert first.table("pairs").filter("own_br").collect()["mean_return"].min() > 0.4
    with pytest.raises(InputError, match=r"population\.steps 1000000.*population\.steps 5"):
        run("demo", lake=lake, overrides=overrides | {"population.steps": 5})


@pytest.mark.parametrize(("game", "least"), [("lbf_7x7", 0.9 * 0.5), ("coord_ring", 100)])
def test_a_preset_runs_offline_and_its_learned_teammates_really_play(lake, game, least):
    policies, names = bundled_policies(GAMES[game]), settings.load(game, {}, lake).config.names

    assert run(game, lake=lake, until="population").computed == []
    assert (
        len({policies[name].digest() for name in names}) == {"lbf_7x7": 23, "coord_ring": 18}[game]
    )
    assert GAMES[game].learned.keys() < set(names)
    for name in GAMES[game].learned:
        keys = start_keys(1, name, name, "test", range(max_episodes(GAMES[game]) // 3))
        played = roll_out(GAMES[game], [policies[name], policies[best_response_name(name)]], keys)
        assert played.returns.mean() >= least, name


def test_the_bundled_weights_are_small():
    files = (ROOT / "bte" / "games").rglob("*.safetensors")

    assert 0 < sum(file.stat().st_size for file in files) < 15e6


def test_brdiv_rewards_its_own_pairs_and_penalises_the_others():
    pairings = league_for(LBF, Learn(method="brdiv", members=2)).pairings

    assert {p.members: (p.reward_sign, p.weight) for p in pairings} == {
        (0, 2): (1, 1.1), (0, 3): (-1, 0.05), (1, 2): (-1, 0.05), (1, 3): (1, 1.1),
    }  # fmt: skip


def test_the_bundled_brdiv_teammates_do_best_with_their_own_partners():
    team = [f"brdiv_s1_m{member}" for member in range(3)]
    keys = start_keys(1, "a", "a", "test", range(1024))

    returns = [
        [
            roll_out(LBF, [POLICIES[a], POLICIES[best_response_name(b)]], keys).returns.mean()
            for b in team
        ]
        for a in team
    ]

    assert np.argmax(returns, axis=1).tolist() == [0, 1, 2]
