"""JaxAHT's trajectory classifier: observations, through an LSTM, to a latent and a pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Num

from bte.encoder.base import Encoded, Fit, Pooled
from bte.encoder.corpus import Corpus
from bte.encoder.recipes import Recipe
from bte.encoder.sequences import Sequences
from bte.encoder.task import Task
from bte.encoder.weights import Weights
from bte.seeding import as_key, stream

_INFERENCE_ROWS = 32

Outputs = tuple[Float[Array, "batch latent"], Float[Array, "batch pairs"]]


class Batch(NamedTuple):
    obs: Num[np.ndarray, "batch time obs"]
    lengths: Int[np.ndarray, "batch"]
    labels: Int[np.ndarray, "batch"]
    weights: Float[np.ndarray, "batch"]
    """0 for a row that only fills the batch."""

    @classmethod
    def of(cls, episodes: Sequences, rows: Int[np.ndarray, "n"], size: int, steps: int) -> "Batch":
        """The first `steps` frames of these episodes, padded to `size` rows."""
        weights = (np.arange(size) < len(rows)).astype(np.float32)
        rows = np.resize(rows, size)
        lengths = np.minimum(episodes.lengths[rows], steps).astype(np.int32)
        at = episodes.starts[rows, None] + np.minimum(np.arange(steps), lengths[:, None] - 1)
        return cls(np.take(episodes.frames, at, axis=0), lengths, episodes.labels[rows], weights)


class Classifier(nn.Module):
    recipe: Recipe
    task: Task

    @nn.compact
    def __call__(self, obs: Num[Array, "batch time obs"], lengths: Int[Array, "batch"]) -> Outputs:
        def dense(name: str, width: int, gain: float) -> nn.Dense:
            return nn.Dense(width, kernel_init=nn.initializers.orthogonal(gain), name=name)

        hidden = self.recipe.hidden
        steps = self.task.compact.expand(obs.swapaxes(0, 1).astype(jnp.float32))
        inputs = nn.leaky_relu(dense("input_proj", hidden, 2**0.5)(steps))
        states = nn.RNN(nn.OptimizedLSTMCell(hidden, name="lstm"), time_major=True)(inputs)
        assert isinstance(states, jax.Array)
        # The state after the final real step, so padding cannot reach the latent.
        last = states[lengths - 1, jnp.arange(len(lengths))]
        latent = dense("latent_proj", self.recipe.latent, 1.0)(last)
        return latent, dense("classifier", len(self.task.pairs), 1.0)(latent)


@dataclass(frozen=True)
class PaperEncoder:
    recipe: Recipe
    task: Task

    def initial(self, seed: int, sample: Sequences) -> Weights:
        example, key = Batch.of(sample, np.arange(1), 1, 1), stream(seed, "weights")
        network = Classifier(self.recipe, self.task)
        return jax.jit(lambda: network.init(as_key(key), example.obs, example.lengths))()

    def batches(
        self, corpus: Corpus, count: int, size: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        while True:
            for window, rows in corpus.shuffled(min(count, len(corpus)), rng):
                yield Batch(*(p[None] for p in Batch.of(window, rows, size, self.recipe.max_steps)))

    def loss(self, weights: Weights, batch: Batch, pooled: Pooled) -> Float[Array, ""]:
        return self._forward(weights, batch)[2] @ batch.weights / pooled(jnp.sum(batch.weights))

    def calibrated(self, weights: Weights, val: Corpus) -> tuple[Weights, Fit]:
        return weights, self.evaluate(weights, val)

    def evaluate(self, weights: Weights, corpus: Corpus) -> Fit:
        loss = correct = 0.0
        for window in corpus:
            _, predictions, losses = self._classify(weights, window, self.recipe.max_steps)
            loss += float(losses.sum(dtype=float))
            correct += int((predictions == window.labels).sum())
        return Fit(loss / len(corpus), correct / len(corpus))

    def finished(self, weights: Weights, survey: Sequences, val: Corpus) -> Weights:
        return weights

    def encode(self, weights: Weights, sequences: Sequences, cuts: Sequence[int] = ()) -> Encoded:
        most = self.recipe.max_steps
        latents, predictions, _ = self._classify(weights, sequences, most)
        early = [
            predictions if c >= most else self._classify(weights, sequences, c)[1] for c in cuts
        ]
        return Encoded(latents, predictions, np.array(early))

    def _classify(self, weights: Weights, sequences: Sequences, steps: int) -> list[np.ndarray]:
        weights, outputs = jax.device_put(weights), []
        for first in range(0, len(sequences), _INFERENCE_ROWS):
            rows = np.arange(first, min(first + _INFERENCE_ROWS, len(sequences)))
            batch = Batch.of(sequences, rows, _INFERENCE_ROWS, self.recipe.max_steps)
            batch = batch._replace(lengths=np.minimum(batch.lengths, steps))
            outputs.append([np.asarray(out)[: len(rows)] for out in self._forward(weights, batch)])
        return [np.concatenate(part) for part in zip(*outputs, strict=True)]

    @partial(jax.jit, static_argnums=0)
    def _forward(self, weights: Weights, batch: Batch) -> tuple[Array, Array, Array]:
        network = Classifier(self.recipe, self.task)
        latents, logits = cast(Outputs, network.apply(weights, batch.obs, batch.lengths))
        chances = jnp.take_along_axis(jax.nn.log_softmax(logits), batch.labels[:, None], axis=1)
        return latents, logits.argmax(1), -chances[:, 0]
