"""Recorded episodes against the roster: each label's likeliest teammates, and how well they fit."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import scipy

from bte.analysis import resemblance
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output
from bte_pipelines.report.page import publish_section
from bte_pipelines.report.placed_map import publish_map
from bte_pipelines.report.text_tables import placed_labels_table
from bte_pipelines.tables.visitor_scores import own_distance, ranked_teammates, scored
from bte_pipelines.tables.visitors import MOST_EPISODES, Visitors
from bte_schemas.tables import Row

_MOST_MAPPED = 3000
_MOST_TOLD = 30
_WELL = 0.25
"""Of the way from a teammate's own play to a blind guess."""
_NOISE = 0.02
_USUAL = 0.95


def place_episodes(inputs: Inputs, other: Inputs, output: Output) -> None:
    visitors = Visitors(inputs, other)
    episodes = scored(visitors)
    labels = episodes.sort("placed").partition_by("placed", maintain_order=True)
    ranked = ranked_teammates(visitors, labels).with_columns(
        episodes_of=pl.lit(other.name), separability=None, alike=False, near_copy=False
    )
    ranked = ranked.sort("placed", "distance", "teammate")
    nearest = ranked.group_by("placed", maintain_order=True).first()
    fits = (_fits_by_chances if visitors.exact else _fits_by_latents)(inputs, nearest, labels)
    words = pl.DataFrame(list(fits), ["fit", "verdict"], orient="row")
    nearest = nearest.hstack(words)
    ranked = ranked.join(nearest.select("placed", "fit"), "placed", maintain_order="left")
    output.publish_table("neighbours", ranked)
    notes = [*_findings(visitors, nearest.to_dicts()), *_method(visitors, len(episodes))]
    output.publish_notes(notes)
    image = None
    if visitors.encodes:
        turn = pl.int_range(pl.len()).over("placed")
        shown = episodes.sort(turn, "placed").head(_MOST_MAPPED)
        shown = shown.with_columns(episodes_of=pl.lit(other.name))
        title = f"The episodes of {other.name}"
        image = publish_map(inputs, output, shown, shown["latent"].to_numpy(), title)
    tables = [placed_labels_table(ranked)]
    publish_section(output, "place", name=other.name, notes=notes, tables=tables, image=image)


def _fits_by_chances(
    inputs: Inputs, nearest: pl.DataFrame, labels: list[pl.DataFrame]
) -> Iterator[tuple[str, str]]:
    own = {name: own_distance(inputs, name) for name in nearest["teammate"].unique()}
    for (name, far), episodes in zip(nearest["teammate", "distance"].rows(), labels, strict=True):
        blind = resemblance.blind_distance(episodes["counts"].to_numpy().sum(0))
        scale = f"its own play is at {own[name]:.2f}, and a blind guess at {blind:.2f}"
        if far <= own[name] + max(_WELL * (blind - own[name]), _NOISE):
            yield "good", f"It explains the play well ({scale})."
        elif far < blind:
            yield "partial", f"It explains only part of the play ({scale})."
        else:
            yield "poor", f"No teammate explains the play, so the roster lacks its like ({scale})."


def _fits_by_latents(
    inputs: Inputs, nearest: pl.DataFrame, labels: list[pl.DataFrame]
) -> Iterator[tuple[str, str]]:
    """Whether the episodes lie as near to the roster's as its held-out ones do."""
    most = -(-4 * _MOST_MAPPED // len(inputs.task.pairs))
    rows = inputs.table("latents").filter(pl.col("episode_index") < most)
    train, test = (
        np.array(rows.filter(split=split).collect()["latent"].to_list())
        for split in ("train", "test")
    )
    tree = scipy.spatial.KDTree(np.nan_to_num(train))
    reach = np.quantile(tree.query(np.nan_to_num(test))[0], _USUAL)
    for episodes in labels:
        within = (tree.query(np.nan_to_num(episodes["latent"].to_numpy()))[0] <= reach).mean()
        # Of a few episodes, chance alone can leave several outside.
        hits, count = round(within * len(episodes)), len(episodes)
        plausible = within > 0.5 and scipy.special.bdtr(hits, count, _USUAL) > 0.01
        fit = "good" if within >= 0.8 or plausible else "partial" if within >= 0.4 else "poor"
        told = f"{within:.0%} of its episodes lie among the roster's, against {_USUAL:.0%} of those"
        yield fit, f"{told} held out{', so the roster lacks its like' * (fit == 'poor')}."


def _findings(visitors: Visitors, nearest: list[Row]) -> Iterator[str]:
    for row in nearest[:_MOST_TOLD]:
        units = visitors.other.record.group or "episode"
        sure = row["nearest_share"]
        how_sure = "" if sure is None else f", and nearest in {sure:.0%} of resamples by {units}"
        yield (
            f"{row['placed']} ({row['n']:,} episodes): {row['teammate']} is at "
            f"{row['distance']:.2f}{how_sure or ', the nearest'}. {row['verdict']}"
        )
    if nearest[_MOST_TOLD:]:
        yield f"The table `neighbours` has {len(nearest) - _MOST_TOLD:,} more labels."


def _method(visitors: Visitors, count: int) -> Iterator[str]:
    if visitors.exact:
        yield (
            "A distance is 1 less the typical chance that the teammate gave to each recorded "
            "action. A blind guess knows only how often each action was taken."
        )
    else:
        yield (
            "These come from the encoder, as the policies' chances or the actions are not known. "
            "It can miss a difference that no two teammates have."
        )
    if not visitors.by_name:
        yield "The observations' names differ, so they were matched in order."
    if not visitors.encodes:
        yield "There is no map, as the encoder reads what the partner saw, which was not recorded."
    if count < (total := visitors.other.record.total):
        yield (
            f"{count:,} of {total:,} episodes were used: those whose observations this game could "
            f"give, up to about {MOST_EPISODES:,} of each label."
        )
