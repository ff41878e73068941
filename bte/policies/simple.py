"""Policies that need no network."""

from dataclasses import dataclass

import jax
from jaxtyping import Array, Float

from bte.policies.base import Architecture, Memory, Memoryless, Params, PolicyInput


@dataclass(frozen=True)
class Uniform(Memoryless):
    draws: int = 1

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        return given.legal / given.legal.sum(), memory


@dataclass(frozen=True)
class Fixed(Memoryless):
    """The same `chances` in every state."""

    draws: int = 1

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        return params["chances"], memory


@dataclass(frozen=True)
class Argmax:
    """Always takes the action that another architecture finds likeliest."""

    inner: Architecture

    @property
    def draws(self) -> int:
        return self.inner.draws

    def fresh_memory(self) -> Memory:
        return self.inner.fresh_memory()

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        chances, memory = self.inner.act(params, memory, given)
        return jax.nn.one_hot(chances.argmax(), len(chances)), memory
