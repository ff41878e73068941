"""A bundled game with the teammate in another seat than the first."""

from dataclasses import dataclass
from typing import cast

from jaxtyping import Array

from bte.games.base import Game, Scalar, State
from bte.games.spaces import Seat, teammate_first
from bte_schemas.errors import InputError


@dataclass(frozen=True)
class _Reseated:
    """All else carries over, as a bundled game's observations put the one who sees them first."""

    inner: Game
    places: tuple[int, ...]

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "inner"), name)

    @property
    def seating(self) -> tuple[Seat, ...]:
        return tuple(self.inner.seating[place] for place in self.places)

    def step(self, state: State, actions: tuple[Scalar, ...]) -> tuple[State, Array, Array]:
        in_order = (actions[self.places.index(place)] for place in range(len(actions)))
        return self.inner.step(state, tuple(in_order))

    def observe_compact(self, state: State, seat: int) -> Array:
        return self.inner.observe_compact(state, self.places[seat])

    def legal(self, state: State, seat: int) -> Array:
        return self.inner.legal(state, self.places[seat])

    def acting(self, state: State, seat: int) -> Array | bool:
        return self.inner.acting(state, self.places[seat])

    def shaping(self, before: State, after: State, seat: int) -> Array | float:
        return self.inner.shaping(before, after, self.places[seat])


def reseated(game: Game, seat: int | str) -> Game:
    try:
        places = teammate_first([each.name for each in game.seating], seat)
    except InputError as error:
        raise InputError(f"{error}.") from None
    return cast(Game, _Reseated(game, tuple(places))) if places[0] else game
