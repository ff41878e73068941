"""Other people's environments as games."""

import pickle
import shutil

import gymnasium
import numpy as np
import pytest

import toy_games
from bte.games.adapters.loading import Choice, load_game
from bte.pickling import pickled
from bte.rollout.episodes import acted
from bte.rollout.random_play import random_play, trial_keys
from bte_schemas.errors import InputError
from support import ROOT

KEYS = trial_keys(40)


@pytest.fixture
def load(tmp_path):
    shutil.copy(ROOT / "tests" / "toy_games.py", tmp_path / "toys.py")
    return lambda name, **more: load_game(Choice(f"toys:{name}", str(tmp_path), **more))


def test_agents_leave_one_by_one_and_finishing_is_not_timing_out(load):
    game = load("Walk", seat="cy")
    played = random_play(game, KEYS)

    assert [(s.name, s.action.size) for s in game.seating] == [("cy", 2), ("ann", 3), ("bob", 3)]
    assert game.obs_names == ("at_0", "noise_0", "noise_1")
    for at in range(len(KEYS)):
        one = played.between(at, at + 1)
        positions = one.actions.clip(0).cumsum(0)
        assert (acted(one.actions) == (positions - one.actions.clip(0) < 4)).all()
        assert one.terminated[0] == (positions[-1] == 4).all()
        assert one.returns[0] == pytest.approx(positions[-1].mean())
    assert set(played.terminated[played.lengths == 6]) == {True, False}


@pytest.mark.parametrize(
    ("name", "reuse"),
    [
        ("Walk", "reused"),
        ("GlobalNoise", "reused"),
        ("the_same_one", "reused"),
        ("CarriesOver", "fresh"),
        ("SharesState", "alone"),
    ],
)
def test_an_episode_is_the_same_whatever_is_played_before_or_beside_it(load, name, reuse):
    game, state = load(name), np.random.get_state()[1].copy()

    together, alone = random_play(game, KEYS), random_play(load(name), KEYS[33:34])

    assert game.facts.reuse == reuse
    assert np.array_equal(together.between(33, 34).obs, alone.obs)
    assert len(np.unique(together.obs[:, 1])) > len(KEYS)
    assert np.array_equal(state, np.random.get_state()[1])


def test_an_environment_that_ignores_its_seed_is_known_for_it(load):
    assert load("Unseeded").facts.reuse == "unrepeatable"


def test_a_game_of_turns_counts_the_teammates_reward_though_no_trial_was_won(load):
    assert load("connect_four", time_limit=4).facts.reward == "teammate"
    assert load("connect_four", time_limit=42, reward="team").facts.reward == "team"


def test_one_agent_makes_several_choices_and_can_finish_at_the_last_step(load):
    played = random_play(game := load("dials", time_limit=5), KEYS)

    assert (game.seats, game.actions, game.obs_dtype) == (1, 6, "int32")
    assert (played.rewards == played.actions[:, 0] % 3).all()
    assert (played.terminated == (played.actions[played.offsets[1:] - 1, 0] == 5)).all()
    assert played.terminated[played.lengths == 2].any()


@pytest.mark.parametrize(
    ("name", "seats", "steps", "widths"),
    [
        ("warehouse", 2, 8, {71}),
        ("pendulum", 1, 5, {3}),
        ("particles_in_turns", 2, 4, {3, 11}),
        ("jax_particles", 3, 26, {18}),
        ("jumanji_snake", 1, 5, {81}),
        ("jumanji_cleaners", 3, 5, {24}),
    ],
)
def test_real_environments_run_to_their_own_limit(load, name, seats, steps, widths):
    played = random_play(game := load(name), KEYS[:12])

    assert (game.seats, game.time_limit, played.lengths.max()) == (seats, steps, steps)
    assert {seat.obs.width for seat in game.seating} == widths
    assert not played.terminated[played.lengths == steps].any()
    assert acted(played.actions).all()


@pytest.mark.parametrize(
    ("name", "options", "rule"),
    [
        ("nothing", {}, "it returned int, and must return an environment"),
        ("Breaks", {}, r"raised ZeroDivisionError.* at \S+toys.py, line \d+: `return 1 / 0`"),
        ("GivesNan", {}, "NaN or infinity in its observation"),
        ("Grows", {}, "another shape or type than at first"),
        ("Endless", {}, "Set the key time_limit"),
        ("Talks", {}, "actions must be Discrete, MultiDiscrete or a Box"),
        ("Walk", {"seat": 3}, r"seat is 3, but the game's seats are 0 \(ann\), 1 \(bob\)"),
    ],
)
def test_a_game_that_cannot_work_is_refused_by_its_rule(load, name, options, rule):
    with pytest.raises(InputError, match=rule):
        load(name, **options)


def test_a_wrappers_limit_and_sb3s_masks_are_read(load):
    played = random_play(load("counts_to_eight"), KEYS)

    assert (set(played.lengths), set(played.actions.ravel())) == ({8}, {0, 1})


def test_a_time_out_is_no_completion_where_frames_are_skipped(load):
    played = random_play(load("foraging_twice"), KEYS[:8])

    assert (set(played.lengths), played.terminated.any()) == ({25}, False)


def test_jaxmarls_log_wrapper_changes_nothing(load):
    assert (
        load("jax_particles_logged").facts.code.program == load("jax_particles").facts.code.program
    )


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("Counts", "goes on past the 3 steps"),
        ("CountsFar", "too large for int32"),
        ("jax_particles_wrapped", "no step_env of its own"),
        ("carts", "vector of environments"),
    ],
)
def test_a_game_that_would_be_stored_wrongly_is_refused(load, name, rule):
    with pytest.raises(InputError, match=rule):
        load(name)


def test_an_id_that_a_notebook_registered_goes_to_the_workers(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", toy_games.Counts, max_episode_steps=4)
    with monkeypatch.context() as notebook:
        notebook.setitem(gymnasium.registry, "Mine-v0", spec)
        data = pickled(lambda: gymnasium.make("Mine-v0"))

    assert pickle.loads(data)().spec.max_episode_steps == 4
    del gymnasium.registry["Mine-v0"]
