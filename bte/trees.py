"""Whole-pytree versions of array operations."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

Tree = TypeVar("Tree")


def select(condition: Bool[Array, ""], if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(stacked: Tree, index: Int[Array, "..."]) -> Tree:
    """Rows of every leaf. An index past the end gives the last row."""
    return jax.tree.map(lambda leaf: jnp.take(leaf, index, axis=0, mode="clip"), stacked)
