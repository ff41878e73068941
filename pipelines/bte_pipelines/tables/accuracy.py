"""Writing and reading the tables of how often a classifier was right."""

from typing import Any

import polars as pl

from bte.analysis.accuracy import hit_counts, pair_accuracy, summarise
from bte_pipelines.engine.inputs import Job
from bte_storage.results import Result


def publish_accuracy(job: Job, result: Result, view: str, guesses: pl.LazyFrame) -> None:
    counts = hit_counts(job.with_groups(guesses))
    result.publish_table(view, pair_accuracy(counts))
    if job.record.group:
        result.publish_table(f"{view}_by_group", counts)


def pooled_accuracy(job: Job, view: str, split: str = "test") -> dict[str, dict[str, Any]]:
    """Of `accuracy`, `baseline` or `ceiling`, in each of the ways that a report pools it."""
    return summarise(job.table(f"{view}_by_group" if job.record.group else view).collect(), split)
