"""Reasons not to trust a study's map, each with what to change. They come before its findings."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

from bte.analysis.accuracy import above_chance, hit_counts, share_of_ceiling, summarise
from bte_pipelines.engine.inputs import Job
from bte_pipelines.stages.train import trained_weights
from bte_pipelines.tables.accuracy import pooled_accuracy
from bte_schemas.tables import GROUP

_MOST_JUDGED = 20_000
_FAR_UNDER = 2 / 3
_NOTHING_LEFT_TO_GAIN = 0.98
_LEAST_CONSISTENCY = 3.0


def found_behaviour(job: Job) -> bool:
    """Without labels: whether one half of a held-out episode says anything of the other."""
    return bool(trained_weights(job)["consistency"] > _LEAST_CONSISTENCY)


def tells_teammates_apart(job: Job) -> bool:
    """Whether the distances between teammates are more than noise."""
    if not job.record.imported:
        return True
    pools = pooled_accuracy(job, "accuracy") if job.recipe.labels else _by_nearest_mean(job)
    return above_chance(pools.get("teammate_only", pools["all_pairs"]))


def _by_nearest_mean(job: Job) -> dict[str, dict[str, Any]]:
    """The test accuracy of naming the teammate whose mean train latent is nearest."""
    latents = job.table("latents").filter(
        pl.col("episode_index") <= _MOST_JUDGED // len(job.task.pairs)
    )
    train, test = (latents.filter(split=split).collect() for split in ("train", "test"))
    known = train.group_by("teammate").agg("latent").sort("teammate")
    centres = [np.mean(some, 0) for some in known["latent"].to_list()]
    nearest = cdist(test["latent"].to_list(), centres).argmin(1)
    guesses = test.with_columns(predicted_teammate=known["teammate"].gather(nearest))
    return summarise(hit_counts(job.with_groups(guesses.lazy())), "test")


def cautions(job: Job) -> list[str]:
    return [*_shared_groups(job), *_weak_encoder(job)]


def _shared_groups(job: Job) -> Iterator[str]:
    if not (job.record.group and job.recipe.labels):
        return
    groups = job.with_groups(job.table("episodes").select("episode_id", "split")).group_by(GROUP)
    tested = pl.col("split") == "test"
    if count := groups.agg(both=tested.any() & ~tested.all()).collect()["both"].sum():
        yield (
            f"Caution: {count} values of {job.record.group} have episodes both in and out of the "
            "test split, so the accuracy may come from recognising those and not the class. "
            "Import again, without a split column."
        )


def _weak_encoder(job: Job) -> list[str]:
    if job.recipe.labels:
        ours, simple = (pooled_accuracy(job, v)["all_pairs"] for v in ("accuracy", "baseline"))
        fault = ", and ".join(_shortfalls(job, ours, simple))
        # The baseline reads observations too.
        seen_in_observations = simple["accuracy_low"] > ours["accuracy"]
    else:
        fault = "" if found_behaviour(job) else "found no behaviour that lasts through an episode"
        seen_in_observations = True
    return (
        [f"Caution: the encoder {fault}. {_remedies(job, seen_in_observations)}"] if fault else []
    )


def _shortfalls(job: Job, ours: dict[str, Any], simple: dict[str, Any]) -> Iterator[str]:
    exact = None if job.record.imported else pooled_accuracy(job, "ceiling")["all_pairs"]
    best = exact["accuracy"] if exact else 1.0
    accuracy, other, chance = ours["accuracy"], simple["accuracy"], ours["chance"]
    lower, higher = sorted((ours, simple), key=lambda pool: pool["accuracy"])
    margin = math.hypot(
        lower["accuracy_high"] - lower["accuracy"], higher["accuracy"] - higher["accuracy_low"]
    )
    if not above_chance(ours):
        yield f"is not clearly above chance ({accuracy:.1%} against {chance:.1%})"
    elif accuracy - other <= margin and accuracy < max(_NOTHING_LEFT_TO_GAIN * best, other):
        how = "is under" if other - accuracy > margin else "is not clearly above"
        yield f"{how} a simple baseline ({accuracy:.1%} against {other:.1%})"
    if (
        exact
        and above_chance(exact)
        and share_of_ceiling(ours["accuracy_high"], chance, best) < _FAR_UNDER
    ):
        yield f"is far under the ceiling ({accuracy:.1%} against {best:.1%})"


def _remedies(job: Job, seen_in_observations: bool) -> str:
    recipe, imported = job.recipe, job.record.imported
    more = f"values of {job.record.group}" if job.record.group else "episodes"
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
        f"import more {more}" if imported else "raise episodes.train and episodes.test": True,
    }
    apt = ", or ".join(change for change, applies in changes.items() if applies)
    return f"The map may miss real differences: {apt}."
