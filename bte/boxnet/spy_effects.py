"""The study's two questions: whether reasoning about agents pays with spies, and what they cost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from bte.analysis.compare.contrasts import compare
from bte.analysis.compare.design import choose_design
from bte.analysis.compare.measures import measures
from bte.analysis.scale import Limits
from bte_schemas.record import Comparison

_METRICS = ["responses", "converged"]


def spy_contrasts(
    trials: pl.DataFrame, factors: Sequence[str], limits: Mapping[str, Limits], seed: int
) -> Iterator[pl.DataFrame]:
    """The agent system minus the standard one where there are spies, and spies minus none."""
    with_spies = trials.filter("spies", pl.col("system").is_in(["agent", "standard"]))
    for by, rows in {"system": with_spies, "spies": trials.drop_nulls("spies")}.items():
        if rows[by].n_unique() == 2:
            design = choose_design(rows, Comparison(by=by), factors, _METRICS[0])
            # Whatever their balance, neither contrast may mix systems or sizes of task.
            held = {*design.held_fixed, "system", "max_boxes"} - {by}
            design = replace(design, held_fixed=sorted(held))
            found = compare(rows, design, measures(_METRICS, True, limits), seed).contrasts
            found = _reversed(found) if by == "system" else found
            yield found.with_columns(factor=pl.lit(by), unit=pl.lit(design.unit))


def _reversed(contrasts: pl.DataFrame) -> pl.DataFrame:
    swapped = {"level": "versus", "n": "n_versus", "mean": "mean_versus"}
    return contrasts.with_columns(
        **(swapped | {second: first for first, second in swapped.items()}),
        effect=-pl.col("effect"),
        effect_low=-pl.col("effect_high"),
        effect_high=-pl.col("effect_low"),
    )
