"""What some random play tells of a user's game, before any long work."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from bte.fingerprints import summaries
from bte.games.adapters.outline import Loaded
from bte.games.adapters.python_game import PythonGame
from bte.rollout.episodes import Episodes, acted
from bte.rollout.random_play import random_play, trial_keys
from bte_schemas.config import MAX_TIME_LIMIT
from bte_schemas.errors import InputError
from bte_schemas.record import Reuse

G = TypeVar("G", bound=Loaded)

_WHOLE, _OPENINGS, _OPENING_STEPS = 6, 128, 2
_CLOCK_EPISODES = 64
_FRAME_SKIPS = range(2, 11)
"""A wrapper that repeats each action so often ends an episode that much sooner than it states."""


def with_facts(game: G, **changes: object) -> G:
    return replace(game, facts=game.facts.model_copy(update=changes))


def what_repeating_takes(game: PythonGame) -> Reuse:
    """Play the same episodes in two orders, so that each follows and sits beside other ones.

    There are many openings, as what a reset carries over may seldom matter.
    """
    reuse: Reuse
    for reuse in ("reused", "fresh", "alone"):
        tried = replace(with_facts(game, reuse=reuse), spare=[])
        openings = with_facts(tried, time_limit=_OPENING_STEPS)
        if _repeats(tried, _WHOLE) and _repeats(openings, _OPENINGS if reuse == "reused" else 8):
            return reuse
    return "unrepeatable"


def _repeats(game: PythonGame, count: int) -> bool:
    keys = trial_keys(count)
    one, other = random_play(game, keys, 2), random_play(game, keys[::-1], 3)
    return all(
        _same(one.between(at, at + 1), other.between(count - 1 - at, count - at))
        for at in range(count)
    )


def _same(one: Episodes, other: Episodes) -> bool:
    parts = ("obs", "others", "legal", "rewards", "terminated")
    return all(np.array_equal(getattr(one, part), getattr(other, part)) for part in parts)


def answers(game: PythonGame) -> tuple[float, ...]:
    """Numbers that change with the rules and the data, however the environment keeps those."""
    if game.facts.reuse == "unrepeatable":
        return ()
    played = random_play(game, trial_keys(_WHOLE))
    assert played.others is not None
    seen = np.hstack([played.obs[:, None], played.others]).reshape(len(played.obs), -1)
    return (
        *np.add.reduceat(summaries(seen), played.offsets[:-1]).tolist(),
        *played.returns.tolist(),
    )


def with_what_play_shows(game: G, limited: bool, reward_chosen: bool) -> G:
    """Settle its clock, its limit and whose reward counts. One probe serves, as each compiles.

    `limited` says that the user gave a time limit.
    """
    limit, clock, stated = game.time_limit, game.facts.clock, game.facts.clock
    keys = trial_keys(2 * _WHOLE if game.in_python else _CLOCK_EPISODES)
    unclocked = with_facts(game, time_limit=limit + 2 * (limit == stated), clock=None)
    played = random_play(unclocked, keys)
    longest = int(played.lengths.max())
    if not limited and longest > limit + 1:
        raise InputError(
            f"it goes on past the {limit:,} steps that it states. Set the key time_limit"
        )
    if not limited and longest == limit + 1:
        # JaxMARL's particles play a step more than they state.
        limit = min(longest, MAX_TIME_LIMIT)
    many_longest = (played.lengths == longest).mean() > 1 / 3
    if game.in_python:
        # The clock is for those that call their time-out a termination, as lbforaging does.
        if stated and many_longest and longest in {-(-stated // skip) for skip in _FRAME_SKIPS}:
            clock = longest
        truncates = clock and not played.terminated[played.lengths == clock].all()
        clock = None if truncates or longest > (clock or 0) + 1 else clock
    elif not stated and many_longest:
        clock = longest
    reward = game.facts.reward
    if not reward_chosen and game.seats > 1 and abs(played.rewards).max() < 1e-6:
        # In a game that one seat wins and another loses, the team's reward says nothing.
        own = random_play(with_facts(unclocked, reward="teammate"), keys).rewards
        # Random play may never win at chess. If turns do share a reward, it is the teammate's too.
        in_turns = acted(played.actions).sum(1).max() == 1
        reward = "teammate" if own.any() or in_turns else reward
    return replace(with_facts(game, time_limit=limit, clock=clock, reward=reward), trial=played)
