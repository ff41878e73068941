"""Which episodes of an import go together, and which are held out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
import scipy

from bte.analysis.compare.roles import nested_in
from bte.seeding import stream
from bte_pipelines.tables.columns import plain_columns
from bte_schemas.config import SPLITS

CLASS = ["teammate", "partner"]
_SHARES = {"test": 0.2, "val": 0.1}
_MOST_CLASSES = 0.51
_UNIT = "_unit"


def nested_group(rows: pl.DataFrame) -> str | None:
    """A column whose values each stay in one class. The encoder could learn those instead."""
    if rows.n_unique(CLASS) < 2:
        return None
    whole = [name for name in plain_columns(rows.schema) if not rows[name].has_nulls()]
    return next(iter(nested_in(rows, CLASS, whole, _MOST_CLASSES)), None)


def split(
    rows: pl.DataFrame, units: Sequence[str], seed: int, learn_labels: bool
) -> tuple[pl.DataFrame, bool]:
    """The rows with a `split` that parts no value of `units`, and whether labels can be tested."""
    if not units and min(rows.group_by(CLASS).len()["len"]) >= len(SPLITS):
        return _with_splits(rows, seed), learn_labels
    unit = units[0] if len(units) == 1 else _UNIT
    if unit == _UNIT:
        rows = rows.with_columns(_linked(rows, units).alias(unit))
    parted = with_whole_groups_split(rows, unit, seed)
    classes, tested = rows.n_unique(CLASS), parted.filter(split="test").n_unique(CLASS)
    if learn_labels and 2 * tested >= classes and tested >= min(classes, 2):
        return parted.drop(_UNIT, strict=False), True
    # Without labels to learn, whole classes can be held out.
    as_one = with_whole_groups_split(rows.with_columns(teammate=0, partner=0), unit, seed)
    return rows.drop(_UNIT, strict=False).with_columns(as_one["split"]), False


def _linked(rows: pl.DataFrame, units: Sequence[str]) -> pl.Series:
    """A number for each episode, the same for all that a chain of shared values joins."""
    edges, nodes = [], len(rows)
    for unit in units:
        values = rows[unit].cast(pl.String).fill_null("").rank("dense").to_numpy().astype(int)
        edges.append([np.arange(len(rows)), nodes + values - 1])
        nodes += values.max()
    ends = np.hstack([np.empty((2, 0), int), *edges])
    graph = scipy.sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes))
    return pl.Series(
        scipy.sparse.csgraph.connected_components(graph, directed=False)[1][: len(rows)]
    )


def _with_splits(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """A seeded 70/10/20 split within each class."""
    splits, placed = np.full(len(rows), "train"), rows.select(*CLASS, at=pl.int_range(pl.len()))
    for teammate, partner, members in placed.group_by(CLASS).agg("at").iter_rows():
        order = np.random.default_rng(stream(seed, "split", teammate, partner)).permutation(members)
        for split, share in _SHARES.items():
            taken, order = np.split(order, [max(round(share * len(members)), 1)])
            splits[taken] = split
    return rows.with_columns(split=pl.Series(splits))


def with_whole_groups_split(rows: pl.DataFrame, group: str, seed: int) -> pl.DataFrame:
    """About 70/10/20 of each class's groups, and always one of them to train on."""
    name, classes = pl.col(group).cast(pl.String), pl.struct(CLASS).rank("dense")
    members = rows.select(name=name, classes=classes).unique().group_by("name").agg("classes")
    members = members.sort("name")
    order = np.random.default_rng(stream(seed, "split", group)).permutation(len(members))
    classes_of: dict[str, list[int]] = dict(members[order].rows())
    total = Counter(c for some in classes_of.values() for c in some)
    training, splits = total.copy(), {}
    for split, share in _SHARES.items():
        wanted = {c: max(round(share * n), 1) for c, n in total.items()}
        for value, some in classes_of.items():
            needed = 2 * sum(wanted[c] > 0 for c in some) >= len(some)
            if value not in splits and needed and all(training[c] > 1 for c in some):
                splits[value] = split
                training.subtract(some)
                wanted |= {c: wanted[c] - 1 for c in some}
    chosen = name.replace_strict(splits, default="train") if splits else pl.lit("train")
    return rows.with_columns(split=chosen)


def taking_turns(rows: pl.DataFrame, group: str) -> pl.DataFrame:
    """Ordered so that the first episodes of a class, which serve as its sample, span its groups."""
    return rows.sort(pl.int_range(pl.len()).over(*CLASS, group), maintain_order=True)


def parted_groups(rows: pl.DataFrame, group: str) -> Sequence[object]:
    splits = rows.group_by(group, maintain_order=True).agg(pl.n_unique("split"))
    return splits.filter(pl.col("split") > 1)[group].to_list()


def class_name(teammate: str, partner: str) -> str:
    return " with ".join(filter(None, (teammate, partner)))
