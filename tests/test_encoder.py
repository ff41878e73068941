import dataclasses
from itertools import product

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from bte.encoder.checkpoint import Checkpoint
from bte.encoder.corpus import Corpus
from bte.encoder.model import build_encoder
from bte.encoder.recipes import Recipe, choose_recipe
from bte.encoder.sequences import Sequences
from bte.encoder.task import Task
from bte.encoder.training import Learner, chosen, evaluate, fit
from bte.games import GAMES
from bte.policies.catalogue import bundled_policies
from bte.rollout import roll_out, start_keys
from bte_schemas.config import Train
from support import LBF, POLICIES

RING = GAMES["coord_ring"]
NAMES = ["seq_agent_lexi", "seq_agent_rlexi"]


def task(game=LBF):
    return Task(tuple(product(NAMES, NAMES)), game.compact, game.time_limit, game)


def labelled(split, per_pair):
    parts = []
    for label, (teammate, partner) in enumerate((a, b) for a in NAMES for b in NAMES):
        keys = start_keys(0, teammate, partner, split, range(per_pair))
        played = roll_out(LBF, POLICIES[teammate], POLICIES[f"br_for_{partner}"], keys)
        parts.append(Sequences(played.obs, played.lengths, np.full(per_pair, label, np.int32)))
    return Sequences.join(parts)


def shuffled(sequences):
    labels = np.random.default_rng(0).permutation(sequences.labels)
    return Corpus.of(dataclasses.replace(sequences, labels=labels))


def learner_for(settings, train):
    return Learner(build_encoder(choose_recipe(settings, task(), len(train)), task()), len(train))


def fitted(settings, train, val):
    *_, last = fit(learner := learner_for(settings, train), train, val, seed=0)
    return learner.encoder, last.epochs, last.kept


@pytest.mark.parametrize(
    "game", [LBF, GAMES["lbf_12x12"], GAMES["coord_ring"]], ids=lambda g: g.name
)
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_padding_does_not_reach_the_latent(recipe, game):
    encoder = build_encoder(choose_recipe(Train(recipe=recipe), task(game), 1000), task(game))
    rng, lengths = np.random.default_rng(0), np.array([2, 4, 8])
    obs, noise = rng.integers(0, 5, (2, 3, 8, len(game.compact.places)), dtype=np.int8)
    padding = (np.arange(8) >= lengths[:, None])[..., None]
    weights = jax.jit(encoder.init)(jax.random.key(0), obs, lengths)

    def latents(obs):
        return jax.jit(encoder.apply)(weights, obs, lengths)[0]

    np.testing.assert_array_equal(latents(np.where(padding, noise, obs)), latents(obs))
    last = (np.arange(8) == lengths[:, None] - 1)[..., None]
    assert (latents(np.where(last, noise, obs)) != latents(obs)).any(axis=1).all()


def test_shuffled_labels_score_at_chance_and_validation_stops_the_overfitting():
    train, val, test = labelled("train", 100), labelled("val", 50), labelled("test", 400)

    encoder, epochs, kept = fitted(Train(epochs=40, max_steps=8), shuffled(train), shuffled(val))

    assert evaluate(encoder, kept, shuffled(test))[1] == pytest.approx(0.25, abs=0.035)
    losses = [epoch.val_loss for epoch in epochs]
    assert len(epochs) == np.argmin(losses) + 1 + encoder.recipe.patience < 40
    assert evaluate(encoder, kept, shuffled(val))[0] == min(losses)


def test_paper_is_the_published_network_and_settings():
    train = labelled("train", 8)

    encoder, epochs, kept = fitted(
        Train(recipe="paper", epochs=3), Corpus.of(train), shuffled(train)
    )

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
    assert chosen(encoder.recipe, epochs) == 3
    assert epochs[-1].train_loss < epochs[0].train_loss
    assert encoder.recipe.per_pair(8000) == 5000


def numbered(count, per_shard):
    """Episode i is i % 3 + 1 frames that all hold i, in shards of one class each."""
    index = np.arange(count)
    lengths = index % 3 + 1
    whole = Sequences(np.repeat(index, lengths)[:, None], lengths, index // 100)
    return (whole.take(index[at : at + per_shard]) for at in range(0, count, per_shard))


@pytest.mark.parametrize("window", [10**6, 20_000])
def test_batches_mix_shards_and_repeat_no_episode_whatever_the_shard_size(window, tmp_path_factory):
    def epoch(per_shard):
        folder = tmp_path_factory.mktemp("spool")
        corpus = Corpus.spooled(numbered(6400, per_shard), 6400 * 24, folder, window)
        assert max(part.frames.nbytes for part in corpus) <= window
        return list(corpus.shuffled(128, 128, 3, np.random.default_rng(0)))

    batches = epoch(100)

    assert min(len(set(batch.labels)) for batch in batches) > 45
    obs, lengths, labels, _ = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(obs[:, 0, 0]) == list(range(6400))
    assert (obs[..., 0] // 100 == labels[:, None]).all()
    assert (obs[:, 0, 0] % 3 + 1 == lengths).all()
    np.testing.assert_array_equal(np.concatenate([batch.obs for batch in epoch(37)]), obs)


def test_training_from_any_checkpoint_ends_as_it_would_have(tmp_path):
    episodes, val = labelled("train", 600), Corpus.of(labelled("val", 10))
    train = Corpus.spooled([episodes], 3 * 10**6, tmp_path, 10**6)
    learner = learner_for(Train(epochs=2, max_steps=8), train)
    *earlier, last = fit(learner, train, val, seed=0, every=0)

    assert [len(saved.updates) for saved in earlier] == [32, 37, 37, 69, 74]
    for saved in earlier:
        *_, again = fit(learner, train, val, 0, Checkpoint.from_bytes(saved.to_bytes()))
        for ours, theirs in [(again.updates, last.updates), (again.kept, last.kept)]:
            jax.tree.map(np.testing.assert_array_equal, ours, theirs)
    assert Checkpoint.from_bytes(last.to_bytes()[:-1]) is None


def test_the_moves_read_from_observations_are_the_actions_wherever_those_had_an_effect():
    for game, shown in ((LBF, {1: 1, 2: 2, 3: 3, 4: 4}), (RING, {0: 0, 1: 1, 2: 2, 3: 3, 4: 5})):
        player, keys = bundled_policies(game)["random"], start_keys(0, "a", "a", "val", range(1))
        played = roll_out(game, player, player, keys)
        compact = played.obs[:, game.compact.places]

        moves = np.asarray(game.moves(compact[:-1], compact[1:]))

        assert (moves.sum(0) == 1).all()
        for move, action in shown.items():
            assert set(played.actions[:-1].T[moves[move]]) == {action}
