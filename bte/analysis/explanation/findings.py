"""What holds up of all the candidates: between two sides, or of each against all the others."""

from collections.abc import Iterator, Sequence

import numpy as np

from bte.analysis.explanation.checking import LEVELS
from bte.analysis.explanation.choices import Choices
from bte.analysis.explanation.sample import Sample
from bte.analysis.explanation.state_rules import StateRules
from bte.analysis.explanation.traits import Traits
from bte.analysis.explanation.wording import Finding
from bte.analysis.significance import holm

_MOST_FINDINGS = 6


def differences(sample: Sample, choices: Choices, names: Sequence[str]) -> list[Finding]:
    """The strongest first. Each one's p-value allows for all that were checked."""
    if choices.exact and not choices.lead.any():
        return []  # Whatever else differs between their episodes is luck.
    rules = StateRules(sample, choices, names)
    found = _corrected([*Traits(sample).candidates(names), *rules.candidates()])
    kept = [finding for finding in found if finding.checked.p_value < LEVELS[choices.exact]]
    # That they differ everywhere goes without saying, beside anything else.
    kept = [finding for finding in kept if finding.features] or kept
    if choices.exact and not kept and (overall := rules.overall()).checked.p_value < LEVELS[True]:
        return [overall]
    # Of two that are as strong, a deed says more than a rule.
    return sorted(kept, key=lambda finding: -round(finding.strength, 2))[:_MOST_FINDINGS]


def distinctions(sample: Sample, count: int) -> Iterator[Finding | None]:
    """For each side, the trait that best sets it apart from all the others, if one holds up."""
    traits, searched = Traits(sample, with_choices=True), ~sample.held_out
    values, side = traits.values[searched], sample.side[searched]
    sums, sizes = np.zeros((count, values.shape[1])), np.bincount(side, minlength=count)[:, None]
    np.add.at(sums, side, values)
    leads = sums / sizes.clip(1) - (sums.sum(0) - sums) / (len(side) - sizes).clip(1)
    scores = leads / values.std(0).clip(1e-12) * traits.weights
    # Of alternatives, the one that it takes says more than one that it does not.
    scores = np.where([bool(trait.family) for trait in traits.every], scores, abs(scores))
    candidates = []
    for own, at in enumerate(scores.argmax(1).tolist()):
        checked = traits.checked(at, sample.side == own, sample.side != own, leads[own, at])
        clause, others = traits.clause(at, checked.value, checked.versus)
        text = f"{clause}, against {others} for the others."
        candidates.append(
            Finding("episode", [traits.every[at].name], text, checked, scores[own, at])
        )
    return (
        found if found.checked.p_value < LEVELS[False] else None for found in _corrected(candidates)
    )


def _corrected(candidates: list[Finding]) -> list[Finding]:
    adjusted = holm(np.array([finding.checked.p_value for finding in candidates]))
    return [
        finding._replace(checked=finding.checked._replace(p_value=float(p_value)))
        for finding, p_value in zip(candidates, adjusted, strict=True)
    ]
