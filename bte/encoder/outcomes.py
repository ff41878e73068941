"""What a head predicts: some choices among classes, and some numbers.

A head's output is the logits of each choice, then each number's mean, then its spread. The output
axis comes first, and the steps last, where operations vectorise.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_LEAST_SPREAD = 0.02
_TAIL = 12
"""Numbers follow Student's t, so that one wild step cannot outweigh an episode."""
_BARRED = -30.0
_FEW_CLASSES = 8


class Outcome(NamedTuple):
    chosen: Float[Array, "choices classes *steps"]
    """All zero where there is nothing to predict."""
    barred: Bool[Array, "choices classes *steps"]
    numbers: Float[Array, "numbers *steps"]
    known: Float[Array, "numbers *steps"]
    """The weight of each number, which is 0 where there is nothing to predict."""

    @property
    def width(self) -> int:
        return len(self.chosen) * self.chosen.shape[1] + 2 * len(self.numbers)

    def shaped(self, *steps: int) -> "Outcome":
        return Outcome(*(part.reshape(*part.shape[:-1], *steps) for part in self))

    def flat(self) -> Float[Array, "features steps"]:
        """The outcome as an input to the next step."""
        chosen = self.chosen.reshape(-1, self.chosen.shape[-1])
        return jnp.concatenate([chosen, self.numbers.clip(-4, 4) * (self.known > 0)])

    def log_chance(self, output: Float[Array, "width *steps"]) -> Float[Array, "*steps"]:
        logits, mean, spread = self._parts(output)
        misses = jnp.log1p(((self.numbers - mean) / spread) ** 2 / _TAIL) * (_TAIL + 1) / 2
        logits -= jax.lax.stop_gradient(_over_classes(jnp.maximum, logits))[:, None]
        normaliser = jnp.log(_over_classes(jnp.add, jnp.exp(logits)))[:, None]
        choices = _over_classes(jnp.add, self.chosen * (logits - normaliser)).sum(0)
        return choices - (self.known * (misses + jnp.log(spread))).sum(0)

    def gap(self, one: Array, other: Array) -> Float[Array, "*steps"]:
        """The squared Hellinger distance between two predictions of all that is known here."""
        (logits, mean, spread), (logits2, mean2, spread2) = self._parts(one), self._parts(other)
        shared = jnp.sqrt(jax.nn.softmax(logits, 1) * jax.nn.softmax(logits2, 1)).sum(1)
        total = spread**2 + spread2**2
        log_overlap = jnp.log(2 * spread * spread2 / total) / 2 - (mean - mean2) ** 2 / (4 * total)
        choices = (self.chosen.sum(1) * jnp.log(shared + 1e-12)).sum(0)
        return -jnp.expm1(choices + (self.known * log_overlap).sum(0))

    def fisher_roots(
        self, output: Float[Array, "width 1 steps"], slopes: Float[Array, "width dims steps"]
    ) -> Float[Array, "dims _"]:
        """R, such that R times its transpose is the steps' Fisher information about the dims."""
        logits, _, spread = self._parts(output)
        chances, (classes, means, spreads) = jax.nn.softmax(logits, 1), self._split(slopes)
        centred = classes - _over_classes(jnp.add, chances * classes)[:, None]
        weight = jnp.sqrt(chances * self.chosen.sum(1, keepdims=True))
        scale = jnp.sqrt(self.known) / spread
        roots = [
            (weight * centred).reshape(-1, *slopes.shape[1:]),
            scale * means,
            scale * spreads * 2**0.5 * (spread - _LEAST_SPREAD),
        ]
        return jnp.concatenate(roots).swapaxes(0, 1).reshape(slopes.shape[1], -1)

    def _split(self, output: Array) -> tuple[Array, Array, Array]:
        choices, classes = self.chosen.shape[:2]
        logits, means, spreads = jnp.split(
            output, [choices * classes, choices * classes + len(self.numbers)]
        )
        return logits.reshape(choices, classes, *output.shape[1:]), means, spreads

    def _parts(self, output: Array) -> tuple[Array, Array, Array]:
        logits, mean, spread = self._split(output)
        spread = _LEAST_SPREAD + jnp.exp(jnp.minimum(spread, 5))
        return jnp.where(self.barred, _BARRED, logits), mean, spread


def _over_classes(combine: Any, values: Float[Array, "choices classes *steps"]) -> Array:
    """On a CPU, XLA reduces a short leading axis five times slower than it combines the slices."""
    if values.shape[1] > _FEW_CLASSES:
        return combine.reduce(values, axis=1)
    return reduce(combine, jnp.unstack(values, axis=1))


def outcome(
    steps: int,
    chosen: Array | None = None,
    barred: Array | None = None,
    numbers: Array | None = None,
    known: Array | None = None,
) -> Outcome:
    chosen = jnp.zeros((0, 1, steps)) if chosen is None else chosen.astype(jnp.float32)
    numbers = jnp.zeros((0, steps)) if numbers is None else numbers
    known = jnp.broadcast_to(1.0 if known is None else known, numbers.shape) * ~jnp.isnan(numbers)
    barred = jnp.zeros(chosen.shape, bool) if barred is None else barred
    return Outcome(chosen, barred, jnp.nan_to_num(numbers), known.astype(jnp.float32))
