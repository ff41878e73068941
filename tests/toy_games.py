"""Small environments with one trait each, which tests copy into a user's folder."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SHARED = {"position": 0}


class Walk(ParallelEnv):
    """Each agent steps along a line, and leaves on reaching 4. It sees a dict, with a mask."""

    possible_agents = ("ann", "bob", "cy")
    max_cycles = 6

    def observation_space(self, agent):
        return spaces.Dict(at=spaces.Discrete(9), noise=spaces.Box(0, 1, (2, 1)))

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "cy" else 3)

    def reset(self, seed=None, options=None):
        self.rng, self.t = np.random.default_rng(seed), 0
        self.agents, self.at = list(self.possible_agents), dict.fromkeys(self.possible_agents, 0)
        return self.seen(), {agent: {} for agent in self.agents}

    def noise(self):
        return self.rng.random((2, 1))

    def seen(self):
        def mask(agent):
            return np.arange(self.action_space(agent).n) + self.at[agent] <= 4

        return {
            agent: {"at": self.at[agent], "noise": self.noise(), "action_mask": mask(agent)}
            for agent in self.agents
        }

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.t += 1
        self.at |= {agent: self.at[agent] + action for agent, action in actions.items()}
        assert max(self.at.values()) <= 4, "an illegal move"
        obs, done = self.seen(), {agent: self.at[agent] == 4 for agent in actions}
        late = dict.fromkeys(actions, self.t == self.max_cycles)
        self.agents = [agent for agent in actions if not (done[agent] or late[agent])]
        return obs, dict(actions), done, late, {agent: {} for agent in actions}


class GlobalNoise(Walk):
    def noise(self):
        return np.random.random((2, 1))


class Unseeded(Walk):
    def noise(self):
        return np.random.default_rng().random((2, 1))


class CarriesOver(Walk):
    """As lbforaging does, and only now and then."""

    last = 0.5

    def reset(self, seed=None, options=None):
        self.before, self.last = self.last, np.random.default_rng(seed).random()
        return super().reset(seed)

    def noise(self):
        return super().noise() * (self.before > 0.03)


class SharesState(Walk):
    def reset(self, seed=None, options=None):
        SHARED["position"] = 0
        return super().reset(seed)

    def noise(self):
        SHARED["position"] += 1
        return super().noise() / SHARED["position"]


class Breaks(Walk):
    def step(self, actions):
        return 1 / 0


class GivesNan(Walk):
    def noise(self):
        return np.full((2, 1), np.nan)


class Grows(Walk):
    def noise(self):
        return np.ones((2 + self.t, 1))


class Endless(Walk):
    max_cycles = None


class Talks(Walk):
    def action_space(self, agent):
        return spaces.Text(5)

    def seen(self):
        return {agent: np.zeros(1) for agent in self.agents}


ONE = Walk()


def the_same_one():
    return ONE


class Dials(gymnasium.Env):
    """One agent sets two dials, and is done when both are at their highest."""

    observation_space = spaces.Box(0, 9, (2,), np.int64)
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, seed=None, options=None):
        return np.zeros(2, int), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.array(action), float(action[1]), bool(sum(action) == 3), False, {}


class Keyboard(Dials):
    action_space = spaces.Discrete(3000)

    def step(self, action):
        return np.zeros(2, int), 0.0, False, False, {}


def dials():
    return gymnasium.wrappers.TimeLimit(Dials(), 2)


def cart():
    return gymnasium.make("CartPole-v1", max_episode_steps=20)


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=5)


def warehouse():
    import rware  # noqa: F401

    return gymnasium.make("rware-tiny-2ag-v2", max_steps=8)


def particles_in_turns():
    from mpe2 import simple_speaker_listener_v4

    return simple_speaker_listener_v4.env(max_cycles=4)


def connect_four():
    import pettingzoo

    return pettingzoo.make("aec", "classic/connect_four-v3")


def jax_particles():
    import jaxmarl

    return jaxmarl.make("MPE_simple_spread_v3", action_type="Continuous")


def jumanji_snake():
    from jumanji.environments import Snake

    return Snake(num_rows=4, num_cols=4, time_limit=5)


def jumanji_cleaners():
    from jumanji.environments import Cleaner
    from jumanji.environments.routing.cleaner.generator import RandomGenerator

    return Cleaner(RandomGenerator(4, 4, num_agents=3), time_limit=5)


def nothing():
    return 3


class Counts(gymnasium.Env):
    """Its `max_steps` is no limit on an episode, and its last action is never allowed."""

    observation_space, action_space = (
        gymnasium.spaces.Box(0, 2**40, (1,), int),
        gymnasium.spaces.Discrete(3),
    )
    max_steps, start = 3, 0

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.array([self.start]), {}

    def step(self, action):
        self.t += 1
        return np.array([self.start + self.t]), 0.0, False, self.t >= 10, {}

    def action_masks(self):
        return np.array([True, True, False])


class CountsFar(Counts):
    max_steps, start = 10, 2**33


def counts_to_eight():
    return gymnasium.wrappers.TimeLimit(Counts(), 8)


class Twice(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        return first if first[2] else self.env.step(action)


def foraging_twice():
    return Twice(gymnasium.make("lbforaging:Foraging-8x8-2p-3f-coop-v3"))


def jax_particles_logged():
    from jaxmarl.wrappers.baselines import MPELogWrapper

    return MPELogWrapper(jax_particles())


def jax_particles_wrapped():
    from jaxmarl.wrappers.baselines import JaxMARLWrapper

    return JaxMARLWrapper(jax_particles())


def carts():
    return gymnasium.make_vec("CartPole-v1", 2)
