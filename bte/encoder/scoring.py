"""Running the `fast` encoder's network over every step of whole episodes."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array

from bte.encoder.network import Head, Heads, Network, information, rough_product
from bte.encoder.sequences import MISSING, Sequences
from bte.encoder.targets import reads_changes
from bte.encoder.weights import Weights
from bte.encoder.windows import Rows, covering

_BLOCK_STEPS = {"cpu": 2560}
"""Small enough to stay in a core's cache. An accelerator takes `_GROUP_STEPS` at once."""
_GROUP_STEPS, _GROUP_TEAMMATES = 65_536, 128


class Scored:
    """Some episodes, with what the network made of them kept for further questions."""

    def __init__(self, network: Network, weights: Weights, episodes: Sequences) -> None:
        self.episodes, self._network, self._weights = episodes, network, weights
        chunk, self._heads, evidence = network.recipe.chunk, [], []
        self._rows = _BLOCK_STEPS.get(jax.default_backend(), _GROUP_STEPS) // (2 * chunk)
        self._chunks = covering(episodes.lengths, chunk, self._rows)
        cut = self._chunks.cut(episodes, chunk, reads_changes(network.recipe, network.task))
        for rows in map(Rows._make, zip(*map(self._blocks, cut), strict=True)):
            by_head, heads = _score(network, weights, rows)
            evidence.append(by_head)
            self._heads.append(heads)
        self._cut = cut
        self._by_step = {
            name: np.concatenate([block[name] for block in evidence], axis=1)
            for name in evidence[0]
        }

    def evidence(self, steps: int | None = None) -> dict[str, Float[np.ndarray, "episodes n"]]:
        """By head, each policy's log-likelihood, of the first `steps` if that is given."""
        found = {}
        for name, by_step in self._by_step.items():
            # A change is seen only with the frame after it.
            seen = self._cut.times + name.endswith("change") < (steps or np.inf)
            mask = (seen & self._cut.real).reshape(-1, self._network.recipe.chunk)
            by_chunk = np.einsum("nct,ct->cn", by_step.reshape(-1, *mask.shape), mask.astype("f4"))
            found[name] = self._totals @ by_chunk
        return found

    def slopes(
        self, codes: Float[np.ndarray, "episodes dims"]
    ) -> Float[np.ndarray, "2 episodes dims"]:
        """The gradient of the habits' log-likelihood there, over even chunks and over odd ones."""
        blocks = self._blocks(codes.astype(np.float32)[self._chunks.episodes])
        by_chunk = np.concatenate(
            [_slopes(h.habits, block) for h, block in zip(self._heads, blocks, strict=True)]
        )
        odd = self._chunks.places.reshape(-1, 1) % 2
        return np.stack([self._totals @ (by_chunk * (odd == side)) for side in (0, 1)])

    def survey(
        self, played: Int[np.ndarray, "episodes"]
    ) -> tuple[Float[np.ndarray, "2 episodes n"], Float[np.ndarray, "dims dims"]]:
        """By each kind of head, every teammate's mean gap from who played; and the information."""
        blocks = self._blocks(played[self._chunks.episodes])
        each = partial(_survey, self._network, self._weights)
        gaps, fishers = zip(*map(each, self._heads, blocks), strict=True)
        totals = np.stack([self._totals @ kind for kind in np.concatenate(gaps, axis=1)])
        return totals / self._turns[:, None], np.sum(fishers, axis=0)

    @property
    def _turns(self) -> Int[np.ndarray, "episodes"]:
        """How often the teammate acted, as the steps at which it did not say nothing of it."""
        if self._network.recipe.reads != "actions":
            return self.episodes.lengths
        own = self.episodes.actions[:, 0]
        acted = own != MISSING if self._network.task.actions.choices else ~np.isnan(own)
        return np.asarray(np.add.reduceat(acted, self.episodes.starts, dtype=int).clip(1))

    @cached_property
    def _totals(self) -> csr_array:
        """Adds chunks up into episodes. A chunk that only fills a block holds zeros."""
        episodes = self._chunks.episodes.ravel()
        return csr_array((np.ones(len(episodes)), (episodes, np.arange(len(episodes)))))

    def _blocks(self, by_row: np.ndarray) -> list[np.ndarray]:
        return [by_row[at : at + self._rows] for at in range(0, len(by_row), self._rows)]


def scored(network: Network, weights: Weights, episodes: Sequences) -> Iterator[Scored]:
    """The episodes' scores, in groups, which bounds what is kept."""
    # Every step is scored for every teammate.
    steps = _GROUP_STEPS // -(-len(network.task.teammates) // _GROUP_TEAMMATES)
    weights, group = jax.device_put(weights), episodes.starts // steps
    for first, stop in pairwise([*np.flatnonzero(np.diff(group, prepend=-1)), len(episodes)]):
        yield Scored(network, weights, episodes.between(first, stop))


@partial(jax.jit, static_argnums=0)
def _score(
    network: Network, weights: Weights, rows: Rows
) -> tuple[dict[str, Float[Array, "n steps"]], Heads]:
    """Scores from the teammate's heads."""
    heads, codes = network.heads(weights, rows, rough_product), weights["params"]["naming_codes"]
    evidence = {
        name: head.outcome.shaped(1, rows.real.size).log_chance(head.under_each(codes[name]))
        for name, head in heads.naming.items()
    }
    return evidence, Heads({name: heads.naming[name] for name in heads.habits}, heads.habits)


@jax.jit
def _slopes(
    habits: dict[str, Head], codes: Float[Array, "rows 2 dims"]
) -> Float[Array, "chunks dims"]:
    def fit(by_chunk: Array) -> Array:
        return jnp.stack([h.log_chance(h.outputs(by_chunk)).sum() for h in habits.values()]).sum()

    return jax.grad(fit)(codes.reshape(-1, codes.shape[-1]))


@partial(jax.jit, static_argnums=0)
def _survey(
    network: Network, weights: Weights, heads: Heads, played: Int[Array, "rows 2"]
) -> tuple[Float[Array, "2 chunks n"], Float[Array, "dims dims"]]:
    def gaps(kind: dict[str, Head], codes: dict[str, Array]) -> Float[Array, "chunks n"]:
        overlap = jnp.ones(())
        for name, head in kind.items():
            own, steps = head.outputs(codes[name][played.ravel()]), len(head.inputs)
            seen = head.outcome.shaped(1, steps)
            overlap *= 1 - seen.gap(own.reshape(-1, 1, steps), head.under_each(codes[name]))
        return (1 - overlap).reshape(len(overlap), played.size, -1).sum(-1).T

    codes = network.habit_codes(weights)
    by_habit = gaps(heads.habits, dict.fromkeys(heads.habits, codes))
    by_memory = gaps(heads.naming, weights["params"]["naming_codes"])
    own = {name: head.outputs(codes[played.ravel()]) for name, head in heads.habits.items()}
    return jnp.stack([by_habit, by_memory]), information(heads.habits, own, slice(None))
