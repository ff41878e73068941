"""An observation without its constants and repeats, which are most of some games' observations."""

from collections.abc import Mapping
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
    constant: Num[np.ndarray, "obs"]

    @classmethod
    def without(cls, constants: Mapping[int, float], width: int) -> "Compact":
        """Every place but these, which always hold these values."""
        factor, constant = np.ones(width, int), np.zeros(width)
        factor[list(constants)], constant[list(constants)] = 0, list(constants.values())
        return cls(np.maximum(np.cumsum(factor) - 1, 0), factor, constant)

    # By value, as it keys compiled programs.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compact) and self._bytes == other._bytes

    def __hash__(self) -> int:
        return hash(self._bytes)

    @cached_property
    def _bytes(self) -> bytes:
        return self.source.tobytes() + self.factor.tobytes() + self.constant.tobytes()

    @cached_property
    def places(self) -> Int[np.ndarray, "compact"]:
        """Where each compact value stands in the observation."""
        plain = np.flatnonzero(self.factor == 1)
        return plain[np.unique(self.source[plain], return_index=True)[1]]

    @property
    def _complete(self) -> bool:
        return len(self.places) == len(self.source)

    def narrow_rows(self, obs: Num[np.ndarray, "rows obs"]) -> Num[np.ndarray, "rows compact"]:
        return obs if self._complete else np.take(obs, self.places, axis=1)

    def expand_rows(self, compact: Num[np.ndarray, "rows compact"]) -> Num[np.ndarray, "rows obs"]:
        """`expand` on the host, touching only the places that vary."""
        if self._complete:
            return compact
        obs, varying = np.empty((len(compact), len(self.source)), compact.dtype), self.factor > 0
        factor = self.factor[varying].astype(compact.dtype)
        # In blocks that stay in the cache, since each column is a pass over the block.
        for first in range(0, len(obs), 256):
            block, rows = obs[first : first + 256], compact[first : first + 256]
            block[:] = self.constant.astype(compact.dtype)
            block[:, varying] = factor * rows[:, self.source[varying]]
        return obs

    def expand(self, compact: Num[Array, "... compact"]) -> Num[Array, "... obs"]:
        if self._complete:
            return compact
        constant, factor = (part.astype(compact.dtype) for part in (self.constant, self.factor))
        return constant + factor * compact[..., self.source]

    def narrow_layer(
        self, kernel: Float[Array, "obs width"], bias: Float[Array, "width"]
    ) -> tuple[Float[Array, "compact width"], Float[Array, "width"]]:
        """The linear layer that does to compact values what this one does to observations."""
        if self._complete:
            return kernel, bias
        narrow = jnp.zeros((len(self.places), len(bias))).at[self.source]
        return narrow.add(self.factor[:, None] * kernel), bias + self.constant @ kernel
