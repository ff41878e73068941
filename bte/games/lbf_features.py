"""What the `fast` encoder sees of one foraging step: who moved where, relative to each food."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, Num


def describe_step(
    obs: Num[Array, "... obs"], following: Num[Array, "... obs"], size: int
) -> Float[Array, "... features"]:
    # Fields go first, so that every operation below runs along the long step axis.
    *foods, me, other = _pieces(obs)
    *_, next_me, next_other = _pieces(following)
    agents = ((me, next_me), (other, next_other))

    columns = [value * (2 / size) - 1 for piece in (*foods, me, other) for value in piece[:2]]
    for now, then in agents:
        moves = [then[axis] - now[axis] == way for axis in (0, 1) for way in (-1, 1)]
        columns += [*moves, _distance(now, then) == 0, now[2] - 1]
    columns += [jnp.clip(other[axis] - me[axis], -2, 2) / 2 for axis in (0, 1)]
    columns.append(_distance(me, other) == 1)

    foods = _in_reading_order(foods, size)
    for food in foods:
        about = [jnp.ones_like(food[0])]
        about += _extremes(food, foods, lambda piece: piece[1] * size + piece[0])
        about += _extremes(food, foods, lambda piece: piece[0] * size + piece[1])[1:]
        for now, then in agents:
            distance = _distance(food, now)
            about += [distance * (2 / size), distance == 1, distance - _distance(food, then)]
            about += [jnp.sign(food[axis] - now[axis]) for axis in (0, 1)]
            about += _extremes(food, foods, lambda piece, now=now: _distance(piece, now))
        columns += [value * (food[2] > 0) for value in about]
    return jnp.moveaxis(jnp.stack([column.astype(jnp.float32) for column in columns]), 0, -1)


def _pieces(obs: Num[Array, "... obs"]) -> list[Float[Array, "3 ..."]]:
    fields = jnp.moveaxis(obs, -1, 0).astype(jnp.float32)
    return jnp.split(fields, len(fields) // 3)


def _distance(a: Float[Array, "3 ..."], b: Float[Array, "3 ..."]) -> Float[Array, "..."]:
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def _in_reading_order(foods: list[Array], size: int) -> list[Array]:
    """The observation lists foods in a random order, which a network is slow to see through."""
    place = [
        jnp.where(food[2] > 0, food[0] * size + food[1], size * size + index)
        for index, food in enumerate(foods)
    ]
    ranks = [sum(other < own for other in place) for own in place]
    return [
        sum(
            (food * (rank == wanted) for food, rank in zip(foods, ranks, strict=True)),
            jnp.zeros(()),
        )
        for wanted in range(len(foods))
    ]


def _extremes(food: Array, foods: list[Array], measure: Callable[[Array], Array]) -> list[Array]:
    """Whether no remaining food measures less than this one, and whether none measures more."""
    least = most = jnp.bool(True)
    for other in foods:
        least &= (other[2] == 0) | (measure(food) <= measure(other))
        most &= (other[2] == 0) | (measure(food) >= measure(other))
    return [least, most]
