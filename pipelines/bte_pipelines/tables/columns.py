"""What a study's episodes can be grouped and compared by, and the range of what is measured."""

import polars as pl

from bte.analysis.scale import UNLIMITED, Limits
from bte_pipelines.engine import TEAMMATES, Inputs
from bte_schemas.config import MAX_TEAMMATES
from bte_schemas.tables import EPISODES, GROUP, METRICS, TRIAL_METRICS

CURVES_KEPT = 10
"""Whole curves are kept for so many episodes of each pair and split, and for every trial."""


def plain_columns(schema: pl.Schema) -> list[str]:
    """The columns of an import's source that have one plain value for each episode."""
    plain = (name for name, kind in schema.items() if not kind.is_nested() and kind != pl.Binary)
    taken = {*EPISODES.names, "source_index"}
    return [name for name in plain if name not in taken and not name.startswith("_")]


def own_columns(inputs: Inputs) -> list[str]:
    """A study's plain columns, less its source's and those that polars would read as patterns."""
    taken = {*inputs.source.schema.names, "*"}
    if "partner" in inputs.source.factors(inputs):
        taken.add("label")  # JaxAHT's name for the pair.
    plain = plain_columns(inputs.table("episodes").collect_schema())
    return [name for name in plain if name not in taken and not name.startswith("^")]


def factors_of(inputs: Inputs) -> list[str]:
    """The columns of `episodes` that it can be compared by."""
    theirs = [name for name in own_columns(inputs) if name not in {*METRICS.names, *TRIAL_METRICS}]
    # A column with a value for each episode is an ID or a measurement. A trial's has neither.
    half = inputs.record.total // 2 if inputs.has(TEAMMATES) else MAX_TEAMMATES
    levels = inputs.table("episodes").select(pl.col(name).n_unique() for name in theirs).collect()
    few = [name for name in theirs if levels[name].item() <= min(MAX_TEAMMATES, half)]
    return [*inputs.source.factors(inputs), *few]


def limits_of(inputs: Inputs) -> dict[str, Limits]:
    """What is known beforehand of the values that a metric can take."""
    game, imported = inputs.source.game(inputs), inputs.record.imported
    steps = int(inputs.has(TEAMMATES)), max(imported.longest if imported else 0, inputs.horizon)
    if inputs.has(TEAMMATES) and not (game and game.has_goal):
        # Episodes that all have one length, and no goal to end them, were cut to it.
        lengths = inputs.table("episodes").select(pl.col("length").unique()).collect()["length"]
        steps = (lengths[0], lengths[0]) if len(lengths) == 1 else steps
    return {
        "converged": (0, 1),
        "episode_return": game.return_limits if game else UNLIMITED,
        **dict.fromkeys(["length", "responses", "responses_with_plan"], steps),
    }


def with_groups(inputs: Inputs, episodes: pl.LazyFrame) -> pl.LazyFrame:
    """The episodes with the column GROUP, where the study's episodes come in groups."""
    episodes = episodes.drop(GROUP, strict=False)
    if not (column := inputs.record.group):
        return episodes
    groups = inputs.table("episodes").select(
        "episode_id", pl.col(column).cast(pl.String).alias(GROUP)
    )
    return episodes.join(groups, on="episode_id", maintain_order="left")
