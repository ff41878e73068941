"""What the `fast` encoder sees of foraging: where everyone stands by each food.

The step axis comes last throughout, so that every operation vectorises along it.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Num


def describe_board(
    obs: Num[Array, "steps obs"], first: Num[Array, "steps obs"], size: int
) -> Float[Array, "steps features"]:
    pieces = _pieces(obs)
    agents = pieces[-2:, :2]
    apart = agents[1] - agents[0]

    foods = pieces[:-2]
    present = foods[:, 2] > 0
    offsets = foods[None, :, :2] - agents[:, None]
    distance = abs(offsets).sum(2)
    ways = jnp.concatenate([jnp.sign(offsets), distance[:, :, None] == 1], axis=2)
    # The observation lists foods in a random order, which a network is slow to see through.
    rows, cols = foods[:, 0], foods[:, 1]
    from_start = abs(foods[:, :2] - _pieces(first)[-2, :2]).sum(1)
    orders = jnp.stack([rows * size + cols, cols * size + rows, *distance, from_start])
    picked = _first_of(jnp.concatenate([orders, -orders]), present)
    groups = [
        pieces[:, :2] * (2 / size) - 1,
        pieces[:, 2] / 2 - 0.5,
        jnp.clip(apart, -2, 2) / 2,
        abs(apart).sum(0) == 1,
        present,
        offsets * (2 / size) * present[:, None],
        distance * (2 / size) * present,
        ways * present[:, None],
        sum(picked[:, None, None, food] * ways[:, food] for food in range(len(foods))),
        sum(picked[:, None, food] * distance[:, food] for food in range(len(foods))) * (2 / size),
    ]
    return jnp.concatenate([jnp.reshape(g, (-1, len(obs))).astype(jnp.float32) for g in groups]).T


def _pieces(obs: Num[Array, "steps obs"]) -> Float[Array, "pieces 3 steps"]:
    return obs.T.reshape(-1, 3, len(obs)).astype(jnp.float32)


def _first_of(
    orders: Float[Array, "kinds foods steps"], present: Bool[Array, "foods steps"]
) -> Bool[Array, "kinds foods steps"]:
    """The uneaten food that each order puts first, and of equals the first listed."""
    places = orders * len(present) + jnp.arange(len(present))[:, None]
    return places == jnp.where(present, places, jnp.inf).min(1, keepdims=True)
