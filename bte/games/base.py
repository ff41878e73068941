"""What a game declares: its rules, and whatever else it has to offer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num, PRNGKeyArray

from bte.games.compact import Compact
from bte.games.films import Film, shades
from bte.games.spaces import ActionSpace, ObsSpace, Seat
from bte.games.vocabulary import Vocabulary
from bte_schemas.config import Learn
from bte_schemas.record import UserGame

if TYPE_CHECKING:
    from bte.games.tables import Tables
    from bte.policies.base import Architecture
    from bte.policies.policy import Policy

State = Any
"""A game's own pytree."""

Scalar = Int[Array, ""]
Frames = Num[np.ndarray, "frames obs"]

TEAMMATE, PARTNER = 0, 1
"""The partner's policy also fills any further seats."""
IDLE = -1
"""In place of the discrete action of a seat that did not act. A continuous one is NaN."""


@dataclass(frozen=True)
class Learning:
    """How PPO is best run on a game."""

    best_response_steps: int = 6_000_000
    environments: int = 256
    learning_rate: float = 4e-3
    gae_lambda: float = 0.95
    entropy_weight: float = 0.01
    reward_scale: float = 1.0


class Game:
    """Rules for one episode; callers `vmap`. A game is hashable, as it keys compiled programs.

    Where seats differ, observations and actions are padded to those of the widest.
    """

    name: str
    time_limit: int
    actions: int
    obs_dtype: str
    seats: int = 2
    version: int = 1
    """Raised whenever the same key and actions would give another episode."""
    has_goal: bool = True
    """Whether an episode can end with its task done, and not only by running out of time."""
    return_limits: tuple[float, float] = (-np.inf, np.inf)
    slots: int = 96
    """How many episodes a rollout plays side by side."""
    wait: int = 0
    """The action that does nothing. It matters only with `no_effect`."""
    enforces_masks: bool = False
    """Whether the chances that a user's function gives to illegal actions are dropped."""
    open_tables: Callable[[int], "Tables"] | None = None
    """Of a game in plain Python, in place of its rules: so many episodes side by side."""
    learning = Learning()
    facts: UserGame | None = None
    """What a study records of a game that is a user's code."""

    scripted: ClassVar[Mapping[str, "Policy"]] = {}
    families: ClassVar[Mapping[str, Callable[..., "Architecture"]]] = {}
    """For each kind of policy that only this game has, its architecture given the game."""
    learned: ClassVar[Mapping[str, Learn]] = {}
    """How each bundled learned teammate was made, in a study of seed 0."""
    weights: Traversable | None = None
    """The folder of its bundled `teammates` and `best_responses`."""

    describe: Callable[[Array, Array], Array] | None = None
    """From rows of compact observations, and each one's episode's first, to features.

    They only help the `fast` encoder, which otherwise makes its own.
    """
    no_effect: Callable[[Array], Array] | None = None
    """From rows of the teammate's compact observations to (seat, action, row) flags.

    A flag marks an action, other than `wait`, that does what waiting does whatever the others do.
    """
    legal_in_view: Callable[[Array], Array] | None = None
    """From the same rows to the teammate's (action, row) mask, for episodes recorded elsewhere."""
    energy: Callable[[Frames], Float[np.ndarray, "2 frames"]] | None = None
    """Two distances to the goal, Norm1 and Norm2. It needs `following`."""
    following: Callable[[Frames, Int[np.ndarray, "frames seats"]], Frames] | None = None
    """The next observations, where the present ones and the actions give them."""

    @property
    def obs_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def compact(self) -> Compact:
        return Compact.without({}, len(self.obs_names))

    @property
    def vocabulary(self) -> Vocabulary | None:
        """Without one, explanations go by the names of columns and the numbers of actions."""
        return None

    @property
    def seating(self) -> tuple[Seat, ...]:
        spaces = ObsSpace.flat(len(self.obs_names), self.obs_dtype), ActionSpace(self.actions)
        return tuple(Seat(*spaces, str(place), place) for place in range(self.seats))

    @property
    def continuous(self) -> bool:
        """Whether any seat's actions are, in which case all are rows of numbers."""
        return any(seat.action.continuous for seat in self.seating)

    @property
    def rewarded(self) -> list[int]:
        """The places, in the game's own order, of the seats whose mean reward counts."""
        whose = {"teammate": slice(PARTNER), "partner": slice(PARTNER, None), "team": slice(None)}
        seats = self.seating[whose[self.facts.reward if self.facts else "team"]]
        return sorted(seat.place for seat in seats)

    @property
    def in_python(self) -> bool:
        return bool(self.facts and self.facts.reuse)

    @property
    def compiles(self) -> bool:
        """Whether whole episodes can be one compiled program, which PPO also needs."""
        return not (self.in_python or self.continuous)

    def reset(self, key: PRNGKeyArray) -> State:
        raise NotImplementedError

    def step(
        self, state: State, actions: tuple[Scalar, ...]
    ) -> tuple[State, Float[Array, ""], Bool[Array, ""]]:
        """The next state, the team's reward, and whether the task is done (not timed out)."""
        raise NotImplementedError

    def observe_compact(self, state: State, seat: int) -> Num[Array, "compact"]:
        raise NotImplementedError

    def legal(self, state: State, seat: int) -> Bool[Array, "actions"]:
        raise NotImplementedError

    def acting(self, state: State, seat: int) -> Bool[Array, ""] | bool:
        """False while a seat waits for its turn, and once it has left."""
        return True

    def expired(self, state: State) -> Bool[Array, ""] | bool:
        """Whether a clock of the game's own has ended the episode, perhaps before `time_limit`."""
        return False

    def shaping(self, before: State, after: State, seat: int) -> Float[Array, ""] | float:
        """A bonus that a learner gets on top of the reward. It is never stored."""
        return 0.0

    def draw(self, obs: Frames) -> Film:
        return shades(obs)

    def rendering(self, key: np.ndarray, actions: np.ndarray, obs: Frames) -> Film | None:
        """The environment's own pictures of a stored episode, if it has any."""
        return None

    def recognises(self, obs: Frames) -> bool:
        """Whether recorded observations, of its own width and all whole, could be its own."""
        return False


def observe(game: Game, state: State, seat: int) -> Num[Array, "obs"]:
    return game.compact.expand(game.observe_compact(state, seat))
