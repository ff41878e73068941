"""The findings of a study of teammates, in a few plain sentences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from bte.analysis.accuracy import above_chance, share_of_ceiling
from bte.analysis.pairs import mismatch_cost
from bte_pipelines.engine.capabilities import CHANCES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.likeness_sentences import alike, apart
from bte_pipelines.report.text_table import decimals, estimate
from bte_pipelines.report.text_tables import line_ups, partner_words
from bte_pipelines.tables.accuracy import pooled_accuracy
from bte_pipelines.tables.distances import distance_matrix
from bte_schemas.errors import listed
from bte_schemas.record import StudyRecord

_ENOUGH_COVERAGE = 0.8
_LEAST_COVERAGE_GAIN = 0.1


Findings = dict[str, list[str]]
"""Each question, and its answer in a few sentences."""


def of_pairs(inputs: Inputs) -> Findings:
    return {
        "What kinds of play are there?": [] if inputs.recipe.labels else [*_clustering(inputs)],
        "Who is alike?": [*alike(inputs), *_coverage(inputs)],
        "Who stands apart?": [*apart(inputs)],
        "What does a mismatch cost?": [*_mismatch(inputs)],
        "What do they return?": [] if inputs.task.own_pairs else [*_returns(inputs)],
        "How well are they told apart?" if inputs.recipe.labels else "What does this rest on?": [
            *(_naming(inputs) if inputs.recipe.labels else ()),
            *_limits(inputs),
        ],
    }


def _limits(inputs: Inputs) -> Iterator[str]:
    if (steps := inputs.recipe.max_steps) < inputs.task.longest:
        yield f"The encoder reads only the first {steps:,} steps of up to {inputs.task.longest:,}."
    if (
        inputs.recipe.reads == "actions"
        and inputs.task.actions.seats > 1
        and not inputs.task.paired
    ):
        yield "The latents, and all that rests on them, describe the first seat alone."
    if not inputs.has(CHANCES) and len(inputs.task.pairs) > 1:
        how = "learned" if inputs.distance_kind == "learned" else "between mean latents"
        yield (
            f"{_why_inexact(inputs)}, so there is no ceiling on the accuracy"
            + (f", and distances are {how}, not exact." if len(inputs.task.teammates) > 1 else ".")
        )
    yield from (s for s in duplicates(inputs.record) if not s.startswith("Teammates"))


def _coverage(inputs: Inputs) -> Iterator[str]:
    enough = inputs.table("coverage").filter(pl.col("coverage") >= _ENOUGH_COVERAGE).collect()
    for few in enough.head(1).to_dicts():
        if few["coverage"] - few["random_coverage"] >= _LEAST_COVERAGE_GAIN:
            yield (
                f"{few['k']} of the {len(distance_matrix(inputs)[0])} teammates cover "
                f"{few['coverage']:.0%} of the roster's behaviour, where a random {few['k']} cover "
                f"{few['random_coverage']:z.0%}."
            )


def _mismatch(inputs: Inputs) -> Iterator[str]:
    if not len(audit := inputs.table("audit").collect()):
        return
    each = audit.group_by("teammate").agg(pl.mean("own_return", "other_return"))
    own, other = each.select(pl.mean("own_return", "other_return")).row(0)
    partner, pairs = partner_words(inputs.record)[0], inputs.table("pairs").collect()
    cost = mismatch_cost(pairs.join(each, "teammate", "semi"))
    costs = f"a mismatch costs {estimate(cost, 'cost', decimals(cost, 'cost'))}"
    if inputs.record.cross_play:
        yield f"Teammates return {own:.3g} in self-play, {other:.3g} in cross-play: {costs}."
    else:
        yield (
            f"Teammates return {own:.3g} with their own {partner}, {other:.3g} with others: "
            f"{costs}."
        )
    worst = audit.sort("gain", "teammate", "partner").row(0, named=True)
    if worst["gain"] < 0:
        whose = (
            f"the best response to {worst['partner']}"
            if inputs.record.has_best_responses
            else worst["partner"]
        )
        change = estimate(worst, "gain", decimals(worst, "gain"))
        yield (
            f"The worst is {worst['teammate']} with {whose}, which changes its return by {change}."
        )
    beaten = audit.filter("significant")["teammate"].unique(maintain_order=True).to_list()
    if inputs.record.cross_play:
        who = f"{listed(beaten or ['No teammate'])} {'do' if beaten[1:] else 'does'}"
        yield f"{who} significantly better with another than in self-play."
    elif beaten:
        yield f"Another's {partner} does significantly better with {listed(beaten)}."
    else:
        yield f"No teammate does significantly better with another's {partner}."


def _why_inexact(inputs: Inputs) -> str:
    record, game = inputs.record, inputs.task.game
    if not game:
        return "Imported episodes come without policies"
    if game.continuous:
        return "Continuous actions have no chances to compare"
    silent = {n for role, n in record.players if not record.policies[role][n].gives_chances}
    return f"The chances of {listed(sorted(silent))} are not known"


def _returns(inputs: Inputs) -> Iterator[str]:
    """Where no partner is a teammate's own, there is no mismatch to speak of."""
    pairs = (
        inputs.table("pairs")
        .sort("mean_return", "teammate", "partner")
        .drop_nulls("mean_return")
        .collect()
        .to_dicts()
    )
    if not pairs:
        return
    low, high = (
        estimate(row, "mean_return")
        + f" for {row['teammate']}" * (len(pairs) > 1)
        + f" with {row['partner']}" * inputs.task.paired
        for row in (pairs[0], pairs[-1])
    )
    yield f"Mean returns run from {low} to {high}." if pairs[1:] else f"The mean return is {low}."


def _naming(inputs: Inputs) -> Iterator[str]:
    whole, simple = (
        pooled_accuracy(inputs, view)["all_pairs"] for view in ("accuracy", "baseline")
    )
    named, accuracy, chance = (
        "pair" if inputs.task.paired else "class",
        whole["accuracy"],
        whole["chance"],
    )
    read = "actions" if inputs.recipe.reads == "actions" else "teammate's observations alone"
    over = (
        f", over {whole['groups']} values of {inputs.record.group}" if inputs.record.group else ""
    )
    verdict = f" That is no better than always naming the commonest {named}."
    if accuracy > chance:
        verdict = "" if above_chance(whole) else verdict.replace("no better", "not clearly better")
    yield (
        f"From the {read}, the encoder names the {named} in {accuracy:.1%} of test episodes (95% "
        f"interval {whole['accuracy_low']:.1%} to {whole['accuracy_high']:.1%}{over}; chance is "
        f"{chance:.1%}).{verdict} A baseline, logistic regression on episode summaries, scores "
        f"{simple['accuracy']:.1%}."
    )
    if inputs.has(CHANCES):
        best = pooled_accuracy(inputs, "ceiling")["all_pairs"]
        said = (
            "Knowing the policies and seeing the actions, the best possible is "
            f"{best['accuracy']:.1%}"
        )
        if above_chance(best):
            share = min(max(share_of_ceiling(accuracy, chance, best["accuracy"]), 0), 1)
            yield f"{said}. The encoder gets {share:.0%} of the way from chance to that ceiling."
        else:
            yield f"{said}, which is not clearly above chance either."


def _clustering(inputs: Inputs) -> Iterator[str]:
    sizes = inputs.table("cluster_summary").collect()["n"]
    if len(sizes) == 1:
        yield "The episodes form one cluster: no clear gap parts them."
        return
    shares = [f"{size / sum(sizes):.0%}" for size in sizes]
    yield f"The episodes form {len(sizes)} clusters, which hold {listed(shares)}."
    for factor, agreement in line_ups(inputs.table("cluster_labels").collect())[:1]:
        yield (
            f"Of the labels, they line up best with {factor}: an adjusted Rand index of "
            f"{agreement:z.2f}, where 1 is the same grouping and 0 is chance."
        )


def duplicates(record: StudyRecord) -> Iterator[str]:
    """A sentence for each policy that plays under two names, which no classifier can tell apart."""
    for role, entries in record.policies.items():
        selected = record.partners if role == "partners" else record.config.names
        for names in _grouped({n: e.digest for n, e in entries.items() if n in selected}):
            who = "The best responses to" if role == "best_responses" else role.capitalize()
            yield f"{who} {' and '.join(names)} are one policy, so they cannot be told apart."


def _grouped(digests: Mapping[str, str]) -> list[list[str]]:
    by_digest = defaultdict(list)
    for name, digest in sorted(digests.items()):
        by_digest[digest].append(name)
    return [names for names in by_digest.values() if len(names) > 1]
