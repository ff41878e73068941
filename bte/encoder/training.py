"""Fitting the encoder, on however many devices and processes JAX has."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from bte.encoder.checkpoint import Checkpoint, Scores
from bte.encoder.corpus import Corpus
from bte.encoder.inference import Weights, encode
from bte.encoder.model import SCALING, Encoder
from bte.encoder.recipes import Recipe
from bte.encoder.sequences import Batch, Sequences
from bte.seeding import as_key, stream

CHECKPOINT_SECONDS = 20.0
_UPDATES_PER_REPORT = 32
_TRAIN_SAMPLE = 1024

State = tuple[Weights, optax.OptState]


class Learner:
    """The compiled update, with each batch split over every device."""

    def __init__(self, encoder: Encoder, episodes: int) -> None:
        recipe, mesh = encoder.recipe, Mesh(jax.devices(), ("batch",))
        self.encoder = encoder
        self.count = min(recipe.batch, episodes)
        self.size = -(-self.count // mesh.size) * mesh.size
        self._optimiser = _optimiser(recipe, recipe.epochs * recipe.updates_per_epoch(episodes))
        self._whole = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec("batch"))
        self._compiled = jax.jit(self._update, out_shardings=self._whole)

    def start(self, sample: Sequences, seed: int, saved: Checkpoint | None = None) -> State:
        example = sample.batch(np.arange(1), 1, 1)

        def initialise() -> State:
            key = as_key(stream(seed, "weights"))
            weights = self.encoder.init(key, example.obs, example.lengths)
            if SCALING in weights:
                weights = {**weights, SCALING: {"obs": sample.scaling()}}
            return weights, self._optimiser.init(weights["params"])

        if saved is None:
            return cast(State, jax.jit(initialise, out_shardings=self._whole)())
        leaves = [_placed(np.asarray(leaf), self._whole) for leaf in saved.state]
        return cast(
            State, jax.tree.unflatten(jax.tree.structure(jax.eval_shape(initialise)), leaves)
        )

    def update(self, state: State, batch: Batch) -> tuple[State, Float[Array, ""]]:
        """The next state, and the batch's loss."""
        placed = jax.tree.map(lambda rows: _placed(rows, self._split), batch)
        # One update stays in flight while the next batch is cut, and no more.
        return cast(Any, self._compiled(jax.block_until_ready(state), placed))

    def _update(self, state: State, batch: Batch) -> tuple[State, Float[Array, ""]]:
        weights, moments = state

        def objective(params: Weights) -> Array:
            losses = self.encoder.apply({**weights, "params": params}, *batch[:3], method="losses")
            return jnp.average(cast(Array, losses), weights=batch.weights)

        loss, grads = jax.value_and_grad(objective)(weights["params"])
        changes, moments = self._optimiser.update(grads, moments, weights["params"])
        params = optax.apply_updates(weights["params"], changes)
        return ({**weights, "params": params}, moments), loss


def fit(
    learner: Learner,
    train: Corpus,
    val: Corpus,
    seed: int,
    saved: Checkpoint | None = None,
    on_updates: Callable[[int], None] = lambda _: None,
    every: float = CHECKPOINT_SECONDS,
) -> Iterator[Checkpoint]:
    """Yield a checkpoint after each epoch and `every` so many seconds, until the recipe stops.

    Every process passes the same episodes and takes its part of each batch, so all make the same
    number of updates.
    """
    recipe = learner.encoder.recipe
    began = time.perf_counter() - (saved.seconds if saved else 0)
    state, per_epoch = learner.start(train.window(0), seed, saved), len(train) // learner.count
    sample = train.sample(_TRAIN_SAMPLE)
    epochs, kept = (list(saved.epochs), saved.kept) if saved else ([], {})
    updates = [saved.updates if saved else np.empty(0, np.float32)]

    def checkpoint() -> Checkpoint:
        leaves, seconds = jax.device_get(jax.tree.leaves(state)), time.perf_counter() - began
        return Checkpoint(leaves, np.concatenate(updates), list(epochs), kept, seconds)

    due = time.perf_counter() + every
    while not _finished(recipe, epochs):
        rng = np.random.default_rng(stream(seed, "shuffle", str(len(epochs) + 1)))
        batches = train.shuffled(learner.count, learner.size, recipe.training_steps, rng)
        batches = islice(batches, sum(map(len, updates)) - len(epochs) * per_epoch, None)
        while True:
            recent = []
            for batch in islice(batches, _UPDATES_PER_REPORT):
                state, loss = learner.update(state, batch)
                recent.append(loss)
            if not recent:
                break
            updates.append(np.stack(jax.device_get(recent)))
            on_updates(len(recent))
            if time.perf_counter() >= due:
                yield checkpoint()
                due = time.perf_counter() + every
        weights = jax.device_get(state[0])
        fitted, held_out = (evaluate(learner.encoder, weights, part) for part in (sample, val))
        epochs.append(Scores(len(epochs) + 1, time.perf_counter() - began, *fitted, *held_out))
        kept = weights if chosen(recipe, epochs) == len(epochs) else kept
        yield checkpoint()


def chosen(recipe: Recipe, epochs: Sequence[Scores]) -> int:
    """The epoch to keep: the least validation loss, or the latest if the recipe says so."""
    return min(epochs, key=lambda scores: scores.val_loss).epoch if recipe.patience else len(epochs)


def evaluate(encoder: Encoder, weights: Weights, corpus: Corpus) -> tuple[float, float]:
    """Mean cross-entropy and accuracy."""
    loss = correct = 0.0
    for window in corpus:
        encoded = encode(encoder, weights, window)
        loss += float(encoded.losses.sum(dtype=float))
        correct += int((encoded.predictions == window.labels).sum())
    return loss / len(corpus), correct / len(corpus)


def _finished(recipe: Recipe, epochs: Sequence[Scores]) -> bool:
    stalled = epochs and recipe.patience and len(epochs) - chosen(recipe, epochs) >= recipe.patience
    return bool(stalled) or len(epochs) >= recipe.epochs


def _placed(array: np.ndarray, sharding: NamedSharding) -> Array:
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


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
    muon = optax.contrib.muon(
        rate,
        beta=0.9,
        weight_decay=recipe.weight_decay,
        adam_learning_rate=lambda update: recipe.adam_share * rate(update),
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)
