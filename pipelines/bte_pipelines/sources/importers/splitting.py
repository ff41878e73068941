"""Which episodes of an import go together, and which are held out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from bte.analysis.compare.roles import nested_in
from bte.seeding import stream
from bte_pipelines.tables.columns import plain_columns
from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError
from bte_schemas.record import UNLABELLED

CLASS = ["teammate", "partner"]
_SHARES = {"test": 0.2, "val": 0.1}
_MOST_CLASSES = 0.51


def nested_group(rows: pl.DataFrame) -> str | None:
    """A column whose values each stay in one class. The encoder could learn those instead."""
    if rows.n_unique(CLASS) < 2:
        return None
    whole = [name for name in plain_columns(rows.schema) if not rows[name].has_nulls()]
    return next(iter(nested_in(rows, CLASS, whole, _MOST_CLASSES)), None)


def with_splits(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """A seeded 70/10/20 split within each class."""
    splits = np.full(len(rows), "train")
    for teammate, partner, members in rows.group_by(CLASS).agg("_row").iter_rows():
        if len(members) < len(SPLITS) and teammate == UNLABELLED:
            raise InputError(f"A split needs 3 episodes, and there are {len(members)}. Add more.")
        if len(members) < len(SPLITS):
            raise InputError(
                f"The class {class_name(teammate, partner)!r} has under the "
                "3 episodes that a split needs. If a column of IDs was taken for a label, name the "
                "labels with --label, or use --no-labels; or give a split column."
            )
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
    if not splits:
        raise InputError(
            f"No {group} can be held out for testing, as each is the only one of some class. "
            "Record another, or drop --group and accept that a class and its group are one."
        )
    return rows.with_columns(split=name.replace_strict(splits, default="train"))


def taking_turns(rows: pl.DataFrame, group: str) -> pl.DataFrame:
    """Ordered so that the first episodes of a class, which serve as its sample, span its groups."""
    return rows.sort(pl.int_range(pl.len()).over(*CLASS, group), "_row")


def parted_groups(rows: pl.DataFrame, group: str) -> Sequence[object]:
    splits = rows.group_by(group, maintain_order=True).agg(pl.n_unique("split"))
    return splits.filter(pl.col("split") > 1)[group].to_list()


def class_name(teammate: str, partner: str) -> str:
    return " with ".join(filter(None, (teammate, partner)))
