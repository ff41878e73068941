"""How likely each policy was to take an episode's logged actions, and the posterior that follows.

Start states and transitions do not depend on who plays, and the seats sample
independently. So a pair's likelihood is its teammate's times its partner's.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num
from scipy.special import softmax

from bte.games.base import PARTNER, TEAMMATE, Game
from bte.policies.base import Architecture, Memory, Params, PolicyInput
from bte.policies.policy import Policy
from bte.rollout.loop import padded
from bte.rollout.replay import Logged, replay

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
) -> Scores:
    """`rosters` holds the candidates for the teammate's seat, and perhaps for all the others.

    `played` is each episode's teammate, as a place in the first. An action that can have no effect
    counts as waiting.
    """
    seated = [[policy.seated(game) for policy in roster] for roster in rosters]
    totals = [np.zeros((len(played), len(cuts), len(roster))) for roster in rosters]
    gaps = np.empty((len(played), len(rosters[TEAMMATE])))
    # Episodes of like length share a block, which then stops at its longest.
    order = np.argsort(logged.lengths, kind="stable")
    for first in range(0, len(order), game.slots):
        rows = order[first : first + game.slots]
        block = logged.take(rows)
        seen, steps = replay(game, block), int(block.lengths.max())
        real = np.arange(steps)[:, None] < block.lengths
        for seat in range(game.seats if rosters[1:] else 1):
            role = min(seat, PARTNER)
            chunks = [
                jax.device_put([padded(part[seat, at : at + _CHUNK], _CHUNK) for part in seen])
                for at in range(0, steps, _CHUNK)
            ]
            taken, roots = block.actions[:, :steps, seat].T[..., None], []
            futile = np.take_along_axis(seen.no_effect[seat, :steps, : len(rows)], taken, axis=-1)
            taken = np.where(futile, game.wait, taken)[None]
            for index, (architecture, params) in enumerate(seated[role]):
                chances = _chances(game, architecture, params, chunks)[:, :steps, : len(rows)]
                totals[role][rows, :, index] += _log_likelihood(
                    np.take_along_axis(chances, taken, axis=-1)[..., 0], real, cuts
                )
                if seat == TEAMMATE:
                    weighted = chances.mean(0) * (real / block.lengths)[..., None]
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
        memories = _fresh_memories(architecture, game.slots)
        for chunk in chunks:
            memories, chances = _act(game, architecture, params, memories, draw, *chunk)
            pieces.append(chances)
    return np.concatenate(pieces).reshape(architecture.draws, -1, game.slots, game.actions)


@partial(jax.jit, static_argnums=(0, 1))
def _fresh_memories(architecture: Architecture, slots: int) -> Memory:
    return jax.vmap(architecture.fresh_memory, axis_size=slots)()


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
