"""What each command prints when it is done."""

import sys

from bte_pipelines.api.answers import Answer
from bte_pipelines.api.pipeline import Outcome
from bte_pipelines.cli.display import show
from bte_pipelines.engine.capabilities import TEXT
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report import comparison_text, text_tables
from bte_pipelines.report.ego_text import ego_tables
from bte_pipelines.stages.evaluate import EGOS
from bte_schemas.record import StudyRecord


def after_run(outcome: Outcome) -> None:
    study, stages, tables = outcome.lake.study(outcome.study), outcome.stages, []
    inputs = Inputs.of(study, study.record())
    if {"spies", "compare"} <= set(stages):
        tables = comparison_text.condition_tables(inputs)
        tables += comparison_text.spy_tables(inputs)[:1]
    elif "clusters" in stages:
        tables = [text_tables.cluster_table(outcome.table("cluster_summary").collect())]
        tables += text_tables.line_up_tables(outcome.table("cluster_labels").collect())[:1]
    elif "encode" in stages and inputs.record.labelled:
        tables = [
            text_tables.teammate_table(inputs),
            text_tables.summary_table(inputs, "baseline" in stages),
        ]
        if "ceiling" in stages:
            tables.append(text_tables.ceiling_table(inputs))
    elif "stats" in stages:
        tables = [text_tables.play_table(inputs)]
    if "evaluate" in stages and inputs.is_ready("ego_scores"):
        tables += filter(None, [ego_tables(inputs.result("ego_scores", EGOS))["scores"]])
    if outcome.report:
        findings = study.result("report", inputs.record.keys["report"]).notes()
        show(tables, [*findings, f"\nReport: {outcome.report}"])
    else:
        who = [comparison_text.who_played(inputs.record)] if inputs.has(TEXT) else []
        show(tables, [*who, f"Study: {study.folder.url()}"])


def after_compare(answer: Answer, record: StudyRecord, by: str) -> None:
    first, *notes = answer.notes
    print(first)
    tables = comparison_text.tables(answer.result, record, record.comparisons[by])
    show(tables, [*notes, f"\nReport: {answer.report}"])


def after_place(answer: Answer, record: StudyRecord) -> None:
    rows = answer.table("neighbours").collect()
    if rows["episodes_of"].count():
        tables = [text_tables.placed_labels_table(rows)]
    else:
        returns = text_tables.placed_returns_table(answer.table("placed_returns").collect(), record)
        tables = [text_tables.neighbours_table(rows), returns]
    show(tables, [*answer.notes, f"\nReport: {answer.report}"])


def after_evaluate(answer: Answer, style: str) -> None:
    tables = ego_tables(answer.result)
    if style != "table":
        print(getattr(tables["scores"] or tables["returns"], style), end="")
        print(*answer.notes, sep="\n", file=sys.stderr)
        return
    shown = filter(None, [*tables.values()][: -1 if tables["scores"] else None])
    places = [f"\nLaTeX, CSV and figures: {answer.result.folder.url()}", f"Report: {answer.report}"]
    show(shown, [*answer.notes, *places])


def after_explain(answer: Answer) -> None:
    count = len(answer.table("differences").collect())
    for rank, finding in enumerate(answer.notes[:count], 1):
        print(f"{rank}. {finding}")
    print(*[""] * bool(count), *answer.notes[count:], f"\nReport: {answer.report}", sep="\n")
