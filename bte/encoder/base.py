"""What training and the stages ask of an encoder."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Int

from bte.encoder.corpus import Corpus
from bte.encoder.recipes import Recipe
from bte.encoder.sequences import Sequences
from bte.encoder.task import Task
from bte.encoder.weights import Weights

Pooled = Callable[[Array], Array]
"""Gives a figure's mean over this process's devices."""


class Encoded(NamedTuple):
    latents: Float[np.ndarray, "episodes latent"]
    predictions: Int[np.ndarray, "episodes"]
    early_predictions: Int[np.ndarray, "cuts episodes"]
    """As if every episode stopped after so many steps."""
    teammate_evidence: Float[np.ndarray, "episodes teammates"] | None = None
    """The log-likelihood of the teammate's steps, where the encoder has one."""


class Fit(NamedTuple):
    loss: float
    accuracy: float | None


class Encoder(Protocol):
    @property
    def recipe(self) -> Recipe: ...

    @property
    def task(self) -> Task: ...

    def initial(self, seed: int, sample: Sequences) -> Weights: ...

    def batches(
        self, corpus: Corpus, count: int, size: int, rng: np.random.Generator
    ) -> Iterator[object]:
        """Endless, of `count` rows made up to `size`. Axes begin with the update and the row."""

    def loss(self, weights: Weights, batch: Any, pooled: Pooled) -> Float[Array, ""]:
        """The loss of one device's rows. Its mean over the devices is that of the batch."""

    def calibrated(self, weights: Weights, val: Corpus) -> tuple[Weights, Fit]:
        """The weights with what is fitted to validation episodes, and their fit to those."""

    def evaluate(self, weights: Weights, corpus: Corpus) -> Fit: ...

    def finished(self, weights: Weights, survey: Sequences, val: Corpus) -> Weights:
        """The chosen weights, with all else that `encode` needs."""

    def encode(
        self, weights: Weights, sequences: Sequences, cuts: Sequence[int] = ()
    ) -> Encoded: ...
