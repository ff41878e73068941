"""Policies in NumPy, PyTorch, Stable-Baselines3 and ONNX give the chances that they mean."""

import copy
import random
from functools import cache

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from bte import user_code
from bte.analysis.likelihood import score
from bte.games.adapters.loading import Choice, load_game
from bte.generators import until_settled
from bte.policies.loading import UnfitError, load_function, load_onnx
from bte.policies.recall import Origin
from bte.rollout.loop import roll_out, start_keys
from bte.rollout.play import play
from bte.rollout.random_play import TRIAL_STATES, trial_states
from bte.rollout.replay import Logged
from bte.rollout.stepped import step_through
from support import LBF, POLICIES, ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
KEYS = start_keys(0, "a", "b", "test", range(70))


@cache
def toy(name):
    return load_game(Choice(f"toy_games:{name}", str(ROOT / "tests")))


def loaded(policy, game=LBF, what="policy"):
    return load_function(Origin(user_code.give(policy, what, "s"), "."), game, [0])


def chances(policy, game=LBF, calls=1):
    """Its answers in the trial states, after so many calls there."""

    def ask():
        player, asked = policy.player(game, 0, TRIAL_STATES), trial_states(game, 0)
        player.begin(asked.rows, np.zeros(TRIAL_STATES, int))
        return [player.answer(asked) for _ in range(calls)][-1]

    return until_settled(ask)


def masked_softmax(logits, game=LBF):
    legal = torch.tensor(trial_states(game, 0).legal)
    return logits.detach().masked_fill(~legal, -torch.inf).softmax(1).numpy()


def seen(game=LBF):
    return torch.tensor(trial_states(game, 0).obs, dtype=torch.float32)


def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(15, 6)


def exported(path, module, example, **options):
    torch.onnx.export(module, example, path / "p.onnx", dynamo=False, **options)
    return load_onnx(path / "p.onnx", LBF, [0])


@pytest.mark.parametrize("names", [("seq_agent_nearest", "random"), ("random", "entitled_agent")])
def test_both_engines_play_the_same_episodes(names):
    line_up = [POLICIES[name] for name in names]

    compiled, stepped = roll_out(LBF, line_up, KEYS), step_through(LBF, line_up, KEYS)

    for part in ("lengths", "terminated", "obs", "actions", "rewards"):
        assert np.array_equal(getattr(compiled, part), getattr(stepped, part))


def test_a_python_policy_with_memory_plays_and_scores_as_its_jax_twin():
    def plain(obs, legal, steps):
        return np.eye(6)[0] if steps % 3 == 0 else legal * np.arange(1, 7), steps + 1

    def traced(obs, legal, steps):
        return jnp.where(steps % 3, legal * jnp.arange(1, 7), jnp.eye(6)[0]), steps + 1

    plain.fresh_memory = traced.fresh_memory = 0
    twins = [loaded(function, what=function.__name__).policy for function in (plain, traced)]

    one, other = (play(LBF, [twin, POLICIES["random"]], KEYS) for twin in twins)
    (fit,), gaps = score(LBF, [twins], Logged.of_played(LBF, one), np.zeros(70, int), [100])

    assert [twin.compiles for twin in twins] == [False, True]
    assert np.array_equal(one.actions, other.actions)
    np.testing.assert_allclose(fit[..., 0], fit[..., 1], rtol=1e-5)
    assert gaps.max() < 1e-9


class Returning(torch.nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.layer, self.finish, self.dropout = linear(), finish, torch.nn.Dropout(0.5)

    def forward(self, obs, state=None):
        return self.finish(self.layer(self.dropout(obs)))


class Masking(Returning):
    def forward(self, obs, legal):
        return self.layer(obs).exp() * legal


@pytest.mark.parametrize(
    "module",
    [
        lambda: Returning(lambda z: z),
        lambda: Returning(lambda z: z + 100),
        lambda: Returning(lambda z: z.softmax(-1)),
        lambda: Returning(lambda z: z.softmax(0)),
        lambda: Returning(lambda z: z.log_softmax(1)),
        lambda: Returning(lambda z: (z, z.sum(-1))),
        lambda: Returning(lambda z: torch.distributions.Categorical(logits=z)),
        lambda: Masking(None),
    ],
)
def test_a_module_gives_the_same_chances_in_any_form(module):
    found = loaded(module())
    play(LBF, [found.policy, POLICIES["random"]], KEYS[:3])

    given = chances(found.policy)

    assert found.gives_chances
    expected = masked_softmax(linear()(seen()))
    np.testing.assert_allclose(given / given.sum(1, keepdims=True), expected, atol=1e-4)


def test_a_network_is_asked_in_batches(tmp_path):
    log = tmp_path / "sizes"

    def noting(logits):
        with log.open("a") as file:
            print(logits.ndim, file=file)
        return logits

    policy = loaded(Returning(noting)).policy
    log.write_text("")

    played = play(LBF, [policy, POLICIES["random"]], KEYS)

    assert len(log.read_text().split()) < len(played.obs) / 10


@pytest.mark.parametrize("batch", [{}, {"obs": {0: "batch"}}])
@pytest.mark.parametrize("module", [linear, lambda: Returning(lambda z: (z.softmax(1), z.sum(1)))])
def test_an_onnx_file_gives_its_modules_chances(tmp_path, module, batch):
    options = {"input_names": ["obs"], "dynamic_axes": batch}
    found = exported(tmp_path, module(), (torch.zeros(1, 15),), **options)
    play(LBF, [found.policy, POLICIES["random"]], KEYS[:3])

    given = chances(found.policy)

    expected = masked_softmax(linear()(seen()))
    np.testing.assert_allclose(given / given.sum(1, keepdims=True), expected, atol=1e-5)


def test_an_onnx_file_takes_its_weights_from_beside_it(tmp_path):
    import onnx

    exported(tmp_path, linear(), (torch.zeros(1, 15),))
    apart = {"save_as_external_data": True, "location": "p.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load(tmp_path / "p.onnx"), tmp_path / "p.onnx", **apart)

    policy = load_onnx(tmp_path / "p.onnx", LBF, [0]).policy
    (tmp_path / "p.onnx.data").unlink()

    np.testing.assert_allclose(chances(policy), masked_softmax(linear()(seen())), atol=1e-5)


class Recurrent(torch.nn.Module):
    """Its memory is as wide as its answer, and it gives a value between the two."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = torch.nn.LSTM(15, 6), torch.nn.Linear(6, 6)

    def forward(self, obs, h, c):
        out, (h, c) = self.lstm(obs[None], (h, c))
        return 9 * self.head(out[0]), out.sum(), h, c


def test_a_recurrent_onnx_file_carries_its_state(tmp_path):
    module, state = Recurrent(), (torch.zeros(1, TRIAL_STATES, 6),) * 2
    policy = exported(
        tmp_path, module, (torch.zeros(1, 15), *(torch.zeros(1, 1, 6) for _ in "hc"))
    ).policy

    for _ in range(3):
        logits, _, *state = module(seen(), *state)

    np.testing.assert_allclose(chances(policy, calls=3), masked_softmax(logits), atol=1e-5)
    assert not np.allclose(chances(policy), masked_softmax(logits), atol=1e-2)


@pytest.mark.parametrize(
    ("algorithm", "game", "exact"),
    [("PPO", "cart", True), ("DQN", "cart", False), ("SAC", "pendulum", False)],
)
def test_a_stable_baselines_model_plays_as_it_predicts(algorithm, game, exact):
    import stable_baselines3

    env = gymnasium.make({"cart": "CartPole-v1", "pendulum": "Pendulum-v1"}[game])
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=0)
    found = loaded(model, game := toy(game))

    played, again = (play(game, [found.policy], keys) for keys in (KEYS, KEYS[9:10]))

    assert found.gives_chances == exact
    assert np.array_equal(played.between(9, 10).actions, again.actions)
    if algorithm == "SAC":
        assert 0.5 < played.actions.std() < 2
    else:
        greedy = model.predict(seen(game).numpy(), deterministic=True)[0]
        assert np.array_equal(chances(found.policy, game).argmax(1), greedy)


OWN = np.random.default_rng()
SPACE = gymnasium.spaces.Discrete(6)


@pytest.mark.parametrize(
    "draw",
    [
        lambda obs, legal: np.random.randint(6),
        lambda obs, legal: random.randrange(6),
        lambda obs, legal: torch.randint(6, ()),
        lambda obs, legal: OWN.integers(6),
        lambda obs, legal: SPACE.sample(),
        lambda obs, legal: np.random.dirichlet(np.ones(6)),
    ],
)
def test_a_policys_own_draws_vary_and_are_a_function_of_the_episodes_name(draw):
    found = loaded(draw)

    played, again = (
        play(LBF, [found.policy, POLICIES["random"]], k) for k in (KEYS[:9], KEYS[8:9])
    )

    assert not found.gives_chances
    assert np.bincount(played.actions[:, 0], minlength=6).min() > len(played.actions) / 9
    assert np.array_equal(played.between(8, 9).actions, again.actions)


def test_a_function_that_tracing_would_change_is_not_compiled():
    def act(obs, legal):
        try:
            return np.eye(6)[int(obs[0]) % 6]
        except TypeError:
            return np.ones(6)

    assert not loaded(act).policy.compiles
    assert loaded(lambda obs, legal: legal / legal.sum()).policy.compiles


def test_a_dict_observation_arrives_as_its_game_gave_it_and_illegal_chances_are_dropped():
    def act(obs, legal):
        assert (sorted(obs), obs["at"].shape, obs["noise"].shape) == (["at", "noise"], (), (2, 1))
        return [1e-9, 1e-6, 1]

    game = toy("Walk")
    uniform = POLICIES["random"]

    played = play(game, [loaded(act, game).policy, uniform, uniform], KEYS[:1])

    assert played.actions[:3, 0].tolist() == [2, 2, -1]


class Counting:
    calls = 0

    def __call__(self, obs, legal):
        self.calls += 1
        return self.calls % 5


def forgetful(obs, legal, memory):
    return np.asarray(legal, float)


forgetful.fresh_memory = 0


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (lambda obs, legal: np.ones(4) * int(obs[0] + 2), "returned 4 numbers for 6 actions"),
        (lambda obs, legal: jnp.ones(4), "returned 4 numbers for 6 actions"),
        (lambda: torch.nn.Linear(15, 4), "TypeError"),
        (torch.nn.Linear(15, 4), "returned 4 numbers for 6 actions"),
        (torch.nn.Linear(14, 6), "mat1 and mat2 shapes cannot be multiplied"),
        (
            lambda obs, legal: int(obs[0]) + 6,
            "returned the action .*, where the choices are 0 to 5",
        ),
        (lambda obs, legal: None, "returned .None., and must return numbers"),
        (lambda obs, legal: np.array(obs[:6]) - 2.5, "If they are logits, take their softmax"),
        (lambda obs, legal: {}[int(obs[0])], r"KeyError: \d, at .*policies.py, line \d+: `"),
        (Counting(), "keeps something from one call to the next"),
        (forgetful, r"did not return \(answer, memory\)"),
    ],
)
def test_a_policy_that_cannot_work_is_refused_by_its_rule(policy, rule):
    with pytest.raises(UnfitError, match=rule):
        loaded(policy)


def test_weights_that_are_drawn_at_each_load_are_refused(tmp_path):
    (tmp_path / "mine.py").write_text("import torch\nnet = torch.nn.Linear(15, 6)")

    with pytest.raises(UnfitError, match="another policy each time it is loaded"):
        load_function(Origin("mine:net", str(tmp_path)), LBF, [0])


@pytest.mark.parametrize(
    ("module", "width", "rule"),
    [
        (torch.nn.Linear(15, 4), 15, "returned 4 numbers for 6 actions"),
        (torch.nn.Linear(14, 6), 14, "takes 14 numbers as .*, and the game gives 15"),
    ],
)
def test_an_onnx_file_for_another_game_is_refused(tmp_path, module, width, rule):
    with pytest.raises(UnfitError, match=rule):
        exported(tmp_path, module, (torch.zeros(1, width),))


def closing_over(weights):
    return lambda obs, legal: np.exp(weights["w"][int(obs[0]) % 7])


class Holding:
    def __init__(self, weights):
        self.inner = [closing_over(weights)]

    def __call__(self, obs, legal):
        return self.inner[0](obs, legal)


@pytest.mark.parametrize("make", [closing_over, Holding])
def test_a_weight_that_no_trial_reaches_still_changes_the_digest(make):
    weights = {"w": np.zeros((8, 6))}
    same, before = (loaded(make(copy.deepcopy(weights))).policy.digest() for _ in range(2))

    weights["w"][7, 0] = 1e-9
    assert Holding.__call__.__globals__ is globals()

    assert same == before != loaded(make(weights)).policy.digest()


def test_large_weights_beside_an_onnx_file_outlast_their_loading(tmp_path):
    import onnx

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(15, 256), torch.nn.Tanh(), torch.nn.Linear(256, 6))
    exported(tmp_path, module, seen()[:1])
    model = onnx.load(tmp_path / "p.onnx")
    onnx.save(
        model, tmp_path / "q.onnx", save_as_external_data=True, size_threshold=0, location="q.data"
    )

    policy = load_onnx(tmp_path / "q.onnx", LBF, [0]).policy
    chances(policy)
    litter = [bytes([255]) * size for size in range(64, 40_000, 64)]

    assert litter
    np.testing.assert_allclose(chances(policy), masked_softmax(module(seen())), atol=1e-5)


class Swapping(torch.nn.LSTMCell):
    def forward(self, x, h, c):
        h, c = super().forward(x, (h, c))
        return 9 * h, c, h


def test_an_onnx_files_memories_are_matched_by_name(tmp_path):
    torch.manual_seed(0)
    cell, zeros = Swapping(15, 6), torch.zeros(TRIAL_STATES, 6)
    names = {"input_names": ["obs", "h_in", "c_in"], "output_names": ["logits", "c_out", "h_out"]}

    policy = exported(tmp_path, cell, (seen()[:1], zeros[:1], zeros[:1] + 0), **names).policy

    _, c, h = cell(seen(), zeros, zeros)
    expected = masked_softmax(cell(seen(), h, c)[0])
    np.testing.assert_allclose(chances(policy, calls=2), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["module", "onnx", "function"])
def test_a_head_for_each_of_several_choices_gives_their_joint_chances(tmp_path, kind):
    game = toy("dials")
    torch.manual_seed(0)
    factors, obs = game.seating[0].action.factors, torch.tensor(trial_states(game, 0).obs).float()
    module = torch.nn.Linear(obs.shape[1], sum(factors))

    def heads(obs):
        return [head.softmax(-1).detach() for head in module(obs).split(factors, -1)]

    def function(obs, legal):
        return torch.cat(heads(torch.as_tensor(obs).float()), -1).numpy()

    torch.onnx.export(module, obs[:1], tmp_path / "p.onnx", dynamo=False)
    found = (
        load_onnx(tmp_path / "p.onnx", game, [0])
        if kind == "onnx"
        else loaded(locals()[kind], game)
    )

    joint = torch.einsum("ra,rb->rab", *heads(obs)).flatten(1).numpy() * trial_states(game, 0).legal
    given = chances(found.policy, game)
    assert found.gives_chances
    np.testing.assert_allclose(
        given / given.sum(1)[:, None], joint / joint.sum(1)[:, None], atol=1e-5
    )


class Sticky:
    """It chooses when it sees all three foods, and repeats that."""

    choice = 0

    def __call__(self, obs, legal):
        if int(obs[[2, 5, 8]].min()) > 0 and obs[-6] == obs[-5]:
            self.choice = np.random.randint(5)
        return np.eye(6)[self.choice]


class Forgetful(torch.nn.GRUCell):
    def forward(self, x, h=None):
        return (h := super().forward(x, h)), h


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (Sticky(), "keeps something"),
        (Sticky, "is a class"),
        (Forgetful(15, 6), "never be given its `h`"),
        (torch.nn.Module(), "no `forward`"),
    ],
)
def test_a_policy_that_would_play_otherwise_than_it_does_alone_is_refused(policy, rule):
    with pytest.raises(UnfitError, match=rule):
        loaded(policy)
