"""An Overcooked observation, by name."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Num

from bte.games.base import Scalar
from bte.games.overcooked.layout import CHANNELS
from bte.games.overcooked.rules import ONION, PLATE, SOUP


@dataclass(frozen=True)
class KitchenView:
    obs: Num[Array, "obs"]

    def count(self, channel: str) -> Int[Array, "cells"]:
        return self.obs[CHANNELS.index(channel) :: len(CHANNELS)].astype(jnp.int32)

    def shows(self, *channels: str) -> Bool[Array, "cells"]:
        return sum((self.count(channel) for channel in channels), jnp.int32(0)) > 0

    def cell(self, who: str) -> Scalar:
        """`who` is `self` or `other`."""
        return self.shows(who).argmax()

    def facing(self, who: str) -> Scalar:
        return sum(
            (
                way * self.count(f"{who}_{name}")
                for way, name in enumerate(("down", "right", "left"), 1)
            ),
            jnp.int32(0),
        ).sum()

    def hand(self, who: str) -> Scalar:
        items = (
            ONION * self.count("onion") + PLATE * self.count("plate") + SOUP * self.count("soup")
        )
        return (items * self.count(who)).sum()
