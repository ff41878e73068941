"""A study's findings in a few plain sentences."""

from collections.abc import Iterator, Sequence

import polars as pl

from bte.compare.bootstrap import ALPHA
from bte_pipelines.cautions import cautions, pooled_accuracy
from bte_pipelines.comparison_text import who_played
from bte_pipelines.findings import line_ups
from bte_pipelines.job import Job
from bte_pipelines.roster import duplicates

_ENOUGH_COVERAGE = 0.8
_MOST_NAMED = 6


def of_pairs(job: Job) -> Iterator[str]:
    yield from cautions(job)
    yield from _naming(job) if job.recipe.labels else _clustering(job)
    if (steps := job.recipe.max_steps) < job.task.longest:
        yield f"The encoder reads only the first {steps:,} steps of up to {job.task.longest:,}."
    if job.recipe.reads == "actions" and job.task.actions.seats > 1 and not job.task.paired:
        yield "The latents, and all that rests on them, describe the first seat alone."
    if job.record.imported:
        how = "learned" if job.distance_kind == "learned" else "between mean latents"
        yield (
            "Imported episodes come without policies, so there is no ceiling"
            + (f", and distances are {how}, not exact." if len(job.task.teammates) > 1 else ".")
        )
    yield from _alike(
        job.table("distances").collect(),
        job.recipe.reads == "actions" and job.task.actions.seats > 1,
    )
    yield from (s for s in duplicates(job.record) if not s.startswith("Teammates"))
    enough = job.table("coverage").filter(pl.col("coverage") >= _ENOUGH_COVERAGE).collect()
    if len(enough) > 1:
        yield (
            f"{enough['k'][0]} of the {enough['k'][-1]} teammates cover "
            f"{enough['coverage'][0]:.0%} of the roster's behaviour."
        )
    if len(audit := job.table("audit").collect()):
        own, other = audit.select(pl.mean("own_return", "other_return")).row(0)
        yield f"Teammates return {own:.3g} with their own best response, {other:.3g} with others."
        beaten = audit.filter("significant")["teammate"].unique(maintain_order=True).to_list()
        yield (
            f"Another's best response does significantly better with {_listed(beaten)}."
            if beaten
            else "No teammate does significantly better with another's best response."
        )


def of_trials(job: Job) -> Iterator[str]:
    yield who_played(job.record)
    outcomes = job.table("metrics").group_by("outcome").len().sort("outcome").collect().rows()
    yield f"Trials: {', '.join(f'{n} {outcome}'.replace('_', ' ') for outcome, n in outcomes)}."
    steps, planned = (
        job.table("metrics").select(pl.sum("responses", "responses_with_plan")).collect().row(0)
    )
    if planned < steps:
        yield f"{steps - planned} of {steps} steps failed: no legal plan was found."
    result = job.result("compare/condition")
    if result.table_urls("conditions"):
        effort = result.scan("conditions").filter(
            pl.col("scope") != "converged only", metric="responses"
        )
        if (ranked := effort.sort("mean").collect())["mean"].n_unique() > 1:
            (quick, few), (slow, many) = ranked.select("level", "mean")[[0, -1]].rows()
            yield (
                f"{quick} takes the fewest responses, {few:.1f}, and {slow} the most, {many:.1f}, "
                f"with an unfinished trial counted as {job.horizon}."
            )
        if len(tests := result.scan("contrasts").drop_nulls("p_holm").collect()):
            clear = (tests["p_holm"] < ALPHA).sum()
            yield f"{clear} of {len(tests)} contrasts are significant after Holm's correction."
    caught, suspected, spies = (
        job.table("detection")
        .filter(pl.col("suspected") > 0)
        .select(pl.sum("caught", "suspected", "spies"))
        .collect()
        .row(0)
    )
    if suspected:
        yield (
            f"Where planners keep suspicions, they named {caught} of {spies} spies, and "
            f"{suspected - caught} honest agents."
        )


def _naming(job: Job) -> Iterator[str]:
    whole, named = pooled_accuracy(job, "accuracy"), "pair" if job.task.paired else "class"
    read = "actions" if job.recipe.reads == "actions" else "teammate's observations alone"
    yield (
        f"From the {read}, the encoder names the {named} in {whole['accuracy']:.1%} of test "
        f"episodes (95% interval {whole['accuracy_low']:.1%} to {whole['accuracy_high']:.1%}; "
        f"chance is {whole['chance']:.1%}). A baseline, logistic regression on episode summaries, "
        f"scores {pooled_accuracy(job, 'baseline')['accuracy']:.1%}."
    )
    if not job.record.imported and (best := pooled_accuracy(job, "ceiling")["accuracy"]):
        yield (
            f"Knowing the policies and seeing the actions, the best possible is {best:.1%}. "
            f"The encoder reaches {whole['accuracy'] / best:.0%} of that ceiling."
        )


def _clustering(job: Job) -> Iterator[str]:
    sizes = job.table("cluster_summary").collect()["n"]
    if len(sizes) == 1:
        yield "Without labels, the episodes form one cluster: no clear gap parts them."
        return
    shares = [f"{size / sum(sizes):.0%}" for size in sizes]
    yield f"Without labels, the episodes form {len(sizes)} clusters, which hold {_listed(shares)}."
    for factor, agreement in line_ups(job.table("cluster_labels").collect())[:1]:
        yield (
            f"Of the labels, they line up best with {factor}: an adjusted Rand index of "
            f"{agreement:z.2f}, where 1 is the same grouping and 0 is chance."
        )


def _alike(distances: pl.DataFrame, several_seats: bool) -> Iterator[str]:
    exact = distances["exact"].all()
    members = distances.filter("alike").group_by("teammate").agg(pl.col("other").sort())["other"]
    groups = sorted({tuple(group) for group in members if len(group) > 1})
    for group in groups:
        learned = f" by the encoder{' from the first seat' * several_seats}, and may be near copies"
        how = ", even from their actions" if exact else learned
        yield f"{_listed(group, len(group))} cannot be told apart{how}."
    others = distances.filter(pl.col("teammate") < pl.col("other")).drop_nulls("separability")
    if len(others) and not groups:
        first, second, _, separability, *_ = others.sort("separability").row(0)
        judge = "one episode's actions pick" if exact else "from one episode, the encoder picks"
        yield (
            f"{'No two teammates are the same. ' * exact}The hardest to tell apart are {first} and "
            f"{second}: {judge} the right one of the two {separability:.0%} of the time."
        )


def _listed(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    *shown, last = [*names[:most], f"{len(names) - most} more"] if len(names) > most else names
    return f"{', '.join(shown)} and {last}" if shown else last
