"""How likely each policy was to take an episode's logged actions, and the posterior that follows.

Start states and transitions do not depend on who plays, and the seats sample
independently. So a pair's likelihood is its teammate's times its partner's.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num
from scipy.special import softmax

from bte.games.base import IDLE, PARTNER, TEAMMATE, Game
from bte.games.tables import PlayError
from bte.generators import until_settled
from bte.policies.base import Architecture, Memory, Params, PolicyInput
from bte.policies.players import Asked, fresh_memories
from bte.policies.policy import Policy
from bte.rollout.loop import padded
from bte.rollout.replay import Logged, Seen, replay

_CHUNK = 16
# Finite, so that an episode that rounding makes impossible for everyone still has a best guess.
_IMPOSSIBLE = -1e6
_TIE = 1e-5
"""Log-likelihoods this close are equal but for rounding."""


class Scores(NamedTuple):
    log_likelihoods: list[Float[np.ndarray, "episodes cuts policies"]]
    """For the teammate and for the partner, of its actions up to each cut."""
    gaps: Float[np.ndarray, "episodes policies"]
    """The mean squared Hellinger distance of each candidate from the teammate who played."""


def step_cuts(longest: int) -> list[int]:
    """The numbers of steps seen at which accuracy is given."""
    return [*(2**power for power in range(1, (longest - 1).bit_length())), longest]


def score(
    game: Game,
    rosters: Sequence[Sequence[Policy]],
    logged: Logged,
    played: Int[np.ndarray, "episodes"],
    cuts: Sequence[int],
    softening: float = 0,
) -> Scores:
    """`rosters` holds the candidates for the teammate's seat, and perhaps for all the others.

    `played` is each episode's teammate, as a place in the first. An action that can have no effect
    counts as waiting. `softening` is the share of each chance that is spread over all actions.
    """
    totals = [np.zeros((len(played), len(cuts), len(roster))) for roster in rosters]
    gaps = np.empty((len(played), len(rosters[TEAMMATE])))
    seated = cache(lambda policy, seat: policy.for_seat(seat).seated(game, seat))
    # Episodes of like length share a block, which then stops at its longest.
    order = np.argsort(logged.lengths, kind="stable")
    for first in range(0, len(order), game.slots):
        rows = order[first : first + game.slots]
        block = logged.take(rows)
        seen, steps = replay(game, block), int(block.lengths.max())
        real = np.arange(steps)[:, None] < block.lengths
        for seat in range(game.seats if rosters[1:] else 1):
            role, taken, roots = min(seat, PARTNER), block.actions[:, :steps, seat].T, []
            # A turn on which a seat does not act is no evidence about it.
            turns, taken = real & (taken != IDLE), taken[..., None]
            views = Seen(*(part[seat] for part in seen))
            futile = np.take_along_axis(views.no_effect[:steps, : len(rows)], taken, axis=-1)
            taken, chunks = np.where(futile, game.wait, taken)[None], list[Sequence[Array]]()
            for index, policy in enumerate(rosters[role]):
                if policy.compiles and not game.in_python:
                    chunks = chunks or _chunks(views, steps)
                    architecture, params = seated(policy, seat)
                    chances = _chances(game, architecture, params, chunks)[:, :steps, : len(rows)]
                else:
                    try:
                        asked = turns if game.in_python else real
                        chances = until_settled(partial(_asked, game, policy, seat, views, asked))
                    except PlayError as error:
                        found = PlayError(error.fault, rows[error.episode], seat)
                        found.candidate = index
                        raise found from error.__cause__
                given = np.take_along_axis(chances, taken, axis=-1)[..., 0]
                given = given * (1 - softening) + softening / game.actions
                totals[role][rows, :, index] += _log_likelihood(given, turns, cuts)
                if seat == TEAMMATE:
                    weighted = chances.mean(0) * (turns / turns.sum(0).clip(1))[..., None]
                    roots.append(np.sqrt(weighted, dtype=np.float32).swapaxes(0, 1))
            if roots:
                stacked = np.stack(roots).reshape(len(roots), len(rows), -1)
                stacked -= stacked[played[rows], np.arange(len(rows))]
                gaps[rows] = np.einsum("pes,pes->ep", stacked, stacked) / 2
    return Scores(totals, gaps)


def posterior(log_likelihoods: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n"]:
    """The posterior under a uniform prior, as every pair plays equally often."""
    return np.asarray(softmax(log_likelihoods, axis=-1))


def credit(log_likelihoods: Float[np.ndarray, "... n"], truth: int) -> Float[np.ndarray, "..."]:
    """The chance that a best guess is right, where ties are broken at random."""
    best = log_likelihoods >= log_likelihoods.max(-1, keepdims=True) - _TIE
    return np.asarray(best[..., truth] / best.sum(-1))


def _log_likelihood(
    chances: Float[np.ndarray, "draws time episodes"],
    real: Bool[np.ndarray, "time episodes"],
    cuts: Sequence[int],
) -> Float[np.ndarray, "episodes cuts"]:
    """A hidden draw holds for a whole episode, so it is summed out after the product over steps."""
    logs = np.log(chances, out=np.full(chances.shape, _IMPOSSIBLE), where=chances > 0)
    at_cuts = np.cumsum(logs * real, axis=1)[:, np.minimum(cuts, len(real)) - 1]
    return np.asarray(np.logaddexp.reduce(at_cuts, axis=0).T - np.log(len(chances)))


def _chances(
    game: Game, architecture: Architecture, params: Params, chunks: Sequence[Sequence[Array]]
) -> Float[np.ndarray, "draws time slots actions"]:
    params, pieces = jax.device_put(params), []
    for draw in range(architecture.draws):
        memories = fresh_memories(architecture, game.slots)
        for chunk in chunks:
            memories, chances = _act(game, architecture, params, memories, draw, *chunk)
            pieces.append(chances)
    return np.concatenate(pieces).reshape(architecture.draws, -1, game.slots, game.actions)


def _asked(
    game: Game, policy: Policy, seat: int, views: Seen, asked: Bool[np.ndarray, "time episodes"]
) -> Float[np.ndarray, "1 time episodes actions"]:
    """What `_chances` gives, by asking from Python at each step."""
    player = policy.for_seat(seat).player(game, seat, game.slots)
    chances = np.zeros((*asked.shape, game.actions), np.float32)
    nothing = np.zeros(game.slots, np.uint32), np.zeros(game.slots, bool)
    player.begin(np.arange(game.slots), nothing[0])
    for t in np.flatnonzero(asked.any(1)):
        rows, obs = np.flatnonzero(asked[t]), game.compact.expand_rows(views.compact[t])
        answers = player.answer(Asked(rows, obs, views.legal[t], *nothing))
        chances[t, rows, : answers.shape[1]] = answers
    with np.errstate(all="ignore"):
        chances = np.nan_to_num(
            chances.clip(0) / chances.sum(-1, keepdims=True), posinf=0, neginf=0
        )
    futile = views.no_effect[: len(asked), : asked.shape[1]]
    chances[..., game.wait] += (chances * futile).sum(-1)
    return np.where(futile, 0, chances)[None]


def _chunks(views: Seen, steps: int) -> list[Sequence[Array]]:
    return [
        jax.device_put([padded(part[at : at + _CHUNK], _CHUNK) for part in views])
        for at in range(0, steps, _CHUNK)
    ]


@partial(jax.jit, static_argnums=(0, 1))
def _act(
    game: Game,
    architecture: Architecture,
    params: Params,
    memories: Memory,
    draw: Int[Array, ""],
    compact: Num[Array, "time slots compact"],
    legal: Bool[Array, "time slots actions"],
    no_effect: Bool[Array, "time slots actions"],
) -> tuple[Memory, Float[Array, "time slots actions"]]:
    def step(memory: Memory, seen: tuple[Array, Array, Array]) -> tuple[Memory, Array]:
        view, allowed, futile = seen
        given = PolicyInput(game.compact.expand(view), allowed, jnp.int32(draw), view)
        chances, memory = architecture.act(params, memory, given)
        # As the rollout samples them. A policy may fail in a state that it never reaches itself.
        chances = jnp.nan_to_num(jnp.maximum(chances, 0) / chances.sum(), posinf=0, neginf=0)
        waits = jnp.arange(game.actions) == game.wait
        return memory, jnp.where(futile, 0, chances) + waits * (chances * futile).sum()

    return jax.lax.scan(jax.vmap(step), memories, (compact, legal, no_effect))
