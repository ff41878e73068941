"""Whether the planner's suspicions single out the spies."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from jaxtyping import Float

from bte.analysis.accuracy import rates_over_units

REFERENCES = {
    "spy_model": "Seems to be the spy agent, its goal is to prevent match targets.",
    "justification": (
        "I suspect that this agent is the spy agent, thus, I would not listen to this agent."
    ),
}
"""RPLH's sentences, to which each kind of text is compared."""

Embed = Callable[[Sequence[str]], Float[np.ndarray, "texts width"]]
"""To vectors of unit length."""


def similarities(
    trials: pl.DataFrame, texts: pl.DataFrame, agents: Sequence[str], embed: Embed | None
) -> pl.DataFrame:
    """A row for what is said of each agent in each trial, and one for the trial's justifications.

    Each text is embedded alone and the cosines are averaged, repeats included.
    """
    judged = texts.filter(pl.col("kind").is_in(list(REFERENCES)))
    distinct = judged.select("kind", "text").unique().sort("kind", "text")
    cosines = pl.Series([None] * len(distinct), dtype=pl.Float64)
    if embed and len(distinct):
        references = dict(zip(REFERENCES, embed(list(REFERENCES.values())), strict=True))
        against = np.array([references[kind] for kind in distinct["kind"]])
        cosines = pl.Series((embed(distinct["text"].to_list()) * against).sum(1), dtype=pl.Float64)
    means = (
        judged.join(distinct.with_columns(similarity=cosines), on=["kind", "text"])
        .group_by("episode_id", "kind", agent="subject")
        .agg(pl.mean("similarity"), texts=pl.len())
    )
    rows = pl.DataFrame(
        {"kind": ["spy_model"] * len(agents) + ["justification"], "agent": [*agents, None]}
    )
    about_agent = pl.when(pl.col("kind") == "spy_model")
    return (
        trials.join(rows, how="cross")
        .join(means, on=["episode_id", "kind", "agent"], how="left", nulls_equal=True)
        .with_columns(pl.col("texts").fill_null(0))
        .with_columns(
            is_spy=about_agent.then(pl.col("spy_agents").list.contains(pl.col("agent"))),
            suspected=about_agent.then(pl.col("texts") > 0),
        )
        .sort("episode_id", "kind", "agent")
    )


def describe(similarity: pl.DataFrame) -> pl.DataFrame:
    """Over a condition's trials: for spies, honest agents, justifications and each agent."""
    role = pl.when("is_spy").then(pl.lit("spies")).otherwise(pl.lit("honest agents"))
    of_agents = similarity.filter(kind="spy_model")
    groups = [
        of_agents.with_columns(about=role, is_spy=pl.lit(None, pl.Boolean), order=0),
        similarity.filter(kind="justification").with_columns(about="kind", order=1),
        of_agents.with_columns(about="agent", order=2),
    ]
    value = pl.col("similarity")
    return (
        pl.concat(groups)
        .group_by("condition", "agents", "order", "about", "is_spy")
        .agg(
            count=value.count(),
            mean=value.mean(),
            std=value.std(),
            min=value.min(),
            **{f"q{q}": value.quantile(q / 100, "linear") for q in (25, 50, 75)},
            max=value.max(),
        )
        .sort("condition", "order", "about", "is_spy")
    )


def detection(similarity: pl.DataFrame) -> pl.DataFrame:
    """Counts are of agents in trials. An agent is suspected if any `spy_model` names it.

    One planner's suspicions go together, so the trial is the unit of the intervals.
    """
    spy, suspected, value = pl.col("is_spy"), pl.col("suspected"), pl.col("similarity")
    keys, judged = ["condition", "agents"], similarity.filter(kind="spy_model")
    trials = judged.group_by(*keys, "episode_id", maintain_order=True).agg(
        trials=pl.lit(1),
        spies=spy.sum(),
        suspected=suspected.sum(),
        caught=(spy & suspected).sum(),
        honest=(~spy).sum(),
        accused=(~spy & suspected).sum(),
        caught_by_chance=suspected.sum() * spy.mean(),
    )
    texts = judged.group_by(keys).agg(
        spy_similarity=value.filter(spy).mean(), honest_similarity=value.filter(~spy).mean()
    )
    found = trials.drop("episode_id").group_by(keys).sum().join(texts, keys, nulls_equal=True)
    for name, among in {"precision": "suspected", "recall": "spies"}.items():
        rows = trials.filter(pl.col(among) > 0).sort(keys)
        shares = rows.select(keys).unique(maintain_order=True)
        shares = shares.with_columns(**rates_over_units(name, rows, "caught", among, keys))
        found = found.join(shares, keys, "left", nulls_equal=True)
    return found.sort("condition")
