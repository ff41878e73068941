"""Bringing a part's columns by step to the lake's shapes, and cutting its episodes into windows."""

from dataclasses import replace

import numpy as np
import polars as pl

from bte.encoder.sequences import places_within
from bte_pipelines.sources.importers import actions
from bte_pipelines.sources.importers.columns import TRUNCATED, giving_way
from bte_pipelines.sources.importers.endings import cut_at_endings
from bte_pipelines.sources.importers.part import Part, by_episode
from bte_schemas.errors import InputError

BY_STEP = (*actions.COLUMNS, "rewards")
_PASSED_ON: dict[str, tuple[pl.DataType, str]] = {
    "episode_id": (pl.String(), "one text or number for each episode"),
    "episode_return": (pl.Float64(), "one number for each episode"),
    "terminated": (pl.Boolean(), "true or false for each episode"),
    "rewards": (pl.List(pl.Float64), "a number for each step, or one for each agent at each step"),
}


def tidied(part: Part) -> Part:
    part = cut_at_endings(part)
    columns = _in_our_shapes(part.columns)
    for name in _PASSED_ON.keys() & set(columns.columns):
        kind, meaning = _PASSED_ON[name]
        try:
            columns = columns.cast({name: kind})
        except pl.exceptions.PolarsError:
            raise InputError(
                f"`{name}` in {part.origin} must be {meaning}. Mend or rename it."
            ) from None
    part = _with_steps_counted(replace(part, columns=columns))
    if "rewards" in columns.columns:
        known = pl.col("rewards").list.drop_nulls()
        total = pl.when(known.list.len() > 0).then(known.list.sum())
        given = ["episode_return"] * ("episode_return" in columns.columns)
        columns = part.columns.with_columns(episode_return=pl.coalesce(*given, total))
        return replace(part, columns=columns)
    return part


def _in_our_shapes(columns: pl.DataFrame) -> pl.DataFrame:
    columns = columns.with_columns(
        # Parquet has no type for a duration, and would keep a bare count of some unit.
        pl.col(pl.Duration).dt.total_seconds(fractional=True),
        pl.col(pl.Categorical, pl.Enum).cast(pl.String),
    )
    for name in {*BY_STEP, "terminated", TRUNCATED} & set(columns.columns):
        columns = columns.with_columns(columns[name].cast(_as_lists(columns.schema[name])))
    for name in (name for name in ("terminated", TRUNCATED) if columns.schema.get(name) == pl.List):
        last = columns[name].list.last()
        each = last.cast(pl.List(pl.Boolean)).list.all() if last.dtype == pl.List else last
        columns = columns.with_columns(each)
    if columns.schema.get("episode_return") in (pl.List, pl.Array):
        each = columns["episode_return"].cast(pl.List(pl.Float64))
        columns = columns.with_columns(each.list.mean(), agent_returns=each)
    kind = columns.schema.get("rewards")
    if (
        isinstance(kind, pl.List)
        and isinstance(kind.inner, pl.List)
        and kind.inner.inner.is_numeric()
    ):
        each = columns["rewards"].cast(pl.List(pl.List(pl.Float64)))
        columns = columns.with_columns(each.list.eval(pl.element().list.mean()))
        if each.explode().list.len().max() != 1 and "agent_rewards" not in columns.columns:
            columns = columns.with_columns(agent_rewards=each)
    elif kind and kind.is_numeric():  # One reward for a whole episode is its return.
        taken = "episode_return" in columns.columns
        name = giving_way("rewards", columns.columns) if taken else "episode_return"
        columns = columns.rename({"rewards": name})
    return columns


def _as_lists(kind: pl.DataType) -> pl.DataType:
    nested = isinstance(kind, pl.List | pl.Array)
    return pl.List(_as_lists(kind.inner)) if nested else kind  # type: ignore[attr-defined]


def _with_steps_counted(part: Part) -> Part:
    """Where every episode has one observation more than it has actions, that is its final one."""
    counts = {
        name: part.columns[name].list.len()
        for name in BY_STEP
        if part.columns.schema.get(name) == pl.List and part.columns[name].count()
    }
    one_fewer = [(count == part.lengths - 1).all() for count in counts.values()]
    if part.final is None and one_fewer and all(one_fewer):
        part = part.with_last_as_final()
    for name, count in counts.items():
        what = name if name == "rewards" else "actions"
        part.origin.refuse_any(
            count != pl.Series(part.lengths), f"has another number of {what} than of steps"
        )
    return part


def in_windows(part: Part, steps: int) -> tuple[Part, np.ndarray]:
    """Its episodes as windows, with each one's episode. An episode's last can be shorter."""
    counts = -(-part.lengths // steps)
    episode, place = np.repeat(np.arange(len(counts)), counts), places_within(counts)
    lengths = np.minimum(part.lengths[episode] - place * steps, steps)
    last, columns = place == counts[episode] - 1, []
    for column in part.columns:
        if column.dtype == pl.List and (column.list.len() == part.lengths).all():
            flat = column.drop_nulls().explode()
            sizes = lengths * column.is_not_null().to_numpy()[episode]
            cut = by_episode(flat, sizes).alias(column.name)
            columns.append(pl.select(pl.when(pl.Series(sizes > 0)).then(cut)).to_series())
        else:
            columns.append(column.gather(episode))
    following = part.frames[np.cumsum(lengths).clip(0, len(part.frames) - 1)]
    if part.final is None:
        final = np.where(last[:, None], np.nan, following)
    else:
        final = np.where(last[:, None], part.final[episode], following)
    return replace(part, lengths=lengths, columns=pl.DataFrame(columns), final=final), episode
