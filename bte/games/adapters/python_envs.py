"""PettingZoo's and Gymnasium's environments behind one interface, with seats in their own order."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bte.games.spaces import Observation, without_mask


class Ending(NamedTuple):
    terminated: bool
    truncated: bool


class PythonEnv:
    """After `reset` and each `step`, `seen` has what is new for each seat, and `acting` who moves.

    `ending` is None until the episode is over.
    """

    names: list[Any]

    def __init__(self, env: Any) -> None:
        self.env = env
        self.seen: dict[int, tuple[Observation, Any]] = {}
        self.acting: Sequence[int] = ()
        self.ending: Ending | None = None

    def spaces(self, place: int) -> tuple[Any, Any]:
        """Its observation space and its action space."""
        name = self.names[place]
        return self.env.observation_space(name), self.env.action_space(name)

    def reset(self, seed: int) -> None:
        raise NotImplementedError

    def step(self, actions: Mapping[int, Any]) -> Sequence[float]:
        """Take the actions of those who are acting, and give every seat's reward."""
        raise NotImplementedError


def _with_mask(obs: Observation, info: Any) -> tuple[Observation, Any]:
    seen, mask = (obs, None) if type(obs) is np.ndarray else without_mask(obs)
    return seen, info.get("action_mask") if mask is None and type(info) is dict else mask


class Parallel(PythonEnv):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.names = list(env.possible_agents)
        self._places = {name: place for place, name in enumerate(self.names)}

    def reset(self, seed: int) -> None:
        self.ending, self._left = None, set[Any]()
        self._look(*self.env.reset(seed=seed))

    def step(self, actions: Mapping[int, Any]) -> Sequence[float]:
        by_name = {self.names[place]: action for place, action in actions.items()}
        obs, rewards, terminated, truncated, infos = self.env.step(by_name)
        # Not every environment takes those who are done off its list.
        self._left.update(
            name for flags in (terminated, truncated) for name in flags if flags[name]
        )
        self._look(obs, infos)
        if not self.acting:
            cut = any(truncated[name] and not terminated.get(name) for name in truncated)
            self.ending = Ending(not cut, cut)
        return [rewards.get(name, 0) for name in self.names]

    def _look(self, obs: Mapping[Any, Observation], infos: Mapping[Any, Any]) -> None:
        self.acting = [self._places[name] for name in self.env.agents if name not in self._left]
        self.seen = {
            self._places[name]: _with_mask(own, infos.get(name))
            for name, own in obs.items()
            if name in self._places and own is not None
        }
        for lacking in (self.names[at] for at in self.acting if at not in self.seen):
            raise KeyError(f"no observation for {lacking}")


class TurnBased(PythonEnv):
    """A step is one agent's turn. The teammate is shown each, and the others only their own."""

    def __init__(self, env: Any, teammate: int) -> None:
        super().__init__(env)
        self.names, self._teammate = list(env.possible_agents), teammate

    def reset(self, seed: int) -> None:
        self.ending = None
        self.env.reset(seed=seed)
        self._next_turn()

    def step(self, actions: Mapping[int, Any]) -> Sequence[float]:
        (action,) = actions.values()
        self.env.step(action)
        rewards = [self.env.rewards.get(name, 0) for name in self.names]
        self._next_turn()
        return rewards

    def _next_turn(self) -> None:
        env, cut, self.seen = self.env, False, {}
        while env.agents:
            name = env.agent_selection
            if not (env.terminations[name] or env.truncations[name]):
                self.acting = [self.names.index(name)]
                self.seen |= {
                    at: _with_mask(env.observe(self.names[at]), env.infos.get(self.names[at]))
                    for at in {*self.acting, self._teammate}
                    if self.names[at] in env.agents
                }
                return
            if name == self.names[self._teammate] and (last := env.observe(name)) is not None:
                self.seen[self._teammate] = without_mask(last)[0], None
            cut |= not env.terminations[name]
            env.step(None)
        self.acting, self.ending = (), Ending(not cut, cut)


class Gymnasium(PythonEnv):
    """It has several agents if its actions and observations are Tuples, or Dicts, of one shape."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        parts = [_keys(space) for space in (env.action_space, env.observation_space)]
        self._keys = parts[0] if parts[0] == parts[1] else []
        self.names = self._keys or [0]
        # As sb3-contrib asks for one.
        has_masks = not self._keys and env.has_wrapper_attr("action_masks")
        self._masks = env.get_wrapper_attr("action_masks") if has_masks else None

    def spaces(self, place: int) -> tuple[Any, Any]:
        return self._own(self.env.observation_space, place), self._own(self.env.action_space, place)

    def reset(self, seed: int) -> None:
        if type(self.env.unwrapped).__module__.startswith("lbforaging."):
            # It keeps new players off the cells on which those of the last episode stood.
            for player in self.env.unwrapped.players:
                player.position = None
        self.ending, self.acting = None, range(len(self.names))
        self._look(*self.env.reset(seed=seed))
        self._last: dict[int, Any] = {}

    def step(self, actions: Mapping[int, Any]) -> Sequence[float]:
        # It has no way to leave an agent out, so one that is done repeats its last action.
        self._last.update(actions)
        joint: Any = [self._last[place] for place in range(len(self.names))]
        if not self._keys:
            joint = joint[0]
        else:
            joint = (
                tuple(joint) if self._keys[0] == 0 else dict(zip(self._keys, joint, strict=True))
            )
        obs, rewards, terminated, truncated, info = self.env.step(joint)
        self._look(obs, info)
        if not (terminated is False and truncated is False):
            done, cut = self._each(terminated), self._each(truncated)
            staying = [at for at in self.acting if not (done[at] or cut[at])]
            if not staying:
                finished = all(done[at] for at in self.acting)
                self.ending = Ending(finished, not finished)
            self.acting = staying
        return self._each(rewards)

    def _look(self, obs: Observation, info: Any) -> None:
        masks = info.get("action_mask") if type(info) is dict else None
        masks = self._masks() if self._masks and masks is None else masks
        self.seen = {
            at: _with_mask(
                self._own(obs, at), masks is not None and {"action_mask": self._own(masks, at)}
            )
            for at in self.acting
        }

    def _own(self, whole: Any, place: int) -> Any:
        return whole[self._keys[place]] if self._keys else whole

    def _each(self, value: Any) -> Sequence[Any]:
        if isinstance(value, Mapping):
            return [value[key] for key in self._keys]
        if type(value) is list and len(value) == len(self.names):
            return value
        return np.broadcast_to(value, len(self.names)).tolist()


def _keys(space: Any) -> list[Any]:
    parts = getattr(space, "spaces", ())
    return list(parts if isinstance(parts, Mapping) else range(len(parts)))


def python_env(env: Any, teammate: int = 0) -> PythonEnv | None:
    """None if it is no environment of PettingZoo's or Gymnasium's."""
    if not hasattr(env, "possible_agents"):
        return Gymnasium(env) if hasattr(env, "get_wrapper_attr") else None
    if not hasattr(env, "agent_iter"):
        return Parallel(env)
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        return TurnBased(env, teammate)
    from pettingzoo.utils.conversions import aec_to_parallel

    return Parallel(aec_to_parallel(env))
