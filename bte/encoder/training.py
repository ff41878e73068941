"""Fitting the encoder, on however many devices and processes JAX has."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from bte.encoder.base import Encoder, Fit
from bte.encoder.checkpoint import Checkpoint, Scores
from bte.encoder.corpus import Corpus
from bte.encoder.optimiser import Schedule, optimiser
from bte.encoder.recipes import Recipe
from bte.encoder.sequences import Sequences
from bte.encoder.weights import Weights
from bte.encoder.workers import gathered
from bte.seeding import stream

CHECKPOINT_SECONDS = 20.0
_AXES = "processes", "devices"
_CALLS_PER_REPORT = 4
_SAMPLE_STEPS = 50_000
_SAMPLE_EPISODES = 1024


class State(NamedTuple):
    weights: Weights
    moments: optax.OptState
    mean_params: Weights
    """A running mean, which is free of the noise that a high learning rate leaves."""


class Learner:
    """The compiled updates, with each batch split over every device."""

    def __init__(self, encoder: Encoder, episodes: int) -> None:
        devices = np.reshape(jax.devices(), (jax.process_count(), -1))
        recipe, mesh = encoder.recipe, Mesh(devices, _AXES)
        self.encoder, self.per_epoch = encoder, recipe.updates_per_epoch(episodes)
        self._batch = recipe.batch if recipe.name == "fast" else min(recipe.batch, episodes)
        self._whole = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec(None, _AXES))
        numbers = recipe.epochs * self.per_epoch, *recipe.weight_decays
        self._schedule = Schedule(*(_placed(np.array(x, np.float32), self._whole) for x in numbers))
        # Left to itself, the compiler would add up gradients at every step of the LSTM.
        on_each = jax.shard_map(
            lambda schedule, *rest: jax.lax.scan(partial(self._update, schedule), *rest),
            mesh=mesh,
            in_specs=(self._whole.spec, self._whole.spec, self._split.spec),
            out_specs=self._whole.spec,
            check_vma=False,
        )
        self._compiled = jax.jit(on_each)

    def start(self, sample: Sequences, seed: int, saved: Checkpoint | None = None) -> State:
        weights = self.encoder.initial(seed, sample)
        steps = optimiser(self.encoder.recipe, Schedule(1, 1, 1))
        moments = jax.jit(steps.init)(weights["params"])
        leaves, tree = jax.tree.flatten(State(weights, moments, weights["params"]))
        placed = [_placed(np.asarray(x), self._whole) for x in (saved.state if saved else leaves)]
        return cast(State, jax.tree.unflatten(tree, placed))

    def epoch(self, corpus: Corpus, rng: np.random.Generator) -> Iterator[object]:
        """This process's part of each batch, from its own episodes."""
        count = math.ceil(self._batch / jax.process_count())
        size = math.ceil(self._batch / jax.device_count()) * jax.local_device_count()
        calls = self.per_epoch // self.encoder.recipe.updates_per_call
        return islice(self.encoder.batches(corpus, count, size, rng), calls)

    def update(self, state: State, batches: object) -> tuple[State, Float[Array, "updates"]]:
        """The state after these batches, and the loss of each."""
        placed = jax.tree.map(partial(jax.make_array_from_process_local_data, self._split), batches)
        # One call stays in flight while the next batches are cut, and no more.
        return cast(Any, self._compiled(self._schedule, jax.block_until_ready(state), placed))

    def _update(
        self, schedule: Schedule, state: State, batch: object
    ) -> tuple[State, Float[Array, ""]]:
        weights, moments, mean = state
        # A process has rows enough for what the loss pools, and an exchange takes milliseconds.
        pooled = partial(jax.lax.pmean, axis_name="devices")

        def objective(params: Weights) -> Array:
            return self.encoder.loss({**weights, "params": params}, batch, pooled)

        # As one array, since each exchange between processes has a fixed cost.
        flat, unravel = ravel_pytree(jax.value_and_grad(objective)(weights["params"]))
        loss, grads = unravel(jax.lax.pmean(flat, _AXES))
        steps = optimiser(self.encoder.recipe, schedule)
        changes, moments = steps.update(grads, moments, weights["params"])
        params = optax.apply_updates(weights["params"], changes)
        mean = optax.incremental_update(params, mean, 1 - self.encoder.recipe.averaging)
        return State({**weights, "params": params}, moments, mean), loss


class TrainingData(NamedTuple):
    """One process's share of the episodes."""

    train: Corpus
    val: Corpus
    survey: Sequences
    """Some whole training episodes of every class, the same in every process."""


def fit(
    learner: Learner,
    data: TrainingData,
    seed: int,
    saved: Checkpoint | None = None,
    on_updates: Callable[[int], None] = lambda _: None,
    every: float = CHECKPOINT_SECONDS,
) -> Iterator[Checkpoint]:
    """Yield a checkpoint after each epoch and `every` so many seconds, until the recipe stops.

    Every process passes its own share of the episodes, and gets the same scores.
    """
    encoder, recipe = learner.encoder, learner.encoder.recipe
    began = time.perf_counter() - (saved.seconds if saved else 0)
    state, per_epoch = learner.start(data.survey, seed, saved), learner.per_epoch
    sample, val_episodes = Corpus.of(_scored_sample(recipe, data)), sum(gathered(len(data.val)))
    rank = [str(jax.process_index())] * bool(jax.process_index())
    epochs, kept = (list(saved.epochs), saved.kept) if saved else ([], {})
    updates = [saved.updates if saved else np.empty(0, np.float32)]

    def checkpoint() -> Checkpoint:
        leaves, seconds = jax.device_get(jax.tree.leaves(state)), time.perf_counter() - began
        return Checkpoint(leaves, np.concatenate(updates), list(epochs), kept, seconds)

    due = time.perf_counter() + every
    while not _finished(recipe, epochs):
        rng = np.random.default_rng(stream(seed, "shuffle", str(len(epochs) + 1), *rank))
        done = (sum(map(len, updates)) - len(epochs) * per_epoch) // recipe.updates_per_call
        calls = islice(learner.epoch(data.train, rng), done, None)
        while True:
            recent = []
            for batches in islice(calls, _CALLS_PER_REPORT):
                state, losses = learner.update(state, batches)
                recent.append(losses)
            if not recent:
                break
            updates.append(np.concatenate(jax.device_get(recent)))
            on_updates(len(updates[-1]))
            if time.perf_counter() >= due:
                yield checkpoint()
                due = time.perf_counter() + every
        weights = jax.device_get({**state.weights, "params": state.mean_params})
        weights, held_out = encoder.calibrated(weights, data.val)
        fitted, held_out = _pooled(encoder.evaluate(weights, sample)), _pooled(held_out)
        epochs.append(Scores(len(epochs) + 1, time.perf_counter() - began, *fitted, *held_out))
        if is_better(recipe, epochs, val_episodes):
            kept, epochs[-1] = weights, replace(epochs[-1], best_so_far=True)
        yield checkpoint()


def _scored_sample(recipe: Recipe, data: TrainingData) -> Sequences:
    """A sample for the training curves. Under `fast`, only the survey holds whole episodes."""
    if recipe.name == "fast":
        most = max(_SAMPLE_STEPS // recipe.max_steps, 32)
        return data.survey.sample(math.ceil(most / jax.process_count()))
    return data.train.window(0).sample(_SAMPLE_EPISODES // jax.process_count())


def _pooled(fit: Fit) -> Fit:
    """The mean over the processes, whose shares are equal to within an episode."""
    losses, accuracies = zip(*gathered(fit), strict=True)
    return Fit(float(np.mean(losses)), None if None in accuracies else float(np.mean(accuracies)))


def chosen(epochs: Sequence[Scores]) -> int:
    return max(scores.epoch for scores in epochs if scores.best_so_far)


def is_better(recipe: Recipe, epochs: Sequence[Scores], val_episodes: int) -> bool:
    """Whether the latest epoch beats the one that is kept.

    Validation accuracy decides. Within two standard errors it cannot, and the loss does.
    """
    *earlier, new = epochs
    if not (recipe.patience and earlier):
        return True
    old = epochs[chosen(earlier) - 1]
    if new.val_accuracy is None or old.val_accuracy is None:
        return new.val_loss < old.val_loss
    best = max(scores.val_accuracy or 0 for scores in epochs)
    enough = best - 2 * math.sqrt(best * (1 - best) / val_episodes)
    return new.val_accuracy >= enough and (old.val_accuracy < enough or new.val_loss < old.val_loss)


def _finished(recipe: Recipe, epochs: Sequence[Scores]) -> bool:
    stalled = epochs and recipe.patience and len(epochs) - chosen(epochs) >= recipe.patience
    return bool(stalled) or len(epochs) >= recipe.epochs


def _placed(array: np.ndarray, sharding: NamedSharding) -> Array:
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
