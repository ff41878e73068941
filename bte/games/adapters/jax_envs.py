"""Jumanji's and JaxMARL's environments behind one interface."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Num

from bte.games.base import State


class Frame(NamedTuple):
    inner: object
    obs: Num[Array, "2 obs"]
    legal: Bool[Array, "2 actions"]


_Step = tuple[Frame, Float[Array, "2"], Bool[Array, ""]]


@dataclass(frozen=True)
class JaxMarl:
    env: Any

    def reset(self, key: Array) -> Frame:
        return self._frame(*self.env.reset(key))

    def step(self, key: Array, state: State, actions: Array) -> _Step:
        by_agent = dict(zip(self.env.agents, actions, strict=True))
        # JaxMARL's games report their ending before any reset that they do themselves.
        obs, state, rewards, dones, _ = self.env.step_env(key, state, by_agent)
        return self._frame(obs, state), self._stack(rewards), dones["__all__"]

    def _stack(self, by_agent: Any) -> Array:
        return jnp.stack([jnp.ravel(by_agent[agent]) for agent in self.env.agents])

    def _frame(self, obs: object, state: object) -> Frame:
        (actions,) = {self.env.action_space(agent).n for agent in self.env.agents}
        legal = jnp.ones((len(self.env.agents), actions))
        for mask in ("get_avail_actions", "get_legal_moves"):  # Hanabi has only the second.
            with suppress(NotImplementedError):
                if hasattr(self.env, mask):
                    legal = self._stack(getattr(self.env, mask)(state))
        return Frame(state, self._stack(obs), legal.astype(bool))


@dataclass(frozen=True)
class Jumanji:
    env: Any
    view: Callable[[object], Array]

    def reset(self, key: Array) -> Frame:
        return self._frame(*self.env.reset(key))

    def step(self, key: Array, state: object, actions: Array) -> _Step:
        state, timestep = self.env.step(state, actions)
        return self._frame(state, timestep), timestep.reward, timestep.last()

    def _frame(self, state: object, timestep: Any) -> Frame:
        obs = self.view(timestep.observation)
        return Frame(state, obs.reshape(len(obs), -1), timestep.observation.action_mask)
