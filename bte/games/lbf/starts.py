"""The start that Jumanji's generator draws from a key, without its seconds of imports.

Each draw takes the same bits as Jumanji's does, and a test holds the two equal.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray


class Layout(NamedTuple):
    agent_cells: Int[Array, "2 2"]
    agent_levels: Int[Array, "2"]
    food_cells: Int[Array, "foods 2"]
    food_levels: Int[Array, "foods"]


def draw_layout(key: PRNGKeyArray, size: int, foods: int, solo_foods: bool) -> Layout:
    """Every food needs both agents, except that with `solo_foods` each has one of its own level."""
    for_foods, for_agents, _, for_levels, spare = jax.random.split(key, 5)
    food_cells = _food_cells(for_foods, size, foods)
    agent_levels = jax.random.randint(for_levels, (2,), 1, 3, jnp.int32)
    food_levels = jnp.full(foods, agent_levels.sum(dtype=jnp.int32))
    if solo_foods:
        food_levels = jax.random.permutation(spare, food_levels.at[:2].set(agent_levels))
    return Layout(_agent_cells(for_agents, size, food_cells), agent_levels, food_cells, food_levels)


def _food_cells(key: PRNGKeyArray, size: int, foods: int) -> Int[Array, "foods 2"]:
    """Off the edge, and none beside another."""
    inner = np.mgrid[1 : size - 1, 1 : size - 1].reshape(2, -1).T.astype(np.int32)
    up_to = np.tri(len(inner), dtype=np.float32)
    free, cells = jnp.ones(len(inner), jnp.float32), []
    for share in jax.vmap(_uniform)(jax.random.split(key, foods)):
        counts = up_to @ free
        cells.append(jnp.asarray(inner)[(counts < counts[-1] * (1 - share)).sum()])
        free *= abs(inner - cells[-1]).sum(1) > 1
    return jnp.stack(cells)


def _agent_cells(
    key: PRNGKeyArray, size: int, food_cells: Int[Array, "foods 2"]
) -> Int[Array, "2 2"]:
    """Jumanji rules out every row whose number is the row or the column of a food."""
    barred = (jnp.arange(size)[:, None] == food_cells.ravel()).any(1)
    lots = jnp.where(barred[:, None], -1, _uniform(key, (size * size,)).reshape(size, size)).ravel()
    first = lots.argmax()
    second = jnp.where(jnp.arange(size * size) == first, -1, lots).argmax()
    return jnp.stack(jnp.divmod(jnp.stack([first, second]), size), axis=1).astype(jnp.int32)


def _uniform(key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Array:
    return jax.random.uniform(key, shape, jnp.float32)
