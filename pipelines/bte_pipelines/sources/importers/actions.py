"""Recorded actions, kept as given: whole numbers as `actions`, and others as `action_values`."""

import numpy as np
import polars as pl
import pyarrow as pa

from bte_pipelines.sources.importers.precision import fits_float32
from bte_schemas.errors import InputError
from bte_schemas.record import ActionLayout

COLUMNS = ("actions", "action_values")
MAX_NUMBERS_A_STEP = 1024
_MOST_CHOICES = 256
_INTEGERS = {pl.Int8: 2**7, pl.Int16: 2**15, pl.Int32: 2**31}


def with_stored_actions(rows: pl.DataFrame, source: str) -> pl.DataFrame:
    """Each has a step axis and a seat axis, and `action_values` one for a seat's numbers."""
    found = [_stored(rows[name], source) for name in COLUMNS if name in rows.columns]
    stored = [column for column in found if column is not None]
    if len({column.name for column in stored}) < len(stored):
        raise InputError(f"{source} has both `action_values` and continuous `actions`. Keep one.")
    return rows.drop(COLUMNS, strict=False).with_columns(stored)


def action_layout(episodes: pl.LazyFrame) -> ActionLayout:
    """The layout of the column that the encoder reads: `action_values` where there are both."""
    for name in [name for name in COLUMNS[::-1] if name in episodes.collect_schema()]:
        steps = pl.col(name).explode()
        taken = steps.explode().drop_nulls()
        kinds = (taken.list.len() if name == "action_values" else taken).unique().sort()
        seats, found = (
            episodes.select(seats=steps.list.len().max(), kinds=kinds.implode()).collect().row(0)
        )
        if found and name == "action_values":
            return ActionLayout(seats=seats, values=found[-1])
        if found:
            return ActionLayout(seats=seats, choices=found if len(found) <= _MOST_CHOICES else ())
    return ActionLayout()


def _stored(column: pl.Series, source: str) -> pl.Series | None:
    """The column as it is stored, or None if it holds no action at all."""
    name, leaves, sizes = column.name, column, []
    while isinstance(leaves.dtype, pl.List | pl.Array):
        leaves = leaves.drop_nulls().cast(pl.List(leaves.dtype.inner))
        sizes.append(leaves.list.len())
        leaves = leaves.filter(sizes[-1] > 0).explode()
    if not leaves.count():
        return None
    if not 1 <= len(sizes) <= 3 or not (leaves.dtype.is_numeric() or leaves.dtype == pl.Boolean):
        raise InputError(
            f"`{name}` in {source} is {column.dtype}. For each step give a number, a list of "
            "numbers, or such a list for each seat. Mend or rename it."
        )
    numbers = leaves.cast(pl.Float64).fill_nan(None).drop_nulls().to_numpy()
    largest = float(abs(numbers).max(initial=0))
    discrete = name == "actions" and len(sizes) < 3 and largest < 2**31 and not (numbers % 1).any()
    if largest > np.finfo(np.float32).max:
        raise InputError(f"`{name}` in {source} holds infinity or a number too large for 32 bits.")
    if np.prod([max(size) for size in sizes[1:]]) > MAX_NUMBERS_A_STEP:
        raise InputError(
            f"`{name}` in {source} is over the limit of {MAX_NUMBERS_A_STEP:,} numbers a step."
        )
    if not discrete and len(sizes) > 1 and sizes[-1].n_unique() > 1:
        raise InputError(
            f"`{name}` in {source} has vectors of mixed lengths. Pad the shorter ones with NaN."
        )
    kind: pl.DataType = pl.Float32() if fits_float32(numbers) else pl.Float64()
    if discrete:
        kind = next(integer() for integer, limit in _INTEGERS.items() if largest < limit)
    for _ in sizes:
        kind = pl.List(kind)
    # NaN is a seat that did not act, and only a cast to integers can fail on it.
    column = column.cast(kind, strict=False)
    for _ in range((2 if discrete else 3) - len(sizes)):
        column = _with_an_axis_in_each_step(column)
    return column.alias(COLUMNS[not discrete])


def _with_an_axis_in_each_step(column: pl.Series) -> pl.Series:
    episodes = column.rechunk().to_arrow()
    steps = pa.LargeListArray.from_arrays(np.arange(len(episodes.values) + 1), episodes.values)
    offsets = episodes.offsets.to_numpy()
    return pl.Series(pa.LargeListArray.from_arrays(offsets, steps, mask=episodes.is_null()))
