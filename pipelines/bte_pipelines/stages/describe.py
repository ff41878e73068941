"""For each teammate, or else each cluster, one line on what sets it apart from all the others."""

from bte.analysis.explanation.findings import distinctions
from bte_pipelines.engine import TEAMMATES, Executor, Inputs, Output, Stage, Table
from bte_pipelines.progress import bar
from bte_pipelines.tables.sides import CLUSTER, chosen_episodes, levels_of, read_sample
from bte_schemas import tables

_STEPS = 800_000
_NOTHING = "has no one trait that clearly sets it apart."


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    by = CLUSTER if len(inputs.task.teammates) == 1 and not inputs.record.labelled else "teammate"
    names, rows = levels_of(inputs, by), []
    with bar("describe", len(names), "lines") as advance:
        if len(names) > 1:
            sample, _ = read_sample(inputs, chosen_episodes(inputs, by, names, _STEPS))
            for name, found in zip(names, distinctions(sample, len(names)), strict=True):
                text, features = (found.text, found.features) if found else (_NOTHING, [])
                rows.append({"teammate": name, "text": text, "features": features})
        output.publish_rows("descriptions", rows)
        advance(len(names))


describe = Stage(
    "describe",
    _run,
    needs=["episodes", "clusters"],
    writes={"descriptions": Table(tables.DESCRIPTIONS)},
    requires=[TEAMMATES],
    bulky=True,
)
