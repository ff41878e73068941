"""What the `fast` encoder sees of one foraging step: who moved where, relative to each food.

The step axis comes last throughout, so that every operation vectorises along it.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Num


def describe_step(
    obs: Num[Array, "... obs"], following: Num[Array, "... obs"], size: int
) -> Float[Array, "... features"]:
    now, then = _pieces(obs), _pieces(following)
    agents, moved = now[-2:, :2], then[-2:, :2]
    apart = agents[1] - agents[0]

    foods = _in_reading_order(now[:-2], size)
    present = foods[:, 2] > 0
    offsets = foods[None, :, :2] - agents[:, None]
    distance = abs(offsets).sum(2)
    progress = distance - abs(foods[None, :, :2] - moved[:, None]).sum(2)
    rows, cols = foods[:, 0], foods[:, 1]
    orders = jnp.concatenate([jnp.stack([rows * size + cols, cols * size + rows]), distance])
    about_foods = [
        distance * (2 / size),
        distance == 1,
        progress,
        jnp.sign(offsets).swapaxes(1, 2),
        _is_least(jnp.concatenate([orders, -orders]), present),
    ]
    groups = [
        now[:, :2] * (2 / size) - 1,
        now[-2:, 2] - 1,
        moved > agents,
        moved < agents,
        (moved == agents).all(1),
        jnp.clip(apart, -2, 2) / 2,
        abs(apart).sum(0) == 1,
        present,
        *(group * present for group in about_foods),
    ]
    steps = now.shape[-1]
    features = jnp.concatenate([group.reshape(-1, steps).astype(jnp.float32) for group in groups])
    return features.T.reshape(*obs.shape[:-1], -1)


def _pieces(obs: Num[Array, "... obs"]) -> Float[Array, "pieces 3 steps"]:
    width = obs.shape[-1]
    return obs.reshape(-1, width).T.reshape(width // 3, 3, -1).astype(jnp.float32)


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
