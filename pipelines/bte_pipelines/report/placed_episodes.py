"""Recorded episodes against the roster: each label's likeliest teammates, and how well they fit."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa
from scipy.spatial import KDTree
from scipy.special import log_softmax

from bte.analysis import resemblance
from bte.games.tables import PlayError
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output
from bte_pipelines.progress import bar
from bte_pipelines.report.page import publish_section
from bte_pipelines.report.placed_map import publish_map
from bte_pipelines.report.text_tables import placed_labels_table
from bte_pipelines.tables.encoder import mean_latents, trained_weights
from bte_pipelines.tables.episodes import logged, logged_columns
from bte_pipelines.tables.visitors import MOST_EPISODES, Visitors
from bte_schemas.errors import InputError, UserCodeError, listed
from bte_schemas.record import UNLABELLED
from bte_schemas.tables import Row

_MOST_MAPPED = 3000
_MOST_TOLD = 30
_OWN_EPISODES = 100
_WELL = 0.25
"""Of the way from a teammate's own play to a blind guess."""
_NOISE = 0.02
_USUAL = 0.95


def place_episodes(inputs: Inputs, other: Inputs, output: Output) -> None:
    visitors = Visitors(inputs, other)
    episodes = _scored(visitors)
    labels = episodes.sort("placed").partition_by("placed", maintain_order=True)
    ranked = pl.concat(_ranked(visitors, some) for some in labels).with_columns(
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
    images = {}
    if visitors.encodes:
        turn = pl.int_range(pl.len()).over("placed")
        shown = episodes.sort(turn, "placed").head(_MOST_MAPPED)
        shown = shown.with_columns(episodes_of=pl.lit(other.name))
        title = f"The episodes of {other.name}"
        images = publish_map(inputs, output, shown, shown["latent"].to_numpy(), title)
    tables = [placed_labels_table(ranked)]
    publish_section(output, "place", name=other.name, notes=notes, tables=tables, images=images)


def _scored(visitors: Visitors) -> pl.DataFrame:
    """A row for each episode, with its `scores` under the teammates and its `latent`, if any."""
    from bte.encoder.building import build_encoder

    host, other, parts = visitors.host, visitors.other, []
    encoder, weights = build_encoder(host.recipe, host.task), trained_weights(host)
    policies = [host.policy("teammates", name) for name in host.task.teammates * visitors.exact]
    with bar("place", other.record.total, "episodes") as advance:
        for rows in _joined(visitors.parts()):
            found = {"unit": pl.Series(rows[other.record.group or "episode_id"]).cast(pl.String)}
            if visitors.encodes:
                encoded = encoder.encode(weights, visitors.sequences(rows))
                found["latent"] = pl.Series(encoded.latents)
                found["named"] = pl.Series(host.task.places[0][encoded.predictions])
                if host.recipe.labels and encoded.teammate_evidence is not None:
                    found["scores"] = pl.Series(log_softmax(encoded.teammate_evidence, axis=1))
            if visitors.exact:
                log = visitors.logged(rows)
                try:
                    scores = resemblance.log_likelihoods(host.game, policies, log)
                except PlayError as error:
                    who = host.task.teammates[error.candidate]
                    raise UserCodeError(
                        f"Asked what it would have done, {who} {error.fault}."
                    ) from error.__cause__
                found["scores"] = pl.Series(scores)
                found["counts"] = pl.Series(resemblance.action_counts(host.game, log))
            who_played = pl.DataFrame(rows.select(["episode_id", "teammate", "partner"]))
            label = pl.col("teammate").replace(UNLABELLED, other.name)
            parts.append(who_played.with_columns(placed=label, **found))
            advance(len(rows))
    # Matched by name, the rest are another layout's. Matched in order, any could be misread.
    if not parts or (visitors.tally[False] > visitors.tally[True] / 10 and not visitors.by_name):
        raise InputError(
            f"{visitors.tally[False]:,} episodes of study {other.name!r} have observations that "
            f"{host.record.game_name} could not give. Is it of another game or layout? Its numbers "
            f"must be, by name or in order: {listed(host.record.obs.names, 20)}."
        )
    return pl.concat(parts)


def _joined(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """A label can have a few episodes, and each call of a policy or the encoder has its cost."""
    held: list[pa.Table] = []
    for part in parts:
        held.append(part)
        if sum(rows.nbytes for rows in held) > 16 << 20 or sum(map(len, held)) > MOST_EPISODES:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)


def _ranked(visitors: Visitors, episodes: pl.DataFrame) -> pl.DataFrame:
    host, names, sure = visitors.host, visitors.host.task.teammates, None
    if "scores" in episodes.columns:
        scores = episodes["scores"].to_numpy()
        turns = episodes["counts"].to_numpy().sum() if visitors.exact else len(episodes)
        distance = resemblance.distance(scores.sum(0, dtype=float), turns)
        sure = resemblance.nearest_shares(scores, episodes["unit"], host.config.seed)
    else:
        distance = np.linalg.norm(
            mean_latents(host) - episodes["latent"].to_numpy().mean(0), axis=1
        )
    named = None
    if visitors.encodes and host.recipe.labels:
        named = np.bincount(episodes["named"], minlength=len(names)) / len(episodes)
    return pl.DataFrame({"teammate": names, "distance": distance}).with_columns(
        placed=pl.lit(episodes["placed"][0]),
        n=len(episodes),
        named_share=pl.Series(
            named if named is not None else [None] * len(names), dtype=pl.Float64
        ),
        nearest_share=pl.Series(
            sure if sure is not None else [None] * len(names), dtype=pl.Float64
        ),
    )


def _fits_by_chances(
    inputs: Inputs, nearest: pl.DataFrame, labels: list[pl.DataFrame]
) -> Iterator[tuple[str, str]]:
    own = {name: _own_distance(inputs, name) for name in nearest["teammate"].unique()}
    for (name, far), episodes in zip(nearest["teammate", "distance"].rows(), labels, strict=True):
        blind = resemblance.blind_distance(episodes["counts"].to_numpy().sum(0))
        scale = f"its own play is at {own[name]:.2f}, and a blind guess at {blind:.2f}"
        if far <= own[name] + max(_WELL * (blind - own[name]), _NOISE):
            yield "good", f"It explains the play well ({scale})."
        elif far < blind:
            yield "partial", f"It explains only part of the play ({scale})."
        else:
            yield "poor", f"No teammate explains the play, so the roster lacks its like ({scale})."


def _own_distance(inputs: Inputs, name: str) -> float:
    """A teammate that chooses at random is at some distance even from itself."""
    game, policy = inputs.game, inputs.policy("teammates", name)
    count = -(-_OWN_EPISODES // len(inputs.task.partners))
    own = [s for s in inputs.shards() if (s.teammate, s.split, s.first) == (name, "test", 0)]
    rows = pa.concat_tables(inputs.read(s, logged_columns(game)).slice(0, count) for s in own)
    log = logged(rows, game)
    total = resemblance.log_likelihoods(game, [policy], log).sum()
    turns = resemblance.action_counts(game, log).sum()
    return float(resemblance.distance(total, turns))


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
    tree = KDTree(np.nan_to_num(train))
    reach = np.quantile(tree.query(np.nan_to_num(test))[0], _USUAL)
    for episodes in labels:
        within = (tree.query(np.nan_to_num(episodes["latent"].to_numpy()))[0] <= reach).mean()
        fit = "good" if within >= 0.8 else "partial" if within >= 0.4 else "poor"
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
