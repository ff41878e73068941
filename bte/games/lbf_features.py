"""What the `fast` encoder sees of foraging: where everyone stands by each food, and who moves.

The step axis comes last throughout, so that every operation vectorises along it.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Num


def describe_board(obs: Num[Array, "steps obs"], size: int) -> Float[Array, "steps features"]:
    pieces = _pieces(obs)
    agents = pieces[-2:, :2]
    apart = agents[1] - agents[0]

    foods = _in_reading_order(pieces[:-2], size)
    present = foods[:, 2] > 0
    offsets = foods[None, :, :2] - agents[:, None]
    distance = abs(offsets).sum(2)
    rows, cols = foods[:, 0], foods[:, 1]
    orders = jnp.concatenate([jnp.stack([rows * size + cols, cols * size + rows]), distance])
    about_foods = [
        distance * (2 / size),
        distance == 1,
        jnp.sign(offsets).swapaxes(1, 2),
        _is_least(jnp.concatenate([orders, -orders]), present),
    ]
    # A trained policy reads the foods in the order that they are listed in, so that counts too.
    listed = pieces[:-2, 2:] > 0
    groups = [
        pieces[:, :2] * (2 / size) - 1,
        pieces[-2:, 2] - 1,
        jnp.clip(apart, -2, 2) / 2,
        abs(apart).sum(0) == 1,
        present,
        *(group * present for group in about_foods),
        listed,
        jnp.sign(pieces[None, :-2, :2] - agents[:, None]) * listed,
    ]
    return jnp.concatenate([g.reshape(-1, len(obs)).astype(jnp.float32) for g in groups]).T


def seen_moves(
    obs: Num[Array, "steps obs"], following: Num[Array, "steps obs"]
) -> Bool[Array, "moves 2 steps"]:
    """Still, up, down, left or right. Loading and being blocked look like standing still."""
    down, right = (_pieces(following) - _pieces(obs))[-2:, :2].swapaxes(0, 1)
    return jnp.stack([(down == 0) & (right == 0), down < 0, down > 0, right < 0, right > 0])


def _pieces(obs: Num[Array, "steps obs"]) -> Float[Array, "pieces 3 steps"]:
    return obs.T.reshape(-1, 3, len(obs)).astype(jnp.float32)


def _in_reading_order(
    foods: Float[Array, "foods 3 steps"], size: int
) -> Float[Array, "foods 3 steps"]:
    """The observation lists foods in a random order, which a network is slow to see through."""
    index = jnp.arange(len(foods))[:, None]
    place = jnp.where(foods[:, 2] > 0, foods[:, 0] * size + foods[:, 1], size * size + index)
    rank = (place[:, None] > place[None]).sum(1)
    return jnp.where((rank[None] == index[:, None])[:, :, None], foods[None], 0).sum(1)


def _is_least(
    measures: Float[Array, "kinds foods steps"], present: Bool[Array, "foods steps"]
) -> Bool[Array, "kinds foods steps"]:
    return measures == jnp.where(present, measures, jnp.inf).min(1, keepdims=True)
