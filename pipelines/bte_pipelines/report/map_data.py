"""The map's points, and all that the page can colour them by."""

from collections.abc import Sequence

import polars as pl

from bte.figures.colours import CATEGORIES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.columns import own_columns
from bte_pipelines.tables.encoder import judged
from bte_schemas.tables import PAIR, Row

_MOST_OWN_COLUMNS = 40
_LONGEST_VALUE = 60


def by_cluster(inputs: Inputs, points: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The points with their cluster's name as their `teammate`, and all those names."""
    named = pl.format("cluster {}", "cluster")
    clusters = inputs.table("clusters").select("episode_id", teammate=named)
    points = (
        points.lazy().drop("teammate").join(clusters, "episode_id", maintain_order="left").collect()
    )
    return points, inputs.table("cluster_summary").select(named).collect().to_series().to_list()


def map_data(inputs: Inputs, points: pl.DataFrame) -> Row:
    """The first of its columns is the one that the filters go by."""
    own = own_columns(inputs)[:_MOST_OWN_COLUMNS]
    facts = (
        inputs.table("episodes")
        .filter(judged(inputs))
        .select(
            "episode_id",
            *PAIR,
            "length",
            "episode_return",
            "terminated",
            "split",
            *(pl.col(name).alias(f"_{at}") for at, name in enumerate(own)),
        )
    )
    rows = points.lazy().join(facts, "episode_id", maintain_order="left").collect()
    goal = not inputs.task.game or inputs.task.game.has_goal
    columns = {} if inputs.recipe.labels else {"cluster": by_cluster(inputs, rows)[0]["teammate"]}
    columns |= {
        name: rows[name] for name in ["teammate", "partner"][: 1 if inputs.task.own_pairs else 2]
    }
    columns |= {"return": rows["episode_return"], "length": rows["length"], "split": rows["split"]}
    if goal:
        columns["outcome"] = rows["terminated"].replace_strict(
            {True: "finished", False: "timed out"}, default=None, return_dtype=pl.String
        )
    if inputs.recipe.labels:
        columns["whom the encoder named"] = rows["predicted_teammate"]
    columns |= {
        f"{name} (imported)" if name in columns else name: rows[f"_{at}"]
        for at, name in enumerate(own)
        if not rows[f"_{at}"].cast(pl.String).equals(rows["teammate"])
    }
    first, *others = (
        _column(name, values, inputs.task.teammates)
        for name, values in columns.items()
        if name in ("teammate", "cluster") or values.drop_nulls().n_unique() > 1
    )
    return {
        "ids": rows["episode_id"].to_list(),
        **{axis: rows[axis].round(6).to_list() for axis in "xy"},
        "columns": [first, *(column for column in others if len(column.get("levels", "ab")) > 1)],
    }


def _column(name: str, values: pl.Series, teammates: Sequence[str]) -> Row:
    amounts = name in ("return", "length") or values.n_unique() > len(CATEGORIES) // 2
    amounts |= values.dtype.is_float() and bool((values % 1).sum())
    if values.dtype.is_numeric() and amounts:
        numbers = (
            values.cast(pl.Float64).to_frame("x").select(pl.when(pl.col("x").is_finite()).then("x"))
        )
        return {"name": name, "values": numbers["x"].round_sig_figs(7).to_list()}
    text = values.cast(pl.String)
    text = text if name in ("teammate", "whom the encoder named") else text.str.head(_LONGEST_VALUE)
    # A teammate has the same colour here as in the figures.
    known = text.drop_nulls().unique().to_list()
    levels = (
        list(teammates)
        if set(known) <= set(teammates)
        else sorted(
            known, key=lambda x: (len(x) * (name == "cluster" or values.dtype.is_numeric()), x)
        )
    )
    return {
        "name": name,
        "levels": levels,
        "values": text.cast(pl.Enum(levels)).to_physical().to_list(),
    }
