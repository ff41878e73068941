"""The page's matrices, ordered by likeness, with a typical episode for each cell."""

from collections.abc import Sequence

import polars as pl
import scipy

from bte.analysis.likeness import cluster_tree
from bte.analysis.pairs import has_cross_play
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.text_table import estimate
from bte_pipelines.tables.distances import distance_matrix
from bte_schemas.config import MAX_TEAMMATES
from bte_schemas.tables import PAIR, Row

_MOST_CONFUSED = 40
_RARE = 0.05


def matrix_data(inputs: Inputs, test: pl.DataFrame) -> dict[str, Row]:
    order = _by_likeness(inputs)
    own = test.filter(pl.col("own_br").fill_null(True) | ~pl.col("own_br").any().over("teammate"))
    matrices = {
        "distances": _distances(inputs, order, _typical(own, ["teammate"])),
        "cross-play": _cross_play(inputs, order, _typical(test, PAIR[:2])),
        "confusion": _confusion(test, order) if inputs.recipe.labels else None,
    }
    return {name: matrix for name, matrix in matrices.items() if matrix}


def _by_likeness(inputs: Inputs) -> list[str]:
    names, distance = distance_matrix(inputs)
    order = (
        scipy.cluster.hierarchy.leaves_list(cluster_tree(distance))
        if 1 < len(names) <= MAX_TEAMMATES
        else []
    )
    return list(dict.fromkeys([*(names[at] for at in order), *inputs.task.teammates]))


def _typical(episodes: pl.DataFrame, by: Sequence[str]) -> dict[tuple[str, ...], str]:
    """The episode nearest to its kind's mean return, and of those to their median length.

    The mean can lie between two common outcomes, so an episode with a rare return does not count.
    """
    lead = pl.col("episode_return") - pl.mean("episode_return").over(by)
    band = (2 * lead / pl.std("episode_return").over(by)).round()
    common = pl.len().over(*by, "_band") >= _RARE * pl.len().over(by)
    off = pl.col("_lead").abs().round(6)
    nearest = episodes.with_columns(_lead=lead, _band=band).filter(common)
    nearest = nearest.filter((off == off.min().over(by)).fill_null(True))
    usual = (pl.col("length") - pl.median("length").over(by)).abs()
    firsts = nearest.sort(usual, maintain_order=True).unique(by, keep="first")
    return {row[:-1]: row[-1] for row in firsts.select(*by, "episode_id").rows()}


def _matrix(
    rows: Sequence[str], columns: Sequence[str], cells: dict[tuple[str, str], list[object]]
) -> Row:
    """A cell is its value, its figures in words, and its episodes. The first get replays first."""
    return {
        "rows": rows,
        "columns": columns,
        "cells": [[cells.get((row, column)) for column in columns] for row in rows],
        "wanted": [name for cell in cells.values() for name in cell[2:]],
    }


def _distances(inputs: Inputs, order: list[str], typical: dict[tuple[str, ...], str]) -> Row | None:
    if not 1 < len(order) <= MAX_TEAMMATES:
        return None
    cells = {}
    for name, other, far, apart in (
        inputs.table("distances")
        .select("teammate", "other", "distance", "separability")
        .collect()
        .rows()
    ):
        words = (
            ""
            if apart is None or name == other
            else f"one episode picks the right one {apart:.0%} of the time"
        )
        cells[name, other] = [
            round(far, 3),
            words,
            *filter(None, (typical.get((n,)) for n in (name, other))),
        ]
    return _matrix(order, order, cells)


def _cross_play(
    inputs: Inputs, order: list[str], typical: dict[tuple[str, ...], str]
) -> Row | None:
    if not has_cross_play(pairs := inputs.table("pairs").collect()):
        return None
    cells = {}
    for row in pairs.sort(~pl.col("own_br"), "mean_return").to_dicts():
        pair, words = (
            (row["teammate"], row["partner"]),
            f"{estimate(row, 'mean_return')}, over {row['n']:,} episodes",
        )
        cells[pair] = [
            float(f"{row['mean_return']:.4g}"),
            words,
            *filter(None, [typical.get(pair)]),
        ]
    partners = sorted(
        inputs.task.partners, key=lambda name: order.index(name) if name in order else len(order)
    )
    return _matrix(order, partners, cells)


def _confusion(test: pl.DataFrame, order: list[str]) -> Row:
    """Of many teammates, those of the commonest mistakes."""
    by = ["teammate", "predicted_teammate"]
    counts = test.group_by(by).len().with_columns(total=pl.sum("len").over("teammate"))
    counts, typical = counts.sort("len", *by, descending=True), _typical(test, by)
    if len(order) > MAX_TEAMMATES:
        mistaken = (
            name for pair in counts.select(by).rows() if pair[0] != pair[1] for name in pair
        )
        order = list(dict.fromkeys([*mistaken, *order]))[:_MOST_CONFUSED]
    cells = {
        (true, said): [
            round(n / total, 3),
            f"{n:,} of {total:,} test episodes",
            typical[true, said],
            *filter(None, [true != said and typical.get((said, said))]),
        ]
        for true, said, n, total in counts.rows()
        if {true, said} <= {*order}
    }
    return _matrix(order, order, cells)
