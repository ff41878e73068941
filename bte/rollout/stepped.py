"""Many episodes of one line-up, with Python between the steps. Policies answer for all at once."""

import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, UInt32

from bte.games.base import IDLE, TEAMMATE, Game
from bte.games.tables import PlayError
from bte.generators import until_settled
from bte.policies.players import Asked, Player
from bte.policies.policy import Policy
from bte.rollout.episodes import Episodes, episode_order
from bte.rollout.jax_tables import JaxTables
from bte.seeding import random_bits


def step_through(
    game: Game,
    line_up: Sequence[Policy],
    keys: UInt32[np.ndarray, "episodes 2"],
    width: int | None = None,
) -> Episodes:
    """What `roll_out` does, with the same draws. `width` counts only in a Python game."""
    # Gymnasium's checker warns of each environment's first step, if it has several agents.
    with warnings.catch_warnings(action="ignore"):
        played = until_settled(lambda: _play(game, line_up, keys, width or game.slots))
    for values in (played.rewards, played.obs, played.others):
        what = "reward" if values is played.rewards else "observation"
        for step in np.nonzero(~np.isfinite(np.asarray(values)))[0][:1]:
            raise PlayError(f"gave NaN or infinity in its {what}", played.episode_at(step))
    return played


def _play(
    game: Game, line_up: Sequence[Policy], keys: UInt32[np.ndarray, "episodes 2"], width: int
) -> Episodes:
    tables = game.open_tables(width) if game.open_tables else JaxTables(game)
    width = len(tables.look().acting) if game.open_tables else game.slots
    players = [policy.player(game, seat, width) for seat, policy in enumerate(line_up)]
    action_keys, draw_bits = tables.queue(keys)
    episode, t, live = np.zeros(width, int), np.zeros(width, np.int32), np.zeros(width, bool)
    dealt, steps, final = 0, [], np.zeros((len(keys), len(game.obs_names)), game.obs_dtype)
    while dealt < len(keys) or live.any():
        if len(vacant := np.flatnonzero(~live)[: len(keys) - dealt]):
            episode[vacant] = np.arange(dealt, dealt := dealt + len(vacant))
            t[vacant], live[vacant] = 0, True
            tables.start(vacant, episode[vacant])
            for seat, player in enumerate(players):
                player.begin(vacant, draw_bits[episode[vacant], seat] % player.draws)
        views, rows, actions = tables.look(), np.flatnonzero(live), _idle(game, width)
        counters = game.seats * t[:, None] + np.arange(game.seats)
        bits = random_bits(action_keys[episode].T[..., None], counters)
        for seat, player in enumerate(players):
            acting = views.acting[:, seat] & live
            # A JAX game shows every seat every step, and memories were trained on that.
            asked = np.flatnonzero(acting if game.in_python else live)
            if not len(asked):
                continue
            question = Asked(asked, views.obs[:, seat], views.legal[:, seat], bits[:, seat], acting)
            try:
                answers = player.answer(question)[acting[asked]]
            except PlayError as error:
                raise PlayError(error.fault, episode[error.episode], seat) from error.__cause__
            _enter(actions[:, seat], acting, answers, player, bits[acting, seat])
        seen = views.obs[rows], views.legal[rows]
        reward, terminated, expired = tables.step(rows, actions)
        steps.append((episode[rows], t[rows], *seen, actions[rows], reward, terminated))
        t[rows] += 1
        live[rows] = ~(terminated | expired | (t[rows] >= game.time_limit))
        if len(over := rows[~live[rows]]):
            final[episode[over]] = tables.look().obs[over, TEAMMATE]
    episodes, times, *columns = map(np.concatenate, zip(*steps, strict=True))
    order, lengths = episode_order(episodes, times, len(keys))
    obs, legal, actions, rewards, terminated = (column[order] for column in columns)
    return Episodes(
        keys,
        lengths,
        terminated[np.cumsum(lengths) - 1],
        obs[:, TEAMMATE],
        actions,
        rewards.astype(np.float32),
        final,
        obs[:, 1:],
        legal,
    )


def _idle(game: Game, width: int) -> np.ndarray:
    if game.continuous:
        return np.full((width, game.seats, game.actions), np.nan, np.float32)
    return np.full((width, game.seats), IDLE, np.min_scalar_type(-game.actions))


def _enter(
    actions: np.ndarray, acting: np.ndarray, answers: np.ndarray, player: Player, bits: np.ndarray
) -> None:
    if player.seat.action.continuous:
        actions[acting, : answers.shape[1]] = answers
    else:
        (actions[:, 0] if actions.ndim > 1 else actions)[acting] = _sample(answers, bits)


def _sample(
    chances: Float[np.ndarray, "rows actions"], bits: UInt32[np.ndarray, "rows"]
) -> Int[np.ndarray, "rows"]:
    """`turn.sample` on the host."""
    bounds = np.cumsum(chances, axis=1, dtype=np.float32)
    point = (bits >> 9).astype(np.float32) * np.float32(2.0**-23) * bounds[:, -1]
    return np.asarray((bounds[:, :-1] <= point[:, None]).sum(1))
