"""Who is alike and who stands apart, in a few plain sentences."""

from collections.abc import Iterator

import polars as pl

from bte.analysis.intervals import wilson
from bte.analysis.likeness import ALIKE_DISTANCE
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.cautions import tells_teammates_apart
from bte_schemas.config import MAX_TEAMMATES
from bte_schemas.errors import listed
from bte_schemas.tables import Row

_MOST_GROUPS_TOLD = 3


def alike(inputs: Inputs) -> Iterator[str]:
    distances = inputs.table("distances").collect()
    others, exact = distances.filter(pl.col("teammate") < pl.col("other")), distances["exact"].all()
    several_seats = inputs.recipe.reads == "actions" and inputs.task.actions.seats > 1
    members = distances.filter("alike").group_by("teammate").agg(pl.col("other").sort())["other"]
    groups = sorted({tuple(group) for group in members if len(group) > 1})
    for group in groups[:_MOST_GROUPS_TOLD]:
        learned = f" by the encoder{' from the first seat' * several_seats}, and may be near copies"
        how = ", even from their actions" if exact else learned
        yield (
            f"{listed(group, MAX_TEAMMATES if len(groups) == 1 else 6)} cannot be told apart{how}."
        )
    if more := groups[_MOST_GROUPS_TOLD:]:
        yield f"The table `distances` has {len(more):,} more such groups."
    if not (len(others) and tells_teammates_apart(inputs)):
        return
    distinct = others.filter(~pl.col("alike")).sort("separability", "distance", nulls_last=True)
    for row in distinct.head(1).to_dicts():
        if inputs.distance_kind == "mean-latent":
            yield (
                f"The nearest are {row['teammate']} and {row['other']}, whose mean latents are "
                f"{row['distance']:.2f} apart."
            )
            return
        opening = (
            "Of the rest, the" if groups else f"{'No two teammates are the same. ' * exact}The"
        )
        yield (
            f"{opening} hardest to tell apart are {row['teammate']} and {row['other']}"
            f"{_told_apart(inputs, row)}. Their distance is {row['distance']:.2f}, where "
            "0 is always the same choice and 1 never."
        )
    near = distinct.filter("exact", pl.col("distance") <= ALIKE_DISTANCE).sort("distance")
    if pairs := [f"{a} with {b}" for a, b, *_ in near.rows()]:
        yield f"Near copies, within a distance of {ALIKE_DISTANCE}: {listed(pairs, 4)}."


def apart(inputs: Inputs) -> Iterator[str]:
    others = inputs.table("distances").filter(pl.col("teammate") != pl.col("other")).collect()
    nearest = others.sort("distance", "teammate", "other").unique(
        "teammate", keep="first", maintain_order=True
    )
    if len(nearest) < 3 or not tells_teammates_apart(inputs) or nearest["alike"][-1]:
        return
    row, usual = nearest.row(-1, named=True), nearest.select(pl.median("distance")).item()
    yield (
        f"{row['teammate']} is the most distinct. Even its nearest, {row['other']}, is "
        f"{row['distance']:.2f} away, where the median teammate's nearest is {usual:.2f} away"
        f"{_told_apart(inputs, row, briefly=True)}."
    )


def _told_apart(inputs: Inputs, row: Row, briefly: bool = False) -> str:
    if row["separability"] is None:
        return ""
    names = [row["teammate"], row["other"]]
    own = pl.col("partner").is_in(names) if inputs.task.own_pairs else pl.lit(True)
    tested = inputs.table("episodes").filter(pl.col("teammate").is_in(names), own, split="test")
    # The units are counted as if each gave one yes or no, which errs on the wide side.
    count = tested.select(pl.n_unique(inputs.record.group or "episode_id")).collect().item()
    _, low, high = pl.select(
        wilson("share", pl.lit(row["separability"] * count), pl.lit(count))
    ).row(0)
    ends = f" [{low:.0%}, {high:.0%}]" if count else ""
    if briefly:
        return f". The two are told apart in {row['separability']:.0%}{ends} of episodes"
    judge = "one episode's actions pick" if row["exact"] else "from one episode, the encoder picks"
    return (
        f": {judge} the right one of the two {row['separability']:.0%}{ends} of the time, and "
        "chance 50%"
    )
