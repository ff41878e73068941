"""Episodes whose flags end them before their arrays do."""

from dataclasses import replace

import numpy as np
import polars as pl

from bte_pipelines.sources.importers.columns import TRUNCATED
from bte_pipelines.sources.importers.part import Part


def cut_at_endings(part: Part) -> Part:
    """What follows an ending is padding, or the final observation. Another episode is refused."""
    given = (column for column in part.columns if column.name in ("terminated", TRUNCATED))
    flags = [each for each in map(_by_step, given) if each is not None]
    if not flags:
        return part
    counts = flags[0].list.len().fill_null(0).to_numpy().astype(int)
    # Otherwise they are not by step, as a flag for each agent is not.
    if not np.isin(part.lengths - counts, (0, 1)).all():
        return part
    firsts = (
        f.list.eval(pl.element().arg_true()).list.first().alias(str(n)) for n, f in enumerate(flags)
    )
    steps = (
        (pl.DataFrame(list(firsts)).min_horizontal() + 1).fill_null(2**31).to_numpy().astype(int)
    )
    if not (early := steps < counts).any():
        return part
    steps, frames, offsets = np.minimum(steps, counts), part.frames, part.offsets
    held = np.any([f.list.sum().to_numpy() == counts - steps + 1 for f in flags], 0)
    for number in np.flatnonzero(early & ~held):
        rest = np.nan_to_num(frames[offsets[number] + steps[number] + 1 : offsets[number + 1]])
        if len(rest) and (rest.any() if len(rest) == 1 else (rest != rest[0]).any()):
            raise part.origin.refusal(
                int(number),
                f"is done at step {steps[number]}, and goes on. Give `lengths` if the rest is "
                "padding, or join the rows as (all steps, width) if it is further episodes",
            )
    # One row after the ending is the final observation, as in PyMARL. Of more, none is known to be.
    known = (part.lengths == counts + 1) | (early & (part.lengths == steps + 1))
    final = np.where(
        known[:, None], frames[(offsets[:-1] + steps).clip(0, len(frames) - 1)], np.nan
    )
    kept = np.arange(len(frames)) < np.repeat(offsets[:-1] + steps, part.lengths)
    columns = part.columns.with_columns(
        pl.lit(c).list.head(pl.lit(pl.Series(steps)))
        for c in part.columns
        if c.dtype == pl.List and (c.list.len() == counts).all()
    )
    final = final if part.final is None else part.final
    return replace(part, frames=frames[kept], lengths=steps, columns=columns, final=final)


def _by_step(flags: pl.Series) -> pl.Series | None:
    """A step ends the episode when it does for every agent."""
    if flags.dtype != pl.List:
        return None
    try:
        if flags.dtype.inner == pl.List:  # type: ignore[attr-defined]
            return flags.cast(pl.List(pl.List(pl.Boolean))).list.eval(pl.element().list.all())
        return flags.cast(pl.List(pl.Boolean))
    except pl.exceptions.PolarsError:
        return None
