"""What is known of a user's game without its code."""

from dataclasses import dataclass, field
from functools import cached_property

from bte.games.base import Game
from bte.games.spaces import ActionSpace, ObsSpace, Seat
from bte.rollout.episodes import Episodes
from bte_schemas.record import SeatRecord, UserGame


@dataclass(frozen=True, kw_only=True)
class Outline(Game):
    """A user's game without its rules, which is all that needs none of the user's code."""

    name: str
    version: int
    facts: UserGame = field()
    obs_dtype: str
    names: tuple[str, ...]
    """Of the numbers that the teammate sees."""

    def __post_init__(self) -> None:
        vars(self).update(self.facts.model_dump(include={"actions", "time_limit", "has_goal"}))
        vars(self)["seats"] = len(self.seating)

    @cached_property
    def obs_names(self) -> tuple[str, ...]:
        widest = max(seat.obs.width for seat in self.seating)
        return self.names + ("",) * (widest - len(self.names))

    @cached_property
    def seating(self) -> tuple[Seat, ...]:
        plain = SeatRecord(name="", width=len(self.names), actions=self.facts.actions)
        return tuple(
            Seat(
                ObsSpace.flat(seat.width, self.obs_dtype),
                ActionSpace(seat.actions, bounds=((), ()) if seat.continuous else None),
                seat.name,
                seat.place,
            )
            for seat in self.facts.seats or (plain, plain)
        )


@dataclass(frozen=True, kw_only=True)
class Loaded(Outline):
    """A user's game with its code."""

    spaces: tuple[Seat, ...]
    trial: Episodes | None = field(default=None, compare=False)
    """The random play that it was tried with, if it was in this process."""

    @cached_property
    def seating(self) -> tuple[Seat, ...]:
        return self.spaces
