"""Reasons not to trust a study's map, each with what to change. They come before its findings."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from bte.statistics import summarise
from bte_pipelines.job import Job
from bte_pipelines.stages.train import trained_weights

_CLEARLY = 1.96
_FAR_UNDER = 2 / 3
_NOTHING_LEFT_TO_GAIN = 0.98
_LEAST_CONSISTENCY = 3.0


def pooled_accuracy(job: Job, view: str) -> Mapping[str, Any]:
    """Over all pairs, of `accuracy`, `baseline` or `ceiling`."""
    return summarise(job.table(view).collect(), "test")["all_pairs"]


def found_behaviour(job: Job) -> bool:
    """Without labels: whether one half of a held-out episode says anything of the other."""
    return bool(trained_weights(job)["consistency"] > _LEAST_CONSISTENCY)


def cautions(job: Job) -> list[str]:
    if job.recipe.labels:
        ours, simple = pooled_accuracy(job, "accuracy"), pooled_accuracy(job, "baseline")
        fault = ", and ".join(_shortfalls(job, ours, simple))
        # The baseline reads observations too.
        seen_in_observations = simple["accuracy_low"] > ours["accuracy"]
    else:
        fault = "" if found_behaviour(job) else "found no behaviour that lasts through an episode"
        seen_in_observations = True
    return (
        [f"Caution: the encoder {fault}. {_remedies(job, seen_in_observations)}"] if fault else []
    )


def _shortfalls(job: Job, ours: Mapping[str, Any], simple: Mapping[str, Any]) -> Iterator[str]:
    best = 1.0 if job.record.imported else pooled_accuracy(job, "ceiling")["accuracy"]
    accuracy, other = ours["accuracy"], simple["accuracy"]
    error = math.sqrt(sum(s["accuracy"] * (1 - s["accuracy"]) / s["n"] for s in (ours, simple)))
    if ours["accuracy_low"] <= ours["chance"]:
        yield f"is not clearly above chance ({accuracy:.1%} against {ours['chance']:.1%})"
    elif accuracy - other <= _CLEARLY * error and accuracy < max(
        _NOTHING_LEFT_TO_GAIN * best, other
    ):
        how = "is under" if other - accuracy > _CLEARLY * error else "is not clearly above"
        yield f"{how} a simple baseline ({accuracy:.1%} against {other:.1%})"
    if not job.record.imported and ours["accuracy_high"] < _FAR_UNDER * best:
        yield f"is far under the ceiling ({accuracy:.1%} against {best:.1%})"


def _remedies(job: Job, seen_in_observations: bool) -> str:
    recipe, imported = job.recipe, job.record.imported
    changes = {
        "set train.recipe=fast": recipe.name != "fast",
        f"raise train.max_steps from {recipe.max_steps}": recipe.max_steps < job.task.longest,
        "leave train.epochs unset": recipe.name == "fast" and job.config.train.epochs,
        "set train.reads=actions": recipe.name == "fast"
        and recipe.reads != "actions"
        and job.task.actions.seats,
        "set train.reads=observations": imported
        and recipe.reads == "actions"
        and seen_in_observations,
        "import more episodes" if imported else "raise episodes.train and episodes.test": True,
    }
    apt = ", or ".join(change for change, applies in changes.items() if applies)
    return f"The map may miss real differences: {apt}."
