import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jumanji.environments.routing.lbf.env import LevelBasedForaging
from jumanji.environments.routing.lbf.generator import RandomGenerator
from scipy.stats import chi2_contingency

from bte.games.lbf.starts import draw_layout
from bte.games.registry import GAMES
from bte.rollout.loop import draw_starts

TASKS = {"lbf_7x7": "lbf_7x7_nolevels", "lbf_12x12": "lbf_12x12"}


def seen(game, board):
    return tuple(
        jnp.stack([look(board, 0), look(board, 1)]) for look in (game.observe_compact, game.legal)
    )


def starts(game, keys):
    boards = draw_starts(game, keys).state
    frames = jax.jit(jax.vmap(lambda board: game.observe_compact(board, 0)))(boards)
    return np.asarray(frames).reshape(len(keys), -1, 3)


@pytest.mark.parametrize("name", TASKS)
def test_recorded_traces_replay_bit_for_bit(reference, name):
    game, trace = GAMES[name], np.load(reference / "traces" / f"{TASKS[name]}.npz")

    def replay(actions, *start):
        def step(board, actions):
            board, reward, cleared = game.step(board, tuple(actions))
            return board, (*seen(game, board), reward, cleared)

        board = game.board(*start)
        return seen(game, board), jax.lax.scan(step, board, actions)[1]

    start = [trace[f"init_{key}"] for key in ("agent_pos", "agent_level", "food_pos", "food_level")]
    first, (obs, legal, reward, cleared) = jax.jit(jax.vmap(replay))(trace["actions"], *start)

    real = np.arange(100) < trace["length"][:, None]
    np.testing.assert_array_equal(first[0], trace["obs"][:, 0])
    np.testing.assert_array_equal(first[1], trace["mask"][:, 0])
    np.testing.assert_array_equal(obs[real], trace["obs"][:, 1:][real])
    np.testing.assert_array_equal(legal[real], trace["mask"][:, 1:][real])
    np.testing.assert_array_equal(reward[real], trace["reward"][..., 0][real])
    np.testing.assert_array_equal((cleared | (np.arange(100) == 99))[real], trace["done"][real])


def test_a_key_gives_the_recorded_7x7_start(reference):
    recorded = np.load(reference / "traces" / "resets_lbf_7x7_nolevels.npz")

    pieces = starts(GAMES["lbf_7x7"], recorded["reset_key"])

    for kind, ours in (("food", pieces[:, :3]), ("agent", pieces[:, 3:])):
        np.testing.assert_array_equal(ours[..., :2], recorded[f"init_{kind}_pos"])
        np.testing.assert_array_equal(ours[..., 2], recorded[f"init_{kind}_level"])


@pytest.mark.parametrize("name", TASKS)
def test_a_key_gives_jumanjis_start(name):
    game, keys = GAMES[name], jax.random.split(jax.random.key(0), 20_000)
    generate = RandomGenerator(game.size, 2, game.foods, game.size, force_coop=True)

    ours = jax.jit(jax.vmap(lambda key: draw_layout(key, game.size, game.foods, False)))(keys)

    theirs = jax.jit(jax.vmap(generate))(keys)
    agents, foods = theirs.agents, theirs.food_items
    np.testing.assert_equal(
        jax.device_get(tuple(ours)),
        jax.device_get((agents.position, agents.level, foods.position, foods.level)),
    )


def test_12x12_starts_are_distributed_as_recorded(reference):
    recorded = np.load(reference / "traces" / "resets_lbf_12x12.npz")

    pieces = starts(GAMES["lbf_12x12"], recorded["reset_key"])

    foods, agents = pieces[:, :6], pieces[:, 6:]
    whole = agents[..., 2].sum(1, keepdims=True)
    levels = np.hstack([agents[..., 2], whole.repeat(4, axis=1)])
    np.testing.assert_array_equal(np.sort(foods[..., 2]), np.sort(levels))
    for ours, theirs in (
        (foods[..., 2] + 5 * np.arange(6), recorded["init_food_level"] + 5 * np.arange(6)),
        (foods[..., :2] @ [12, 1], recorded["init_food_pos"] @ [12, 1]),
        (agents[..., :2] @ [12, 1], recorded["init_agent_pos"] @ [12, 1]),
    ):
        counts = np.stack([np.bincount(side.ravel(), minlength=144) for side in (ours, theirs)])
        assert chi2_contingency(counts[:, counts.any(0)]).pvalue > 0.001


@pytest.mark.parametrize("name", TASKS)
def test_the_step_is_jumanjis_under_random_play(name):
    game = GAMES[name]
    env = LevelBasedForaging(RandomGenerator(game.size, 2, game.foods, game.size))

    def play(key):
        def step(states, actions):
            board, reward, cleared = game.step(states[0], tuple(actions))
            state, timestep = env.step(states[1], actions)
            view = timestep.observation
            theirs = view.agents_view, view.action_mask, timestep.reward.mean()
            return (board, state), (
                (*seen(game, board), reward, cleared),
                (*theirs, state.food_items.eaten.all()),
            )

        state, _ = env.reset(key)
        agents, foods = state.agents, state.food_items
        board = game.board(agents.position, agents.level, foods.position, foods.level)
        actions = jnp.minimum(jax.random.randint(state.key, (300, 2), 0, 8), 5)
        return jax.lax.scan(step, (board, state), actions)[1]

    ours, theirs = jax.jit(jax.vmap(play))(jax.random.split(jax.random.PRNGKey(0), 200))

    assert (ours[2] > 0).sum() > 200
    for exact in (0, 1, 3):
        np.testing.assert_array_equal(ours[exact], theirs[exact])
    # When two foods go at once, Jumanji's own last bit depends on how XLA orders its sums.
    np.testing.assert_array_max_ulp(np.asarray(ours[2]), np.asarray(theirs[2]), 1)
