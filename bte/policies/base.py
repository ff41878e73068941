"""What a policy is: an architecture, which is code, and parameters, which are data."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Bool, Float, Num

from bte.games.base import Scalar

Params = Mapping[str, Any]
Memory = Any


class PolicyInput(NamedTuple):
    obs: Num[Array, "obs"]
    legal: Bool[Array, "actions"]
    draw: Scalar
    """The episode's hidden draw, uniform on `range(architecture.draws)`."""
    compact: Num[Array, "compact"] | None = None
    """`obs` without its constants and repeats."""


class Architecture(Protocol):
    """Hashable, as it keys compiled programs: all policies that share one share a compile."""

    @property
    def draws(self) -> int:
        """How many equally likely outcomes the policy's once-per-episode draw has."""

    def fresh_memory(self) -> Memory: ...

    def act(
        self, params: Params, memory: Memory, given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Memory]:
        """The probability of each action, and the next memory. The caller samples."""


class Memoryless:
    """For an architecture that carries nothing from one step to the next."""

    def fresh_memory(self) -> Memory:
        return ()
