"""Findings about what happens over an episode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bte.analysis.explanation.checking import Checked, Ratio, difference, separation
from bte.analysis.explanation.sample import Sample
from bte.analysis.explanation.wording import Finding, figures
from bte.games.vocabulary import Trait

_PLAIN_WEIGHT = 0.7
"""Of a column's summary beside the game's own traits: it is more often an effect than a cause."""
_MOST_OWN, _MOST_PLAIN = 3, 2
_SAME_THING = 0.7
_LEAST_SEPARATION = 0.1
_OUTCOMES = {
    "episode_return": ("returns", "an episode", "amount"),
    "length": ("takes", "steps an episode", "amount"),
    "terminated": ("finishes in", "of episodes", "share"),
}


@dataclass(frozen=True)
class Traits:
    sample: Sample
    with_choices: bool = False
    """Whether how often each choice is taken counts as a trait, as no rule will tell it."""

    @cached_property
    def own(self) -> list[Trait]:
        return list(self.sample.vocabulary.traits(self.sample.watched))

    @cached_property
    def every(self) -> list[Trait]:
        return [*self.own, *self._plain()]

    @cached_property
    def values(self) -> np.ndarray:
        """An episode a row, less its partner's mean. What is missing is 0."""
        values = np.ma.masked_invalid(np.column_stack([trait.values for trait in self.every]))
        partner = np.zeros(len(values), int) if self.sample.partner is None else self.sample.partner
        for each in np.unique(partner):
            values[partner == each] -= values[partner == each].mean(0)
        return np.asarray(values.filled(0))

    @property
    def weights(self) -> np.ndarray:
        return np.where(np.arange(len(self.every)) < len(self.own), 1, _PLAIN_WEIGHT)

    def candidates(self, names: Sequence[str]) -> Iterator[Finding]:
        """The strongest of the game's own and of the others, less any that repeats another."""
        sample = self.sample
        sides = [~sample.held_out & (sample.side == own) for own in (0, 1)]
        leads = np.array([separation(trait.values, *sides) for trait in self.every])
        within = np.vstack([self.values[side] - self.values[side].mean(0) for side in sides])
        within /= np.linalg.norm(within, axis=0).clip(1e-300)
        chosen: list[int] = []
        for at in np.argsort(-abs(leads) * self.weights, kind="stable").tolist():
            trait, own = self.every[at], at < len(self.own)
            full = sum((c < len(self.own)) == own for c in chosen) >= (
                _MOST_OWN if own else _MOST_PLAIN
            )
            told = [self.every[c] for c in chosen]
            repeats = any(t.name == trait.name or t.family == trait.family != "" for t in told)
            alike = (abs(within[:, at] @ within[:, chosen]) > _SAME_THING).any()
            if not (full or repeats or alike) and abs(leads[at]) >= _LEAST_SEPARATION:
                chosen.append(at)
                yield self._finding(at, leads, names)

    def checked(self, at: int, ours: np.ndarray, theirs: np.ndarray, sign: float) -> Checked:
        """The sides have the same partners, so what those add to its spread is no doubt."""
        values, unit = self.every[at].values, self.sample.unit
        known = self.sample.held_out & ~np.isnan(values)
        ratios = []
        for side in (known & ours, known & theirs):
            plain, net = (
                Ratio.of(np.where(side, x, 0), 1.0 * side, unit)
                for x in (values, self.values[:, at])
            )
            # Where some values are missing, the partners need not be the same any more.
            ratios.append(plain if np.isnan(values).any() else net._replace(value=plain.value))
        return difference(ratios[0], ratios[1], sign)

    def clause(self, at: int, value: float, versus: float) -> tuple[str, str]:
        """What follows the name of the one with `value`, and the other's figure."""
        trait = self.every[at]
        ours, theirs = figures(value, versus, share=trait.form == "share")
        return f"{trait.phrase} {ours} {trait.unit}".rstrip(), theirs

    def _finding(self, at: int, leads: np.ndarray, names: Sequence[str]) -> Finding:
        sides, family = [self.sample.side == own for own in (0, 1)], self.every[at].family
        members = [m for m, trait in enumerate(self.own) if family and trait.family == family]
        ends = [max(members or [at], key=lambda m: sign * leads[m]) for sign in (1, -1)]
        # Of alternatives, each side gets the one that it takes more.
        both = family and min(leads[ends[0]], -leads[ends[1]]) > abs(leads[at]) / 4
        told, clauses, checks = ends if both else [at], [], []
        for member in told:
            checks.append(found := self.checked(member, sides[0], sides[1], leads[member]))
            order = slice(None, None, 1 if leads[member] > 0 else -1)
            (more, less), (clause, other) = (
                names[order],
                self.clause(member, *[found.value, found.versus][order]),
            )
            against = f" ({less}: {other})" if both else f", against {other} for {less}"
            clauses.append(f"{more} {clause}{against}")
        held_out = (side & self.sample.held_out for side in sides)
        values = np.sum([np.sign(leads[m]) * self.every[m].values for m in told], axis=0)
        strength = separation(values, *held_out)
        p_value = max(check.p_value for check in checks) if strength >= _LEAST_SEPARATION else 1
        named, text = [self.every[member].name for member in told], f"{', and '.join(clauses)}."
        checked = checks[0]._replace(p_value=p_value)
        return Finding("episode", named, text, checked, strength * self.weights[at])

    def _plain(self) -> Iterator[Trait]:
        sample, watched = self.sample, self.sample.watched
        for name, values in sample.outcomes.items():
            phrase, unit, form = _OUTCOMES[name]
            yield Trait(name, phrase, values, unit, form)  # type: ignore[arg-type]
        if self.with_choices and sample.kind != "changes":
            for words, values in zip(
                sample.vocabulary.actions, watched.means(watched.taken).T, strict=True
            ):
                if sample.kind == "choices":
                    yield Trait(words, f"{words} at", values, "of its steps", "share")
                else:
                    yield Trait(words, words, values)
        yield from self._manner()
        if self.own:
            return
        obs, last = sample.observed.astype(float), watched.starts + watched.lengths - 1
        changes = np.where(watched.t[:, None] > 0, abs(obs - np.roll(obs, 1, 0)), np.nan)
        summaries = zip(watched.means(obs).T, watched.means(changes).T, obs[last].T, strict=True)
        for place, (mean, pace, final) in zip(sample.places, summaries, strict=True):
            name = sample.columns[place]
            yield Trait(name, f"has a mean {name} of", mean)
            yield Trait(name, f"has {name} change by", pace, "a step")
            yield Trait(name, f"ends with {name} at", final)

    def _manner(self) -> Iterator[Trait]:
        """How its actions vary, which no rule about their mean in a state would show."""
        sample, watched = self.sample, self.sample.watched
        taken = watched.taken.astype(float)
        steps = np.where(watched.t[:, None] > 0, abs(taken - np.roll(taken, 1, 0)), np.nan)
        if sample.kind == "choices":
            repeats = watched.means(1 - steps.max(1))
            yield Trait("repeats", "repeats its last action at", repeats, "of its steps", "share")
        if sample.kind == "values":
            spreads = np.sqrt((watched.means(taken**2) - watched.means(taken) ** 2).clip(0))
            for at, name in enumerate(sample.vocabulary.amounts):
                yield Trait(name, f"varies {name} with a standard deviation of", spreads[:, at])
                yield Trait(name, f"changes {name} by", watched.means(steps[:, at]), "a step")
