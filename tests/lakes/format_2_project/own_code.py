import json
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxmarl.environments.spaces import Discrete

from bte.games.adapter import adapt

CHANCES, REWARDS = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_text()) for name in ("policy", "game")
)


@jax.jit
def act(obs, legal):
    return jnp.asarray(CHANCES) * legal


class FourSteps:
    agents = ("a", "b")

    def action_space(self, agent):
        return Discrete(6)

    def get_avail_actions(self, t):
        return dict.fromkeys("ab", jnp.ones(6))

    def reset(self, key):
        return dict.fromkeys("ab", jnp.zeros(1)), jnp.zeros(1)

    def step_env(self, key, t, actions):
        rewards = dict.fromkeys("ab", jnp.asarray(REWARDS)[actions["a"]])
        return dict.fromkeys("ab", t + 1), t + 1, rewards, {"__all__": t[0] >= 3}, {}


def game():
    return adapt(FourSteps(), time_limit=4, has_goal=False)
