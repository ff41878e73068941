"""Writing and reading the tables of how often a classifier was right."""

import polars as pl

from bte.analysis.accuracy import hit_counts, pair_accuracy, summarise
from bte_pipelines.engine import Inputs, Output
from bte_pipelines.tables.columns import with_groups
from bte_schemas.tables import Row


def publish_accuracy(inputs: Inputs, output: Output, view: str, guesses: pl.LazyFrame) -> None:
    counts = hit_counts(with_groups(inputs, guesses))
    output.publish_table(view, pair_accuracy(counts))
    if inputs.record.group:
        output.publish_table(f"{view}_by_group", counts)


def pooled_accuracy(inputs: Inputs, view: str, split: str = "test") -> dict[str, Row]:
    """The view `accuracy`, `baseline` or `ceiling`, pooled in each way that a report gives."""
    return summarise(
        inputs.table(f"{view}_by_group" if inputs.record.group else view).collect(), split
    )
