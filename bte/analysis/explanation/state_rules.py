"""Findings about the states in which two sides choose differently."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bte.analysis.explanation.checking import Ratio, difference, separation
from bte.analysis.explanation.choices import Choices
from bte.analysis.explanation.rules import Rule, Search, all_met, concentration_gain, squared_gain
from bte.analysis.explanation.sample import Sample
from bte.analysis.explanation.wording import Finding, conditions_in_words, figures

_MOST_RULES = 3
_LEAST_EFFECT = 0.02
_LEAST_SHARE_OF_FIRST = 0.1
_EXPLAINS_MOST = 0.7
_LEAST_ROOM = 0.2
_WITHOUT_THE_CHOICE = 0.85
"""What a rule is worth that says where they differ, and not how."""
_SELDOM, _NEVER_THERE = 0.02, 0.5
"""What a rule is worth about states that one of the two hardly ever reaches."""
_ELSEWHERE = 0.5
"""A rule about where they disagree is worth telling if they do so this much less elsewhere."""


@dataclass(frozen=True)
class StateRules:
    sample: Sample
    choices: Choices
    names: Sequence[str]

    def candidates(self) -> Iterator[Finding]:
        """Each is measured on the held-out episodes, and suggested by the others."""
        choices, kept = self.choices, self._searched
        if not (kept.any() and choices.lead.any()):
            return
        search = Search(choices.features[kept])
        # An episode that is stuck for long must not outweigh the others.
        scale = 1 / np.sqrt(self.sample.watched.lengths[self._episode][kept, None])
        lead, weights = choices.lead[kept] * scale, choices.weight[kept, None] * scale
        # Where both would take a choice anyway, neither can take it more.
        room = 1 - choices.expected[:, kept].min(0) * (self.sample.kind == "choices")
        room = room if choices.exact else room.clip(_LEAST_ROOM)
        first, explained, seen = 0.0, 0.0, list[np.ndarray]()
        for _ in range(_MOST_RULES):
            rule = search.best(lead, weights * room, squared_gain, _noise(lead, weights))
            if rule.gain <= _LEAST_SHARE_OF_FIRST * (first := first or rule.gain):
                break
            inside = all_met(rule.conditions, search.features)
            sign = float(np.sign(lead[inside, rule.signal].sum()))
            share = (
                sign
                * choices.lead[kept][inside, rule.signal].sum()
                / max(choices.apart[kept].sum(), 1e-9)
            )
            explained = max(explained, share)
            if not any((inside & other).sum() > 0.8 * (inside | other).sum() for other in seen):
                yield self._of_choice(rule, sign)
            seen.append(inside)
            lead[inside] = self._unexplained(lead[inside], weights[inside], rule.signal, sign)
        if explained < _EXPLAINS_MOST:
            apart = choices.apart[kept, None] * scale
            if (whole := apart.sum()) > 0:
                gain = concentration_gain(whole, weights.sum())
                rule = search.best(apart, weights, gain, (apart**2).sum() / whole)
                yield self._of_disagreement(rule)

    def overall(self) -> Finding:
        return self._of_disagreement(Rule([], 0, 0))

    def _unexplained(
        self, lead: np.ndarray, weights: np.ndarray, choice: int, sign: float
    ) -> np.ndarray:
        if not self.choices.exact:
            return np.asarray(lead - weights * lead.sum(0) / weights.sum())
        # What one takes more, the other takes in its place, and that is the same difference.
        share = (sign * lead[:, choice]).clip(0) / (abs(lead).sum(1) / 2).clip(1e-12)
        return np.asarray(lead * (1 - share[:, None]))

    def _of_choice(self, rule: Rule, sign: float) -> Finding:
        choices, words = self.choices, self.sample.vocabulary.actions
        inside = all_met(rule.conditions, choices.features) & ~self._searched
        checked = difference(*self._rates(rule.signal, inside), sign)
        lead = self._ratio(choices.lead[:, rule.signal], choices.weight, inside)
        adjusted = difference(lead, lead.nothing(), sign)
        large = abs(adjusted.effect) >= _LEAST_EFFECT
        checked = checked._replace(p_value=max(checked.p_value, adjusted.p_value) if large else 1)
        discrete, order = self.sample.kind == "choices", slice(None, None, int(sign) or 1)
        more, less = self.names[order]
        high, low = figures(checked.value, checked.versus, share=discrete)[order]
        text = (
            f"{more} {words[rule.signal]} {high}{' of the time' * discrete}, against "
            f"{low} for {less}"
        )
        searched = all_met(rule.conditions, choices.features) & self._searched
        leads = sign * choices.lead[searched].sum(0)
        if discrete and leads.min() < -0.6 * leads[rule.signal]:
            rates = [rate.value for rate in self._rates(int(leads.argmin()), inside)]
            low, high = figures(*rates, share=True)[order]
            text += f", which instead {words[int(leads.argmin())]} ({high} against {low})"
        surprises = (choices.taken - choices.expected.mean(0))[:, rule.signal]
        share = (
            sign
            * choices.lead[inside, rule.signal].sum()
            / max(choices.apart[~self._searched].sum(), 1e-9)
        )
        strength = max(sign * self._separation(surprises * inside), share * choices.exact)
        one_sided = choices.exact and not self._both_reach(inside)
        if one_sided and rule.conditions:
            strength *= _NEVER_THERE
        named = [self.sample.feature_names[c.feature] for c in rule.conditions] or [
            words[rule.signal]
        ]
        if one_sided:
            absent = self.names[int(self.sample.side[self._episode][inside].mean() < 0.5)]
            text += f". {absent} is seldom or never there itself"
        text = f"When {self._when(rule, inside)}, {text}." if rule.conditions else f"{text}."
        return Finding("choice", list(dict.fromkeys(named)), text, checked, strength)

    def _of_disagreement(self, rule: Rule) -> Finding:
        choices, held_out = self.choices, ~self._searched
        inside = all_met(rule.conditions, choices.features) & held_out
        there, elsewhere = (
            self._ratio(choices.apart, choices.weight, s) for s in (inside, held_out & ~inside)
        )
        alone = difference(there, there.nothing(), 1)
        checked = difference(there, elsewhere, 1) if rule.conditions else alone
        worthwhile = elsewhere.value < _ELSEWHERE * there.value and there.value >= _LEAST_EFFECT
        checked = checked._replace(p_value=max(checked.p_value, alone.p_value) if worthwhile else 1)
        discrete = self.sample.kind == "choices"
        cap = 1 if discrete else np.inf
        high, low = figures(*np.clip([there.value, elsewhere.value], 0, cap), share=discrete)
        high = high if choices.exact else f"an estimated {high}"
        text = (
            f"choose differently {high} of the time"
            if discrete
            else f"act {high} standard deviations apart"
        )
        text = f"{' and '.join(self.names)} {text}"
        if rule.conditions:
            text = f"When {self._when(rule, inside)}, {text}, against {low} otherwise"
        if choices.exact:
            share = choices.apart[inside].sum() / max(choices.apart[held_out].sum(), 1e-9)
            strength = (
                _WITHOUT_THE_CHOICE
                * share
                * (1 - elsewhere.value / max(there.value, 1e-9))
                * bool(rule.conditions)
            )
        else:
            signs = np.where(self.sample.side[self._episode] == 0, 1, -1)
            strength = self._separation(choices.apart * signs * inside) * (
                1 if rule.conditions else 0.5
            )
        named = [self.sample.feature_names[condition.feature] for condition in rule.conditions]
        return Finding("states", list(dict.fromkeys(named)), f"{text}.", checked, strength)

    def _both_reach(self, inside: np.ndarray) -> bool:
        sides = np.bincount(self.sample.side[self._episode][inside], minlength=2)
        return bool(sides.min() >= _SELDOM * sides.sum())

    def _when(self, rule: Rule, inside: np.ndarray) -> str:
        share = inside.sum() / max((~self._searched).sum(), 1)
        words = conditions_in_words(rule.conditions, self.sample, self.choices.features)
        return f"{words} ({share:.{int(share < 0.01)}%} of steps)"

    def _rates(self, choice: int, inside: np.ndarray) -> tuple[Ratio, Ratio]:
        """The policies' chances in the same states, or else what each side did in its own."""
        choices, side, ones = self.choices, self.sample.side[self._episode], np.ones(len(inside))
        first, second = (
            self._ratio(choices.expected[own, :, choice], ones, inside)
            if choices.exact
            else self._ratio(choices.taken[:, choice], ones, inside & (side == own))
            for own in (0, 1)
        )
        return first, second

    def _ratio(self, values: np.ndarray, weights: np.ndarray, steps: np.ndarray) -> Ratio:
        return Ratio.of(
            self._totals(values * steps), self._totals(weights * steps), self.sample.unit
        )

    def _separation(self, by_step: np.ndarray) -> float:
        sides = (self.sample.held_out & (self.sample.side == own) for own in (0, 1))
        return separation(self._totals(by_step).round(9), *sides)

    def _totals(self, by_step: np.ndarray) -> np.ndarray:
        return np.bincount(self._episode, by_step, len(self.sample.side))

    @cached_property
    def _episode(self) -> np.ndarray:
        return self.sample.watched.episode[self.choices.steps]

    @cached_property
    def _searched(self) -> np.ndarray:
        return ~self.sample.held_out[self._episode]


def _noise(signal: np.ndarray, weights: np.ndarray) -> float:
    return float((signal**2).sum(0).max() / weights.sum())
