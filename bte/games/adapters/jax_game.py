"""A JaxMARL or Jumanji environment as a `Game`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Num, PRNGKeyArray

from bte.games.adapters.jax_envs import JaxMarl, Jumanji, Shown
from bte.games.adapters.outline import Loaded
from bte.games.base import Scalar, State


class _Frame(NamedTuple):
    inner: State
    obs: Num[Array, "seats obs"]
    legal: Bool[Array, "seats actions"]
    acting: Bool[Array, "seats"]


class _State(NamedTuple):
    frame: _Frame
    key: Array
    t: Scalar
    expired: Bool[Array, ""]


@dataclass(frozen=True, kw_only=True)
class JaxGame(Loaded):
    source: JaxMarl | Jumanji = field(compare=False)
    enforces_masks: bool = True

    def reset(self, key: PRNGKeyArray) -> _State:
        start, rest = jax.random.key_data(jax.random.split(key))
        return _State(self._frame(self.source.reset(start)), rest, jnp.int32(0), jnp.bool(False))

    def step(
        self, state: _State, actions: Sequence[Array]
    ) -> tuple[_State, Float[Array, ""], Bool[Array, ""]]:
        before, key, t = state.frame, jax.random.fold_in(state.key, state.t), state.t + 1
        by_place = {}
        for at, seat in enumerate(self.seating):
            # The environment wants an action from every seat, and ignores some.
            filler = 0 if seat.action.continuous else before.legal[at].argmax()
            action = jnp.where(before.acting[at], actions[at], filler)
            by_place[seat.place] = seat.action.for_game(action, jnp)
        shown, rewards, ended = self.source.step(
            key, before.inner, [by_place[place] for place in range(self.seats)]
        )
        # Games are loose about types between their reset and their step, and a loop is not.
        frame = jax.tree.map(
            lambda new, old: jnp.asarray(new, old.dtype).reshape(old.shape),
            self._frame(shown),
            before,
        )
        if self.facts.reward != "team" and jnp.size(rewards) == self.seats:
            own = [jnp.ravel(rewards)[place] for place in self.rewarded]
            rewards = jnp.stack(own) if own[1:] else own[0]
        ended = jnp.reshape(ended, ()).astype(bool)
        late = t >= min(self.time_limit, self.facts.clock or self.time_limit)
        reward = jnp.mean(rewards, dtype=jnp.float32)
        return _State(frame, state.key, t, ended & late), reward, ended & ~late

    def expired(self, state: _State) -> Bool[Array, ""]:
        return state.expired

    def observe_compact(self, state: _State, seat: int) -> Num[Array, "obs"]:
        return state.frame.obs[seat]

    def legal(self, state: _State, seat: int) -> Bool[Array, "actions"]:
        return state.frame.legal[seat]

    def acting(self, state: _State, seat: int) -> Bool[Array, ""]:
        return state.frame.acting[seat]

    def _frame(self, shown: Shown) -> _Frame:
        def padded(parts: Sequence[Array], size: int, dtype: str | type) -> Array:
            row = jnp.concatenate([jnp.ravel(jnp.asarray(part, dtype)) for part in parts])
            return jnp.pad(row, (0, size - len(row)))

        obs, legal, acting = [], [], []
        for seat in self.seating:
            seen, mask = shown.obs[seat.place], shown.masks[seat.place]
            obs.append(padded(seat.obs.arrays(seen), len(self.obs_names), self.obs_dtype))
            if mask is None or jnp.size(mask) != seat.action.size or seat.action.continuous:
                mask = jnp.ones(seat.action.size)
            legal.append(padded([mask], self.actions, bool))
            acting.append(shown.acting[seat.place] & legal[-1].any())
        return _Frame(shown.inner, jnp.stack(obs), jnp.stack(legal), jnp.stack(acting))
