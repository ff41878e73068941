"""The one-file page of a BoxNet study."""

from bte_pipelines.engine import TEXT, Executor, Inputs, Output, Stage
from bte_pipelines.progress import bar
from bte_pipelines.report import comparison_text
from bte_pipelines.report.page import render_page
from bte_pipelines.report.trial_headlines import of_trials
from bte_storage.study import REPORT


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    from bte_pipelines.report.page_data import trial_data

    with bar("report", 1, "page") as advance:
        output.publish_notes(findings := list(of_trials(inputs)))
        page = render_page(
            "trials",
            ["player.js", "trials.js"],
            study=inputs.name,
            record=inputs.record,
            headlines=findings,
            means=comparison_text.condition_tables(inputs),
            spy_tables=comparison_text.spy_tables(inputs),
            data=trial_data(inputs),
        )
        output.folder.publish(REPORT, page)
        advance(1)


trial_report = Stage("report", _run, version=4, needs=["detection", "conditions"], requires=[TEXT])
