"""JaxAHT's way of collecting: a Python loop over a vmapped, jitted, auto-resetting step."""

import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jumanji.environments.routing.lbf.env import LevelBasedForaging
from jumanji.environments.routing.lbf.generator import RandomGenerator

from bte.policies.base import Params
from bte.policies.mlp import forward, mask_logits
from bte.trees import select

ENVIRONMENTS, STEPS = 1024, 128


def foraging(players: tuple[Params, Params], folder: Path) -> Callable[[int], float]:
    env = LevelBasedForaging(RandomGenerator(7, 2, 3, 7, force_coop=True), time_limit=100)

    def seen(state: Any, timestep: Any) -> tuple[Any, jax.Array, jax.Array]:
        return state, timestep.observation.agents_view, timestep.observation.action_mask

    def step(state: Any, actions: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        state, timestep = env.step(state, actions)
        return seen(state, timestep), timestep.last()

    return collector(lambda key: seen(*env.reset(key)), step, players, folder, ENVIRONMENTS, STEPS)


def cooking(players: tuple[Params, Params], folder: Path) -> Callable[[int], float]:
    from jaxmarl.environments.overcooked import Overcooked, overcooked_layouts

    env = Overcooked(overcooked_layouts["coord_ring"], random_reset=True)

    def seen(obs: Any, state: Any) -> tuple[Any, jax.Array, jax.Array]:
        return state, jnp.stack([obs[a].ravel() for a in env.agents]), jnp.ones((2, 6), bool)

    def step(state: Any, actions: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        obs, state, _, dones, _ = env.step_env(
            key, state, dict(zip(env.agents, actions, strict=True))
        )
        return seen(obs, state), dones["__all__"]

    # An episode takes 400 steps, so 128 would finish none.
    return collector(lambda key: seen(*env.reset(key)), step, players, folder, ENVIRONMENTS, 400)


def collector(
    reset: Callable[..., Any],
    step: Callable[..., Any],
    players: tuple[Params, Params],
    folder: Path,
    environments: int,
    steps: int,
) -> Callable[[int], float]:
    """A warm function from a seed to kept steps a second.

    `reset` and `step` give (state, observations, masks).
    """

    def act(params: Params, obs: jax.Array, legal: jax.Array, key: jax.Array) -> jax.Array:
        logits = forward(params, obs.astype(jnp.float32))
        return jax.random.categorical(key, mask_logits(logits, legal))

    @jax.jit
    @jax.vmap
    def advance(now: Any, key: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        state, obs, legal = now
        *seat_keys, step_key, reset_key = jax.random.split(key, 4)
        actions = jnp.stack([act(players[s], obs[s], legal[s], seat_keys[s]) for s in (0, 1)])
        following, done = step(state, actions, step_key)
        return select(done, reset(reset_key), following), obs[0], done

    reset_all = jax.jit(jax.vmap(reset))

    def rollout(seed: int) -> float:
        began = time.perf_counter()
        keys = jax.random.split(jax.random.PRNGKey(seed), (steps + 1, environments))
        now, frames, dones = reset_all(keys[steps]), [], []
        for t in range(steps):
            now, obs, done = advance(now, keys[t])
            frames.append(np.asarray(obs))
            dones.append(np.asarray(done))
        episodes = []
        for obs, done in zip(np.stack(frames, 1), np.stack(dones, 1), strict=True):
            # What follows the last ending is an unfinished episode, which JaxAHT drops.
            episodes += np.split(obs, np.flatnonzero(done) + 1)[:-1]
        (folder / "episodes.pkl").write_bytes(pickle.dumps([(obs, "pair") for obs in episodes]))
        return sum(map(len, episodes)) / (time.perf_counter() - began)

    rollout(0)
    return rollout
