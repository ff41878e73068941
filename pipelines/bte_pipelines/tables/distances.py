"""Between the `distances` table and matrices."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import polars as pl

from bte.analysis.likeness import Square
from bte_pipelines.engine.inputs import Inputs


def distance_rows(
    names: Sequence[str],
    distance: Square,
    separability: Square | None,
    group: np.ndarray | None,
    exact: bool,
) -> pl.DataFrame:
    """The `distances` table. Without `group`, no two teammates are called alike."""
    group = np.arange(len(names)) if group is None else group
    rows = pl.DataFrame(list(product(names, names)), ["teammate", "other"], orient="row")
    return rows.with_columns(
        distance=distance.ravel(),
        separability=None
        if separability is None
        else pl.Series(separability.ravel()).fill_nan(None),
        alike=(group[:, None] == group).ravel(),
        exact=exact,
    )


def distance_matrix(inputs: Inputs) -> tuple[list[str], Square]:
    rows = inputs.table("distances").collect()
    names = rows["teammate"].unique(maintain_order=True).to_list()
    return names, rows["distance"].to_numpy().reshape(len(names), -1)
