"""The `fast` encoder: one model of how each policy acts, for every kind of study."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import log_softmax, softmax

from bte.analysis import likeness
from bte.encoder import space
from bte.encoder.base import Encoded, Fit, Pooled
from bte.encoder.corpus import Corpus
from bte.encoder.features import fit_features
from bte.encoder.naming import fit_trust
from bte.encoder.network import Network
from bte.encoder.recipes import Recipe
from bte.encoder.scoring import Scored, scored
from bte.encoder.sequences import Sequences
from bte.encoder.targets import fit_targets, reads_changes
from bte.encoder.task import Task
from bte.encoder.weights import Weights
from bte.encoder.windows import Rows, drawn
from bte.seeding import stream

_MOST_SAMPLED_VALUES = 4_000_000
_MOST_SAMPLED_STEPS = 20_000
_UNLABELLED_CHECKS = 10
_STEPS_IN_THE_LOSS = 10
_WORST_LOG_CHANCE = -10

Evidence = dict[str, Float[np.ndarray, "episodes policies"]]


@dataclass(frozen=True)
class FastEncoder:
    recipe: Recipe
    task: Task

    @cached_property
    def network(self) -> Network:
        return Network(self.recipe, self.task)

    def initial(self, seed: int, sample: Sequences) -> Weights:
        rng, (count, width) = np.random.default_rng(stream(seed, "weights")), sample.frames.shape
        steps = rng.permutation(count)[
            : min(_MOST_SAMPLED_STEPS, _MOST_SAMPLED_VALUES // width + 200)
        ]
        fitted = _single(
            {
                "features": fit_features(
                    sample.frames[steps].reshape(-1, width // (1 + self.recipe.partner_view))
                ),
                "targets": fit_targets(self.recipe, self.task, sample, steps),
            }
        )
        example = self._rows(sample, np.zeros(1, int), rng)
        return fitted | {"params": self.network.initial(fitted, example, rng)}

    def batches(
        self, corpus: Corpus, count: int, size: int, rng: np.random.Generator
    ) -> Iterator[Rows]:
        shape = self.recipe.updates_per_call, size
        for window, episodes in corpus.endless(math.prod(shape), rng):
            rows = self._rows(window, episodes, rng)
            yield Rows(*(part.reshape(*shape, *part.shape[1:]) for part in rows))

    def loss(self, weights: Weights, batch: Rows, pooled: Pooled) -> Float[Array, ""]:
        return self.network.loss(weights, batch, pooled)

    def calibrated(self, weights: Weights, val: Corpus) -> tuple[Weights, Fit]:
        if not self.recipe.labels:
            return weights, self.evaluate(weights, val)
        evidence, labels, steps = self._evidence(weights, val)
        log_prior = np.log(self.task.shares)
        by_class = np.stack([self._by_class(name, part) for name, part in evidence.items()])
        trust = dict(zip(evidence, fit_trust(by_class, log_prior, labels), strict=True))
        weights = weights | _single({"trust": trust})
        return weights, self._fit(weights, evidence, labels, steps)

    def evaluate(self, weights: Weights, corpus: Corpus) -> Fit:
        if self.recipe.labels:
            return self._fit(weights, *self._evidence(weights, corpus))
        rng = np.random.default_rng(0)
        checks = islice(corpus.endless(4 * self.recipe.batch, rng), _UNLABELLED_CHECKS)
        losses = [_loss(self.network, weights, self._rows(*check, rng)) for check in checks]
        return Fit(float(np.mean(losses)), None)

    def finished(self, weights: Weights, survey: Sequences, val: Corpus) -> Weights:
        task, n = self.task, len(self.task.teammates)
        sums = np.zeros((3, n, len(task.partners), n))
        counts, fishers = np.zeros(sums.shape[1:3], int), []
        for group in scored(self.network, weights, survey):
            pairs = tuple(task.places[:, group.episodes.labels])
            gaps, fisher = group.survey(pairs[0])
            posterior = softmax(self._teammate_evidence(weights, group.evidence()), axis=1)
            for total, figures in zip(sums, (*gaps, posterior), strict=True):
                np.add.at(total, pairs, figures)
            np.add.at(counts, pairs, 1)
            fishers.append(fisher)
        # Each kind of head only misses differences: habits those in timing, and naming heads those
        # that their memory has explained away.
        gaps = np.array([likeness.between_each_two(kind, counts, task.owned) for kind in sums[:2]])
        distance = np.sqrt(gaps.max(0).clip(0, 1))
        np.fill_diagonal(distance, 0)
        # Every partner weighs the same, though own partners were surveyed more.
        by_pair, met = (
            sums[2] / np.maximum(counts, 1)[..., None],
            (counts > 0).sum(1, keepdims=True),
        )
        anchors = space.fit_anchors(distance, by_pair.sum(1) / np.maximum(met, 1))
        departures = space.fit_departures(
            np.asarray(self.network.habit_codes(weights)),
            self.recipe.style,
            np.sum(fishers, axis=0) / len(survey.frames),
            self.recipe.latent - anchors.shape[1],
        )
        weights = weights | _single(
            {"distance": distance, "anchors": anchors, "departures": departures}
        )
        if self.recipe.labels:
            return weights
        return weights | _single({"consistency": self._consistency(weights, val)})

    def encode(self, weights: Weights, sequences: Sequences, cuts: Sequence[int] = ()) -> Encoded:
        parts = []
        for group in scored(self.network, weights, sequences):
            evidence = group.evidence()
            own = self._teammate_evidence(weights, evidence)
            posterior = softmax(own, axis=1)
            slopes = self._slopes(weights, group, posterior).sum(0)
            moved = space.departures(weights["departures"], slopes, group.episodes.lengths)
            named = [
                self._logits(weights, e).argmax(1) for e in [evidence, *map(group.evidence, cuts)]
            ]
            parts.append(
                (np.hstack([posterior @ weights["anchors"], moved]), np.array(named).T, own)
            )
        latents, names, own = map(np.concatenate, zip(*parts, strict=True))
        latents = np.pad(latents, ((0, 0), (0, self.recipe.latent - latents.shape[1])))
        return Encoded(latents.astype(np.float32), names[:, 0], names[:, 1:].T, own)

    def _rows(self, source: Sequences, episodes: np.ndarray, rng: np.random.Generator) -> Rows:
        chunks = drawn(source.lengths, episodes, self.recipe.chunk, self.recipe.opening_share, rng)
        return chunks.cut(source, self.recipe.chunk, reads_changes(self.recipe, self.task))

    def _evidence(self, weights: Weights, corpus: Corpus) -> tuple[Evidence, np.ndarray, int]:
        """The episodes' evidence, with their labels and their number of steps."""
        parts, labels, steps = [], [], 0
        for window in corpus:
            parts += [group.evidence() for group in scored(self.network, weights, window)]
            labels.append(window.labels)
            steps += len(window.frames)
        evidence = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return evidence, np.concatenate(labels), steps

    def _fit(self, weights: Weights, evidence: Evidence, labels: np.ndarray, steps: int) -> Fit:
        played, rows = self.task.places[:, labels], np.arange(len(labels))
        fit = sum(
            part[rows, played[self.network.role(name)]].sum() for name, part in evidence.items()
        )
        chances = log_softmax(self._logits(weights, evidence), axis=1)
        # Naming alone would stop telling checkpoints apart once every episode is named right.
        loss = (
            -chances[rows, labels].clip(_WORST_LOG_CHANCE).mean() - _STEPS_IN_THE_LOSS * fit / steps
        )
        return Fit(float(loss), float((chances.argmax(1) == labels).mean()))

    def _by_class(self, head: str, evidence: np.ndarray) -> Float[np.ndarray, "episodes classes"]:
        return evidence[:, self.task.places[self.network.role(head)]]

    def _logits(self, weights: Weights, evidence: Evidence) -> np.ndarray:
        trust = weights.get("trust", {})
        logits = sum(self._by_class(name, trust.get(name, 1) * e) for name, e in evidence.items())
        return np.asarray(logits + np.log(self.task.shares))

    def _teammate_evidence(self, weights: Weights, evidence: Evidence) -> np.ndarray:
        """Evidence from the teammate's own heads, so that its partner cannot move its latent."""
        trust = weights.get("trust", {})
        own = [trust.get(name, 1) * evidence[name] for name in weights["params"]["habits"]]
        return np.sum(own, axis=0)

    def _slopes(self, weights: Weights, group: Scored, posterior: np.ndarray) -> np.ndarray:
        codes = posterior @ weights["params"]["habit_codes"]
        return group.slopes(np.pad(codes, ((0, 0), (0, self.recipe.style))))

    def _consistency(self, weights: Weights, val: Corpus) -> float:
        """How far a held-out episode's two halves agree on its latent, in standard errors."""
        halves = []
        for group in scored(self.network, weights, val.window(0)):
            steps = group.episodes.lengths
            slopes = self._slopes(weights, group, np.ones((len(steps), 1)))
            halves.append([space.departures(weights["departures"], s, steps / 2) for s in slopes])
        even, odd = (half - half.mean(0) for half in np.concatenate(halves, axis=1))
        agreement = (even * odd).sum(1)
        return float(agreement.sum() / np.sqrt((agreement**2).sum() + 1e-30))


@partial(jax.jit, static_argnums=0)
def _loss(network: Network, weights: Weights, rows: Rows) -> Float[Array, ""]:
    return network.loss(weights, rows, lambda whole: whole)


def _single(tree: Weights) -> Weights:
    """The numbers in the 32 bits that JAX and the weights' file hold."""
    return jax.tree.map(lambda x: np.asarray(x, f"{np.asarray(x).dtype.kind}4"), tree)
