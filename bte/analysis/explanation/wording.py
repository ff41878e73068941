"""Findings, and the numbers and conditions in their sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bte.analysis.explanation.checking import Checked
from bte.analysis.explanation.rules import Condition
from bte.analysis.explanation.sample import STEP, Sample


class Finding(NamedTuple):
    kind: str
    features: list[str]
    text: str
    checked: Checked
    strength: float
    """From 0 to 1: how well it tells the two apart, or how much of their disagreement it is."""


def figures(*values: float, share: bool) -> list[str]:
    """With digits enough to tell them apart."""
    if share:
        return [f"{value:z.{int(0 < np.ptp(values) < 0.02)}%}" for value in values]
    scale = np.ptp(values) or max(map(abs, values)) or 1
    digits = int(np.clip(1 - np.floor(np.log10(scale)), 0, 12))
    digits += digits == 0 and scale < 30
    return [f"{value:z,.{digits}f}" for value in values]


def conditions_in_words(
    conditions: Sequence[Condition], sample: Sample, features: np.ndarray
) -> str:
    return " and ".join(_in_words(condition, sample, features) for condition in conditions)


def _in_words(condition: Condition, sample: Sample, features: np.ndarray) -> str:
    feature, above, threshold = condition
    if feature < len(sample.situations):
        return sample.situations[feature].holds if above else sample.situations[feature].fails
    if feature == len(sample.situations):
        return f"it is {'at or past' if above else 'before'} {STEP} {threshold + 1:,.0f}"
    name, values = sample.feature_names[feature], features[:, feature]
    if len(met := np.unique(values[condition.met(features)])) == 1:
        return f"{name} is {met[0]:.10g}"
    if above and not (values % 1 > 0).any():
        return f"{name} is at least {threshold + 1:.0f}"
    return f"{name} is {'above' if above else 'at most'} {threshold:z.10g}"
