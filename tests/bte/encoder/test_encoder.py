import dataclasses
from itertools import product

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from hypothesis import given
from hypothesis import strategies as st

from bte.encoder.building import build_encoder
from bte.encoder.checkpoint import Checkpoint, Scores
from bte.encoder.corpus import Corpus
from bte.encoder.paper import Batch, Classifier
from bte.encoder.recipes import Recipe, choose_recipe
from bte.encoder.sequences import Sequences
from bte.encoder.task import Task
from bte.encoder.training import Learner, TrainingData, chosen, fit, is_better
from bte.encoder.weights import weights_from_bytes, weights_to_bytes
from bte.encoder.windows import covering, drawn
from bte.games.registry import GAMES
from bte.rollout.loop import roll_out, start_keys
from bte_schemas.config import Train
from support import LBF, POLICIES

NAMES = ["seq_agent_lexi", "seq_agent_rlexi"]


def task(game=LBF):
    return Task.of_game(game, tuple(product(NAMES, NAMES)))


def labelled(split, per_pair):
    parts = []
    for label, (teammate, partner) in enumerate(product(NAMES, NAMES)):
        keys = start_keys(0, teammate, partner, split, range(per_pair))
        played = roll_out(LBF, [POLICIES[teammate], POLICIES[f"br_for_{partner}"]], keys)
        parts.append(Sequences.of(played.obs, played.lengths, label, played.actions))
    return Sequences.join(parts)


def shuffled(sequences):
    labels = np.random.default_rng(0).permutation(sequences.labels)
    return dataclasses.replace(sequences, labels=labels)


def data(train, val):
    return TrainingData(Corpus.of(train), Corpus.of(val), train)


@pytest.fixture(scope="module")
def learner():
    recipe = choose_recipe(Train(epochs=2), task(), 400)
    return Learner(build_encoder(dataclasses.replace(recipe, hidden=32, batch=32), task()), 400)


@pytest.fixture(scope="module")
def trained(learner):
    given = data(labelled("train", 100), labelled("val", 30))
    *_, last = fit(learner, given, seed=0)
    weights = learner.encoder.finished(last.kept, given.survey, given.val)
    return learner.encoder, weights_from_bytes(weights_to_bytes(weights))


def test_an_episodes_latent_depends_on_neither_its_label_nor_the_episodes_around_it(trained):
    (encoder, weights), test = trained, labelled("test", 25)
    some = np.array([3, 41, 42, 99])

    together = encoder.encode(weights, test)
    apart = encoder.encode(weights, shuffled(test).take(some))

    np.testing.assert_allclose(apart.latents, together.latents[some], atol=1e-5)
    assert (together.predictions == test.labels).mean() > 0.6
    assert len(np.unique(together.latents, axis=0)) == len(test)


def test_early_predictions_are_those_of_episodes_that_stop_there(trained):
    (encoder, weights), test = trained, labelled("test", 25)

    early = encoder.encode(weights, test, [1, 4, 32]).early_predictions

    for steps, named in zip([1, 4, 32], early, strict=True):
        assert (named == encoder.encode(weights, test.opening(steps)).predictions).all()


def test_an_action_without_effect_is_read_as_waiting(trained):
    (encoder, weights), test = trained, labelled("test", 25)
    marks = np.asarray(LBF.no_effect(test.frames)).transpose(2, 0, 1)
    futile = np.take_along_axis(marks, test.actions[..., None], 2)[..., 0]
    waiting = dataclasses.replace(test, actions=np.where(futile, LBF.wait, test.actions))

    ours, theirs = (encoder.encode(weights, episodes).latents for episodes in (test, waiting))

    assert futile[:, 0].any()
    np.testing.assert_array_equal(ours, theirs)


def test_shuffled_labels_score_at_chance(learner):
    given = data(shuffled(labelled("train", 100)), shuffled(labelled("val", 30)))

    *_, last = fit(learner, given, seed=0)

    test = Corpus.of(shuffled(labelled("test", 400)))
    assert learner.encoder.evaluate(last.kept, test).accuracy == pytest.approx(0.25, abs=0.035)


@pytest.mark.parametrize(
    ("accuracies", "losses", "kept"),
    [
        ([0.5, 0.8, 0.7], [1, 2, 0.5], 2),
        ([0.8, 0.81, 0.79], [2, 3, 1], 3),
        ([None] * 3, [2, 1, 3], 2),
    ],
)
def test_accuracy_chooses_the_checkpoint_and_the_loss_breaks_near_ties(accuracies, losses, kept):
    recipe, epochs = choose_recipe(Train(), task(), 400), []

    for number, (accuracy, loss) in enumerate(zip(accuracies, losses, strict=True), 1):
        epochs.append(Scores(number, 0, 0, 0, loss, accuracy))
        epochs[-1] = dataclasses.replace(epochs[-1], best_so_far=is_better(recipe, epochs, 100))

    assert chosen(epochs) == kept


@pytest.mark.parametrize("episodes", [10, 900, 32_000, 10**6])
def test_a_study_of_any_size_gets_enough_updates(episodes):
    recipe = choose_recipe(Train(), task(), episodes)

    assert recipe.epochs * recipe.updates_per_epoch(episodes) >= 900


LENGTHS = st.lists(st.integers(1, 60), min_size=1, max_size=8).map(np.array)


def counting(lengths):
    return Sequences.of(np.arange(lengths.sum())[:, None], lengths)


@given(LENGTHS, st.integers(1, 7))
def test_scoring_covers_every_step_once_and_never_carries_memory_between_episodes(lengths, chunk):
    episodes = counting(lengths)

    rows = covering(lengths, chunk, 4).cut(episodes, chunk, True)

    assert sorted(rows.obs[rows.real, 0]) == list(range(lengths.sum()))
    assert (rows.fresh == (rows.times % (2 * chunk) == 0))[rows.real].all()
    assert rows.followed.sum() == (lengths - 1).sum()
    assert (rows.following - rows.obs == 1)[rows.followed].all()


@given(LENGTHS, st.integers(1, 7), st.integers(1, 3))
def test_thinned_episodes_keep_their_times_and_join_no_steps_across_a_gap(lengths, chunk, most):
    whole, rng = counting(lengths), np.random.default_rng(0)
    thin = whole.thinned(chunk, most, 0)

    rows = drawn(thin.lengths, np.arange(len(thin)), chunk, 0.2, rng).cut(thin, chunk, True)

    assert thin.lengths.max() <= (2 + most) * chunk
    assert (whole.times[thin.frames[:, 0]] == thin.times).all()
    assert (rows.following - rows.obs == 1)[rows.followed].all()
    assert (np.diff(rows.obs[..., 0]) == 1)[(rows.real & ~rows.fresh)[:, 1:]].all()


def test_thinning_leaves_every_time_in_some_episode():
    assert set(counting(np.full(40, 600)).thinned(16, 2, 7).times) == set(range(600))


def test_padding_does_not_reach_the_latent_of_paper():
    network = Classifier(choose_recipe(Train(recipe="paper"), task(), 1000), task())
    rng, lengths = np.random.default_rng(0), np.array([2, 4, 8])
    obs, noise = rng.integers(0, 5, (2, 3, 8, 15), dtype=np.int8)
    padding = (np.arange(8) >= lengths[:, None])[..., None]
    weights = jax.jit(network.init)(jax.random.key(0), obs, lengths)

    def latents(obs):
        return jax.jit(network.apply)(weights, obs, lengths)[0]

    np.testing.assert_array_equal(latents(np.where(padding, noise, obs)), latents(obs))
    last = (np.arange(8) == lengths[:, None] - 1)[..., None]
    assert (latents(np.where(last, noise, obs)) != latents(obs)).any(axis=1).all()


def test_paper_is_the_published_network_and_settings():
    train = labelled("train", 8)
    encoder = build_encoder(choose_recipe(Train(recipe="paper", epochs=3), task(), 32), task())

    *_, last = fit(Learner(encoder, 32), data(train, shuffled(train)), seed=0)

    epochs, kept = last.epochs, last.kept
    assert choose_recipe(Train(recipe="paper"), task(), 10**6) == Recipe(
        "paper", hidden=128, latent=32, batch=2048, learning_rate=5e-4, epochs=200,
        max_steps=100, max_per_pair=5000,
    )  # fmt: skip
    ring = choose_recipe(Train(recipe="paper"), task(GAMES["coord_ring"]), 10**6)
    assert (ring.hidden, ring.latent, ring.batch, ring.max_steps) == (64, 16, 1024, 400)
    shapes = {k: v.shape for k, v in flatten_dict(kept["params"], sep="/").items()}
    assert {k.removesuffix("/kernel"): v for k, v in shapes.items() if len(v) == 2} == {
        "input_proj": (15, 128),
        **{f"lstm/{source}{gate}": (128, 128) for source in "ih" for gate in "ifgo"},
        "latent_proj": (128, 32),
        "classifier": (32, 4),
    }
    assert chosen(epochs) == 3
    assert epochs[-1].train_loss < epochs[0].train_loss
    assert encoder.recipe.per_pair(8000) == 5000


def numbered(count, per_shard):
    """Episode i is i % 3 + 1 frames that all hold i, in shards of one class each."""
    index = np.arange(count)
    lengths = index % 3 + 1
    whole = Sequences.of(np.repeat(index, lengths)[:, None], lengths, index // 100)
    return (whole.take(index[at : at + per_shard]) for at in range(0, count, per_shard))


@pytest.mark.parametrize("window", [10**6, 20_000])
def test_batches_mix_shards_and_repeat_no_episode_whatever_the_shard_size(window, tmp_path_factory):
    def epoch(per_shard):
        folder = tmp_path_factory.mktemp("spool")
        corpus = Corpus.spooled(numbered(6400, per_shard), 6400 * 24, folder, window)
        assert max(part.frames.nbytes for part in corpus) <= window
        picks = corpus.shuffled(128, np.random.default_rng(0))
        return [Batch.of(window, rows, 128, 3) for window, rows in picks]

    batches = epoch(100)

    assert min(len(set(batch.labels)) for batch in batches) > 45
    obs, lengths, labels, _ = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(obs[:, 0, 0]) == list(range(6400))
    assert (obs[..., 0] // 100 == labels[:, None]).all()
    assert (obs[:, 0, 0] % 3 + 1 == lengths).all()
    np.testing.assert_array_equal(np.concatenate([batch.obs for batch in epoch(37)]), obs)


def test_training_from_any_checkpoint_ends_as_it_would_have(learner, tmp_path):
    episodes = labelled("train", 100)
    train = Corpus.spooled([episodes], 3 * 10**5, tmp_path, 10**5)
    given = TrainingData(train, Corpus.of(labelled("val", 10)), episodes)
    *earlier, last = fit(learner, given, seed=0, every=0)

    assert [len(saved.updates) for saved in earlier] == [40, 80, 100, 100, 140, 180, 200]
    for saved in earlier[::2]:
        *_, again = fit(learner, given, 0, Checkpoint.from_bytes(saved.to_bytes()))
        for ours, theirs in [(again.updates, last.updates), (again.kept, last.kept)]:
            jax.tree.map(np.testing.assert_array_equal, ours, theirs)
    assert Checkpoint.from_bytes(last.to_bytes()[:-1]) is None
