"""What a two-player game with discrete actions must provide."""

from collections.abc import Callable
from typing import Any, Protocol

from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from bte.games.compact import Compact

State = Any
"""A game's own pytree."""

Scalar = Int[Array, ""]

TEAMMATE, PARTNER = 0, 1
SEATS = (TEAMMATE, PARTNER)


class Game(Protocol):
    """Rules for one episode; callers `vmap`. A game is hashable, as it keys compiled programs."""

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int:
        """Raised whenever the same key and actions would give another episode."""

    @property
    def time_limit(self) -> int: ...

    @property
    def has_goal(self) -> bool:
        """Whether an episode can end with its task done, and not only by running out of time."""

    @property
    def return_limits(self) -> tuple[float, float]:
        """The least and the most that an episode can return, infinite where that is not known."""

    @property
    def slots(self) -> int:
        """How many episodes a rollout plays side by side."""

    @property
    def actions(self) -> int: ...

    @property
    def obs_dtype(self) -> str: ...

    @property
    def obs_names(self) -> tuple[str, ...]: ...

    @property
    def compact(self) -> Compact: ...

    def reset(self, key: PRNGKeyArray) -> State: ...

    def step(
        self, state: State, actions: tuple[Scalar, ...]
    ) -> tuple[State, Float[Array, ""], Bool[Array, ""]]:
        """The next state, the team's reward, and whether the task is done (not timed out)."""

    def expired(self, state: State) -> Bool[Array, ""] | bool:
        """Whether a clock of the game's own has ended the episode, perhaps before `time_limit`."""

    def shaping(self, before: State, after: State, seat: int) -> Float[Array, ""]:
        """A bonus that a learner gets on top of the reward. It is never stored."""

    def observe_compact(self, state: State, seat: int) -> Num[Array, "compact"]: ...

    def legal(self, state: State, seat: int) -> Bool[Array, "actions"]: ...

    @property
    def describe(self) -> Callable[[Array, Array], Array] | None:
        """From rows of compact observations, and each one's episode's first, to features.

        They only help the `fast` encoder, which makes its own where this is None.
        """

    @property
    def wait(self) -> int:
        """The action that does nothing. It matters only with `no_effect`."""

    @property
    def no_effect(self) -> Callable[[Array], Array] | None:
        """From rows of the teammate's compact observations to (seat, action, row) flags.

        A flag marks an action, other than `wait`, that does what waiting does whatever the other
        agent chooses. None if the game cannot tell.
        """

    @property
    def energy(self) -> Callable[..., Any] | None:
        """The distance to the goal, as `Foraging.energy` gives it. None if it has none."""


def observe(game: Game, state: State, seat: int) -> Num[Array, "obs"]:
    return game.compact.expand(game.observe_compact(state, seat))
