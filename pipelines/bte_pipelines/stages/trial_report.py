"""The one-file page of a BoxNet study."""

from bte_pipelines.engine import TEXT, Executor, Inputs, Output, Stage
from bte_pipelines.progress import bar
from bte_pipelines.report import comparison_text
from bte_pipelines.report.page import render_page
from bte_pipelines.report.trial_headlines import of_trials
from bte_storage.study import REPORT


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    from bte_pipelines.report.trial_data import trial_data

    with bar("report", 1, "page") as advance:
        findings = of_trials(inputs)
        output.publish_notes([line for lines in findings.values() for line in lines])
        page = render_page(
            "trials",
            plots=True,
            study=inputs.name,
            record=inputs.record,
            findings=findings,
            spy_tables=comparison_text.spy_tables(inputs),
            data=trial_data(inputs),
        )
        output.folder.publish(REPORT, page)
        advance(1)


trial_report = Stage("report", _run, version=5, needs=["detection", "conditions"], requires=[TEXT])
