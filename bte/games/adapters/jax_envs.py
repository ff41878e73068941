"""Jumanji's and JaxMARL's environments behind one interface, with seats in their own order."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bte.games.base import State
from bte.games.spaces import ActionSpace, Observation, without_mask
from bte_schemas.errors import InputError


class Shown(NamedTuple):
    """The environment's state, and what it shows each seat."""

    inner: State
    obs: list[Observation]
    masks: list[Array | None]
    acting: list[Array | bool]


Step = tuple[Shown, Float[Array, "..."], Bool[Array, ""]]
"""With each seat's reward or the one they share, and whether the episode has ended."""


@dataclass(frozen=True)
class JaxMarl:
    env: Any

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, self.env.agents))

    @cached_property
    def action_spaces(self) -> list[ActionSpace]:
        return [ActionSpace.of(self.env.action_space(agent)) for agent in self.env.agents]

    def reset(self, key: Array) -> Shown:
        obs, state = self.env.reset(key)
        return self._shown(obs, state, dones={})

    def step(self, key: Array, state: State, actions: Sequence[Array]) -> Step:
        by_agent = dict(zip(self.env.agents, actions, strict=True))
        # JaxMARL's games report their ending before any reset that they do themselves.
        obs, state, rewards, dones, _ = self.env.step_env(key, state, by_agent)
        each = jnp.stack([jnp.ravel(rewards[agent]) for agent in self.env.agents])
        return self._shown(obs, state, dones=dones), each, dones["__all__"]

    def _shown(self, obs: Any, state: State, dones: Any) -> Shown:
        agents = self.env.agents
        seen, masks = zip(*(without_mask(obs[agent]) for agent in agents), strict=True)
        acting = [~jnp.any(jnp.asarray(dones.get(agent, False))) for agent in agents]
        with suppress(NotImplementedError, AttributeError):
            masks = tuple(map(self.env.get_avail_actions(state).__getitem__, agents))
        if hasattr(self.env, "get_legal_moves"):
            masks = tuple(map(self.env.get_legal_moves(state).__getitem__, agents))
        if hasattr(state, "cur_player_idx"):
            # In Hanabi the last action is to wait, which only those who must wait may do.
            acting = [there & (mask[-1] == 0) for there, mask in zip(acting, masks, strict=True)]
        return Shown(state, list(seen), list(masks), list(acting))


def without_wrappers(env: Any) -> Any:
    """A wrapper changes `step`, which resets by itself, and leaves `step_env` as it was."""
    while "_env" in vars(env) and not hasattr(type(env), "step_env"):
        if not (name := type(env).__name__).endswith("LogWrapper"):
            raise InputError(
                f"its wrapper {name} has no step_env of its own. Add one, or unwrap it"
            )
        env = env._env
    return env


@dataclass(frozen=True)
class Jumanji:
    env: Any
    view: Callable[[Any], Array] | None

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, range(len(self.action_spaces))))

    @cached_property
    def _has_agents(self) -> bool:
        """Otherwise an action's first axis runs over the parts of one agent's action."""
        shape, owners = self.env.action_spec.shape, (self.env, getattr(self.env, "generator", None))
        counts = [getattr(o, n, None) for o in owners for n in ("num_agents", "_num_agents")]
        return bool(shape) and (shape[0] in counts or bool(self.view))

    @cached_property
    def action_spaces(self) -> list[ActionSpace]:
        spec = self.env.action_spec
        low, high = (np.broadcast_to(end, spec.shape) for end in (spec.minimum, spec.maximum))
        each = list(zip(low, high, strict=True)) if self._has_agents else [(low, high)]
        if np.issubdtype(spec.dtype, np.floating):
            return [ActionSpace.box(least, most, least.shape) for least, most in each]
        return [
            ActionSpace.joint(most + 1) if most.shape else ActionSpace(int(most) + 1)
            for _, most in each
        ]

    def reset(self, key: Array) -> Shown:
        return self._shown(*self.env.reset(key))

    def step(self, key: Array, state: State, actions: Sequence[Array]) -> Step:
        joint = jnp.stack(actions) if self._has_agents else actions[0]
        state, timestep = self.env.step(state, joint)
        return self._shown(state, timestep), timestep.reward, timestep.last()

    def _shown(self, state: State, timestep: Any) -> Shown:
        observation, seats = timestep.observation, len(self.names)
        fields = getattr(observation, "_asdict", lambda: vars(observation))()
        shared, mask = without_mask(fields)
        rows = [fields[name] for name in fields if name in ("agents_view", "searcher_views")]
        if self.view or rows:
            seen = list(self.view(observation) if self.view else rows[0])
        elif self._has_agents:
            seen = [shared | {"seat": jnp.int32(seat)} for seat in range(seats)]
        else:
            seen = [shared]
        masks = [None] * seats if mask is None else list(mask.reshape(seats, -1))
        return Shown(state, seen, masks, [True] * seats)
