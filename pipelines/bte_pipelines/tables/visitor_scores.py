"""How near each of another study's episodes and labels is to each teammate."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import polars as pl
import pyarrow as pa
import scipy

from bte.analysis import resemblance
from bte.games.tables import PlayError
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.progress import bar
from bte_pipelines.tables.encoder import mean_latents, trained_weights
from bte_pipelines.tables.episodes import logged, logged_columns
from bte_pipelines.tables.visitors import MOST_EPISODES, Visitors
from bte_schemas.errors import InputError, listed
from bte_schemas.record import UNLABELLED

_OWN_EPISODES = 100


def scored(visitors: Visitors) -> pl.DataFrame:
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
                    found["scores"] = pl.Series(
                        scipy.special.log_softmax(encoded.teammate_evidence, axis=1)
                    )
            if visitors.exact:
                log = visitors.logged(rows)
                try:
                    scores = resemblance.log_likelihoods(host.game, policies, log)
                except PlayError as error:
                    raise error.of_candidate(host.task.teammates) from error.__cause__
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


def ranked_teammates(visitors: Visitors, labels: list[pl.DataFrame]) -> pl.DataFrame:
    """A row for each label and teammate."""
    centres = cache(partial(mean_latents, visitors.host))
    return pl.concat(_ranked(visitors, episodes, centres) for episodes in labels)


def _ranked(
    visitors: Visitors, episodes: pl.DataFrame, centres: Callable[[], np.ndarray]
) -> pl.DataFrame:
    host, names, sure = visitors.host, visitors.host.task.teammates, None
    if "scores" in episodes.columns:
        scores = episodes["scores"].to_numpy()
        turns = episodes["counts"].to_numpy().sum() if visitors.exact else len(episodes)
        distance = resemblance.distance(scores.sum(0, dtype=float), turns)
        sure = resemblance.nearest_shares(scores, episodes["unit"], host.config.seed)
    else:
        distance = np.linalg.norm(centres() - episodes["latent"].to_numpy().mean(0), axis=1)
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


def own_distance(inputs: Inputs, name: str) -> float:
    """A teammate that chooses at random is at some distance even from itself."""
    game, policy = inputs.game, inputs.policy("teammates", name)
    count = -(-_OWN_EPISODES // len(inputs.task.partners))
    own = [s for s in inputs.shards() if (s.teammate, s.split, s.first) == (name, "test", 0)]
    rows = pa.concat_tables(inputs.read(s, logged_columns(game)).slice(0, count) for s in own)
    log = logged(rows, game)
    total = resemblance.log_likelihoods(game, [policy], log).sum()
    turns = resemblance.action_counts(game, log).sum()
    return float(resemblance.distance(total, turns))
