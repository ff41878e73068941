"""`adapt`, by which a user says more of an environment than it states itself."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Wrapped(NamedTuple):
    env: object
    time_limit: int | None = None
    has_goal: bool = True
    view: Callable[[Any], Any] | None = None


def adapt(
    env: object,
    time_limit: int | None = None,
    *,
    has_goal: bool = True,
    view: Callable[[Any], Any] | None = None,
) -> Wrapped:
    """Wrap an environment. Policies get an array of a JAX one's flattened.

    `has_goal=False` says that no episode can be completed. `view` takes a Jumanji observation to
    an array with a row for each agent.
    """
    return Wrapped(env, time_limit, has_goal, view)
