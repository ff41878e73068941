"""An observation without its constants and repeats, which are most of some games' observations."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Num


@dataclass(frozen=True, eq=False)
class Compact:
    """Says that `obs == constant + factor * compact[source]`."""

    source: Int[np.ndarray, "obs"]
    factor: Int[np.ndarray, "obs"]
    constant: Int[np.ndarray, "obs"]

    @classmethod
    def identity(cls, width: int) -> "Compact":
        return cls(np.arange(width), np.ones(width, int), np.zeros(width, int))

    @cached_property
    def places(self) -> Int[np.ndarray, "compact"]:
        """Where each compact value stands in the observation."""
        plain = np.flatnonzero(self.factor == 1)
        return plain[np.unique(self.source[plain], return_index=True)[1]]

    def expand(self, compact: Num[Array, "... compact"]) -> Num[Array, "... obs"]:
        if len(self.places) == len(self.source):
            return compact
        constant, factor = (part.astype(compact.dtype) for part in (self.constant, self.factor))
        return constant + factor * compact[..., self.source]

    def narrow_layer(
        self, kernel: Float[Array, "obs width"], bias: Float[Array, "width"]
    ) -> tuple[Float[Array, "compact width"], Float[Array, "width"]]:
        """The linear layer that does to compact values what this one does to observations."""
        narrow = jnp.zeros((len(self.places), len(bias)))
        return narrow.at[self.source].add(self.factor[:, None] * kernel), bias + self.constant @ kernel
