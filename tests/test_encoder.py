import dataclasses
from itertools import product

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from bte.encoder.model import build_encoder
from bte.encoder.recipes import Recipe, choose_recipe
from bte.encoder.sequences import Sequences
from bte.encoder.task import Task
from bte.encoder.training import better, evaluate, fit
from bte.games import GAMES
from bte.rollout import roll_out, start_keys
from bte_schemas.config import Train
from support import LBF, POLICIES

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
    return dataclasses.replace(
        sequences, labels=np.random.default_rng(0).permutation(sequences.labels)
    )


def fitted(settings, train, val):
    encoder = build_encoder(choose_recipe(settings, task(), len(train)), task())
    epochs, kept = list(fit(encoder, train, val, seed=0)), None
    for epoch in epochs:
        kept = better(encoder.recipe, kept, epoch)
    return encoder, epochs, kept


@pytest.mark.parametrize(
    "game", [LBF, GAMES["lbf_12x12"], GAMES["coord_ring"]], ids=lambda g: g.name
)
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_padding_does_not_reach_the_latent(recipe, game):
    encoder = build_encoder(choose_recipe(Train(recipe=recipe), task(game), 1000), task(game))
    rng, lengths = np.random.default_rng(0), np.array([1, 4, 8])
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

    assert evaluate(encoder, kept.weights, shuffled(test))[1] == pytest.approx(0.25, abs=0.035)
    losses = [epoch.scores.val_loss for epoch in epochs]
    assert len(epochs) == np.argmin(losses) + 1 + encoder.recipe.patience < 40
    assert evaluate(encoder, kept.weights, shuffled(val))[0] == min(losses)


def test_paper_is_the_published_network_and_settings():
    train = labelled("train", 8)

    encoder, epochs, kept = fitted(Train(recipe="paper", epochs=3), train, shuffled(train))

    assert choose_recipe(Train(recipe="paper"), task(), 10**6) == Recipe(
        "paper", hidden=128, latent=32, batch=2048, learning_rate=5e-4, epochs=200,
        max_steps=100, max_per_pair=5000,
    )  # fmt: skip
    ring = choose_recipe(Train(recipe="paper"), task(GAMES["coord_ring"]), 10**6)
    assert (ring.hidden, ring.latent, ring.batch, ring.max_steps) == (64, 16, 1024, 400)
    shapes = {k: v.shape for k, v in flatten_dict(kept.weights["params"], sep="/").items()}
    assert {k.removesuffix("/kernel"): v for k, v in shapes.items() if len(v) == 2} == {
        "input_proj": (15, 128),
        **{f"lstm/{source}{gate}": (128, 128) for source in "ih" for gate in "ifgo"},
        "latent_proj": (128, 32),
        "classifier": (32, 4),
    }
    assert kept is epochs[-1]
    assert epochs[-1].scores.train_loss < epochs[0].scores.train_loss
    assert encoder.recipe.per_pair(8000) == 5000


def test_every_batch_mixes_shards_and_an_epoch_repeats_no_episode():
    count = 64 * 100
    frames = np.arange(count)[:, None]
    by_shard = Sequences(frames, np.ones(count, int), np.arange(count) // 100)

    batches = list(by_shard.shuffled(128, 128, 1, np.random.default_rng(0)))

    assert min(len(set(batch.labels)) for batch in batches) > 45
    assert sorted(np.concatenate([batch.obs.ravel() for batch in batches])) == list(range(count))
    assert all((batch.obs.ravel() // 100 == batch.labels).all() for batch in batches)
