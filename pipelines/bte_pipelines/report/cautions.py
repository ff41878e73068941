"""Reasons not to trust a study's map, each with what to change. They come before its findings."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
import scipy

from bte.analysis.accuracy import above_chance, hit_counts, share_of_ceiling, summarise
from bte_pipelines.engine.capabilities import CHANCES, RECORDED
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.accuracy import pooled_accuracy
from bte_pipelines.tables.columns import with_groups
from bte_pipelines.tables.encoder import trained_weights
from bte_schemas.tables import GROUP, Row

_MOST_JUDGED = 20_000
_FAR_UNDER = 2 / 3
_NOTHING_LEFT_TO_GAIN = 0.98
_LEAST_CONSISTENCY = 3.0


def found_behaviour(inputs: Inputs) -> bool:
    """Without labels: whether one half of a held-out episode says anything of the other."""
    return bool(trained_weights(inputs)["consistency"] > _LEAST_CONSISTENCY)


def tells_teammates_apart(inputs: Inputs) -> bool:
    """Whether the distances between teammates are more than noise."""
    if inputs.has(CHANCES):
        return True
    pools = (
        pooled_accuracy(inputs, "accuracy") if inputs.recipe.labels else _by_nearest_mean(inputs)
    )
    return above_chance(pools.get("teammate_only", pools["all_pairs"]))


def _by_nearest_mean(inputs: Inputs) -> dict[str, Row]:
    """The test accuracy of naming the teammate whose mean train latent is nearest."""
    latents = inputs.table("latents").filter(
        pl.col("episode_index") <= _MOST_JUDGED // len(inputs.task.pairs)
    )
    train, test = (latents.filter(split=split).collect() for split in ("train", "test"))
    known = train.group_by("teammate").agg("latent").sort("teammate")
    centres = [np.mean(some, 0) for some in known["latent"].to_list()]
    nearest = scipy.spatial.distance.cdist(test["latent"].to_list(), centres).argmin(1)
    guesses = test.with_columns(predicted_teammate=known["teammate"].gather(nearest))
    return summarise(hit_counts(with_groups(inputs, guesses.lazy())), "test")


def cautions(inputs: Inputs) -> list[str]:
    return [*_shared_groups(inputs), *_weak_encoder(inputs)]


def _shared_groups(inputs: Inputs) -> Iterator[str]:
    if not (inputs.record.group and inputs.recipe.labels):
        return
    groups = with_groups(inputs, inputs.table("episodes").select("episode_id", "split")).group_by(
        GROUP
    )
    tested = pl.col("split") == "test"
    if count := groups.agg(both=tested.any() & ~tested.all()).collect()["both"].sum():
        yield (
            f"Caution: {count} values of {inputs.record.group} have episodes both in and out of "
            "the test split, so the accuracy may come from recognising those and not the class. "
            "Import again, without a split column."
        )


def _weak_encoder(inputs: Inputs) -> list[str]:
    if inputs.recipe.labels:
        ours, simple = (pooled_accuracy(inputs, v)["all_pairs"] for v in ("accuracy", "baseline"))
        fault = ", and ".join(_shortfalls(inputs, ours, simple))
        # The baseline reads observations too.
        seen_in_observations = simple["accuracy_low"] > ours["accuracy"]
    else:
        fault = (
            "" if found_behaviour(inputs) else "found no behaviour that lasts through an episode"
        )
        seen_in_observations = True
    return (
        [f"Caution: the encoder {fault}. {_remedies(inputs, seen_in_observations)}"]
        if fault
        else []
    )


def _shortfalls(inputs: Inputs, ours: Row, simple: Row) -> Iterator[str]:
    exact = pooled_accuracy(inputs, "ceiling")["all_pairs"] if inputs.has(CHANCES) else None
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


def _remedies(inputs: Inputs, seen_in_observations: bool) -> str:
    recipe, imported = inputs.recipe, inputs.has(RECORDED)
    more = f"values of {inputs.record.group}" if inputs.record.group else "episodes"
    changes = {
        "set train.recipe=fast": recipe.name != "fast",
        f"raise train.max_steps from {recipe.max_steps}": recipe.max_steps < inputs.task.longest,
        "leave train.epochs unset": recipe.name == "fast" and inputs.config.train.epochs,
        "set train.reads=actions": recipe.name == "fast"
        and recipe.reads != "actions"
        and inputs.task.actions.seats,
        "set train.reads=observations": imported
        and recipe.reads == "actions"
        and seen_in_observations,
        f"import more {more}" if imported else "raise episodes.train and episodes.test": True,
    }
    apt = ", or ".join(change for change, applies in changes.items() if applies)
    return f"The map may miss real differences: {apt}."
