"""What each command prints when it is done."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from bte_pipelines import comparison_text, findings, headlines
from bte_pipelines.display import print_table
from bte_pipelines.findings import TextTable
from bte_pipelines.job import Job
from bte_pipelines.runner import Outcome

if TYPE_CHECKING:
    from bte_pipelines.questions import Answer


def after_run(outcome: Outcome) -> None:
    study, stages, tables = outcome.lake.study(outcome.study), outcome.stages, []
    job = Job(study, study.record())
    if job.record.of_trials and "compare" in stages:
        tables = comparison_text.mean_tables(job.result("compare/condition"))
        tables += comparison_text.spy_tables(job)[:1]
    elif "clusters" in stages:
        tables = [findings.cluster_table(outcome.table("cluster_summary").collect())]
        tables += findings.line_up_tables(outcome.table("cluster_labels").collect())[:1]
    elif "encode" in stages and job.record.labelled:
        accuracy = outcome.table("accuracy").collect()
        baseline = outcome.table("baseline").collect() if "baseline" in stages else None
        tables = [findings.teammate_table(accuracy), findings.summary_table(accuracy, baseline)]
        if "ceiling" in stages:
            tables.append(findings.ceiling_table(accuracy, outcome.table("ceiling").collect()))
    elif "stats" in stages:
        tables = [findings.play_table(outcome.table("pairs").collect())]
    if outcome.report:
        sentences = headlines.of_trials if job.record.of_trials else headlines.of_pairs
        _show(tables, [*sentences(job), f"\nReport: {outcome.report}"])
    else:
        who = [comparison_text.who_played(job.record)] if job.record.of_trials else []
        _show(tables, [*who, f"Study: {study.folder.url()}"])


def after_compare(answer: "Answer") -> None:
    _show(comparison_text.tables(answer.result), [*answer.notes, f"\nReport: {answer.report}"])


def after_place(answer: "Answer") -> None:
    table = findings.neighbours_table(answer.table("neighbours").collect())
    _show([table], [*answer.notes, f"\nReport: {answer.report}"])


def after_select(chosen: Mapping[str, Any], coverage: pl.DataFrame) -> None:
    table = findings.coverage_table(coverage)
    growth = TextTable("How coverage grows", table.header[:-1], [row[:-1] for row in table.rows])
    verdict = (
        f"These {chosen['k']} cover {chosen['coverage']:.0%} of the roster, where a random "
        f"{chosen['k']} cover {chosen['random_coverage']:z.0%}:"
    )
    _show([growth], [verdict, *chosen["teammates"]])


def _show(tables: Iterable[TextTable], lines: Iterable[str]) -> None:
    for table in tables:
        print_table(table.header, table.rows, table.title)
    print("", *lines, sep="\n")
