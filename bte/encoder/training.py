"""Fitting the encoder, on however many devices and processes JAX has."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from bte.encoder.inference import Weights, encode
from bte.encoder.model import SCALING, Encoder, Outputs
from bte.encoder.recipes import Recipe
from bte.encoder.sequences import Batch, Sequences
from bte.seeding import as_key, stream

_UPDATES_PER_REPORT = 16


@dataclass(frozen=True)
class Scores:
    epoch: int
    seconds: float
    train_loss: float
    train_accuracy: float
    val_loss: float
    val_accuracy: float


@dataclass(frozen=True)
class Epoch:
    scores: Scores
    weights: Weights


def fit(
    encoder: Encoder,
    train: Sequences,
    val: Sequences,
    seed: int,
    on_updates: Callable[[int], None] = lambda _: None,
) -> Iterator[Epoch]:
    """Yield each epoch until the recipe stops. Every process must pass the same arguments."""
    began, recipe = time.perf_counter(), encoder.recipe
    optimiser = _optimiser(recipe, recipe.epochs * recipe.updates_per_epoch(len(train)))
    mesh = Mesh(jax.devices(), ("batch",))
    whole, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("batch",)))
    count = min(recipe.batch, len(train))
    size = -(-count // mesh.size) * mesh.size
    example = train.batch(np.arange(1), 1, 1)

    @partial(jax.jit, out_shardings=whole)
    def initialise() -> tuple[Weights, optax.OptState]:
        weights = encoder.init(as_key(stream(seed, "weights")), example.obs, example.lengths)
        if SCALING in weights:
            weights = {**weights, SCALING: {"obs": train.scaling()}}
        return weights, optimiser.init(weights["params"])

    @partial(jax.jit, out_shardings=whole)
    def update(
        weights: Weights, state: optax.OptState, batch: Batch
    ) -> tuple[Weights, optax.OptState, tuple[Array, Array]]:
        def score(params: Weights) -> tuple[Array, Array]:
            return _score(encoder, {**weights, "params": params}, batch)

        scores, grads = jax.value_and_grad(score, has_aux=True)(weights["params"])
        changes, state = optimiser.update(grads, state, weights["params"])
        return {**weights, "params": optax.apply_updates(weights["params"], changes)}, state, scores

    def place(rows: np.ndarray) -> Array:
        return jax.make_array_from_callback(rows.shape, split, rows.__getitem__)

    weights, state = initialise()
    best_loss, best_epoch = np.inf, 0
    for epoch in range(1, recipe.epochs + 1):
        rng = np.random.default_rng(stream(seed, "shuffle", str(epoch)))
        history = []
        for batch in train.shuffled(count, size, recipe.max_steps, rng):
            placed = jax.tree.map(place, batch)
            # One update stays in flight while the next batch is cut, and no more.
            weights, state, scores = update(jax.block_until_ready(weights), state, placed)
            history.append(scores)
            if len(history) % _UPDATES_PER_REPORT == 0:
                on_updates(_UPDATES_PER_REPORT)
        on_updates(len(history) % _UPDATES_PER_REPORT)
        on_host = jax.device_get(weights)
        loss, accuracy = evaluate(encoder, on_host, val)
        train_loss, train_accuracy = np.mean(jax.device_get(history), axis=0).tolist()
        seconds = time.perf_counter() - began
        yield Epoch(Scores(epoch, seconds, train_loss, train_accuracy, loss, accuracy), on_host)
        if loss < best_loss:
            best_loss, best_epoch = loss, epoch
        elif recipe.patience and epoch - best_epoch >= recipe.patience:
            return


def better(recipe: Recipe, best: Epoch | None, latest: Epoch) -> Epoch:
    """The checkpoint to keep: the least validation loss, or the latest if the recipe says so."""
    if best is None or recipe.patience is None or latest.scores.val_loss < best.scores.val_loss:
        return latest
    return best


def evaluate(encoder: Encoder, weights: Weights, sequences: Sequences) -> tuple[float, float]:
    """Mean cross-entropy and accuracy."""
    encoded = encode(encoder, weights, sequences)
    return float(encoded.losses.mean()), float((encoded.predictions == sequences.labels).mean())


def _optimiser(recipe: Recipe, updates: int) -> optax.GradientTransformation:
    if recipe.name == "paper":
        return optax.adam(recipe.learning_rate)
    warm_up, peak = updates // 20, recipe.learning_rate
    rate = optax.join_schedules(
        [
            optax.linear_schedule(peak / 25, peak, warm_up),
            optax.linear_schedule(peak, 0, updates - warm_up),
        ],
        [warm_up],
    )
    # Muon reaches a lower validation loss than AdamW in the same time at these sizes.
    muon = optax.contrib.muon(rate, beta=0.9, weight_decay=0.15)
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _score(encoder: Encoder, weights: Weights, batch: Batch) -> tuple[Array, Array]:
    _, logits = cast(Outputs, encoder.apply(weights, batch.obs, batch.lengths))
    share = batch.weights / batch.weights.sum()
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    return (share * losses).sum(), (share * (logits.argmax(1) == batch.labels)).sum()
