"""How gradients become changes of the encoder's weights."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from bte.encoder.recipes import Recipe


class Schedule(NamedTuple):
    """What the number of episodes decides. As data, it lets a grown study reuse its program."""

    updates: ArrayLike
    first_decay: ArrayLike
    last_decay: ArrayLike


def optimiser(recipe: Recipe, schedule: Schedule) -> optax.GradientTransformation:
    if recipe.name == "paper":
        return optax.adam(recipe.learning_rate)
    updates, first, last = map(jnp.asarray, schedule)

    def rate(update: ArrayLike) -> Array:
        knots = jnp.array([0, updates // 20, updates])
        return recipe.learning_rate * jnp.interp(update, knots, jnp.array([1 / 25, 1, 0]))

    def decay(update: ArrayLike) -> Array:
        return first * (last / first) ** (update / updates)

    if not recipe.muon:
        steps = optax.adam(rate, b2=0.99)
    else:
        # Muon reaches a lower validation loss than AdamW in the same time at these sizes.
        steps = optax.contrib.muon(
            rate,
            beta=0.9,
            ns_steps=3,  # Five give the same loss, and at these sizes take a fifth of an update.
            muon_weight_dimension_numbers=partial(jax.tree.map_with_path, _muon_axes),
            adam_learning_rate=lambda update: recipe.adam_share * rate(update),
        )
    shrinking = optax.add_decayed_weights(lambda update: -rate(update) * decay(update))
    return optax.chain(optax.clip_by_global_norm(1.0), steps, shrinking)


def _muon_axes(path: tuple[Any, ...], leaf: Array) -> optax.contrib.MuonDimensionNumbers | None:
    """Codes are left to Adam, since Muon would push those of like policies apart."""
    is_layer = leaf.ndim == 2 and not path[0].key.endswith("codes")
    return optax.contrib.MuonDimensionNumbers() if is_layer else None
