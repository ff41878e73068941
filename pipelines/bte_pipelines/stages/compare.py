"""One comparison: its tables, its figures and its section of the report."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl
from matplotlib.figure import Figure

from bte.analysis.compare import importance as forests
from bte.analysis.compare.contrasts import compare
from bte.analysis.compare.design import Design
from bte.analysis.compare.roles import is_outcome, without_joined_label
from bte.figures import comparisons as figures
from bte.figures.style import render
from bte_pipelines.engine.inputs import Job
from bte_pipelines.progress import bar
from bte_pipelines.report import comparison_text
from bte_pipelines.report.contrast_sentences import answer
from bte_pipelines.report.page import publish_section
from bte_pipelines.stages.metrics import CURVES_KEPT
from bte_pipelines.tables.comparable import Comparable, comparable
from bte_schemas.errors import InputError
from bte_schemas.record import Comparison
from bte_schemas.tables import IMPORTANCE
from bte_storage.results import Result


def run(job: Job, request: Comparison, result: Result) -> None:
    """For a comparison that the study remembers. Other settings may have left it no episodes."""
    try:
        data = comparable(job, request)
    except InputError as error:
        _publish_text(job, request, result, [f"This cannot be compared any more. {error}"], {})
    else:
        publish(job, data, result)


def publish(job: Job, data: Comparable, result: Result) -> None:
    """The first of its notes is the answer."""
    request, notes = data.asked, list(_counts(job))
    if data.episodes.is_empty():
        _publish_text(job, request, result, ["No trial was finished.", *notes], {})
        return
    with bar("compare", 3, "parts") as advance:
        design = data.design(job)
        found = compare(data.episodes, design, data.measures(job), job.config.seed)
        advance(1)
        importance = _importance(
            job, data, request.targets or request.metrics or [data.main_metric]
        )
        advance(1)
        about = {"factor": pl.lit(request.by), "agents": pl.lit(job.record.agents, pl.String)}
        tables = {"conditions": found.means, "contrasts": found.contrasts, "importance": importance}
        for name, rows in tables.items():
            result.publish_table(name, rows.with_columns(**about, unit=pl.lit(design.unit)))
        caption = f"{job.study.name} {comparison_text.subject(job.record, request)}"
        drawings = {"means": partial(figures.means_figure, found.means, caption)}
        if "auc_norm1" in data.available and len(curves := _curves(job, data, design)):
            drawings["energy"] = partial(_energy_figure, job, curves, caption)
        if any(null is not None for null in found.nulls):
            drawings["nulls"] = partial(figures.nulls_figure, found.contrasts, found.nulls, caption)
        if len(importance):
            drawings["importance"] = partial(figures.importance_figure, importance, caption)
        images = {}
        for name, draw in drawings.items():
            for suffix, file in (files := render(draw, dpi=130)).items():
                result.folder.publish(f"{name}.{suffix}", file)
            images[name] = files["png"]
        advance(1)
    notes += comparison_text.notes(job, design, found, importance, data.available)
    first = answer(job.record, request, design, found, data.main_metric)
    _publish_text(job, request, result, [first, *notes], images)


def _publish_text(
    job: Job, request: Comparison, result: Result, notes: list[str], images: dict[str, bytes]
) -> None:
    result.publish_notes(notes)
    shown = comparison_text.tables(result, job.record, request)
    publish_section(result, "compare", by=request.by, notes=notes, tables=shown, images=images)


def _counts(job: Job) -> Iterator[str]:
    if job.record.of_trials:
        yield comparison_text.who_played(job.record)
        trials = job.table("metrics")
        outcomes = trials.group_by("outcome", "condition").len().sort("condition").collect()
        for outcome, meaning in comparison_text.OUTCOMES.items():
            if len(rows := outcomes.filter(outcome=outcome)):
                each = ", ".join(f"{n} in {name}" for _, name, n in rows.rows())
                yield f"{meaning}: {each}."


def _importance(job: Job, data: Comparable, names: Sequence[str]) -> pl.DataFrame:
    targets = {m.metric: m.value for m in data.measures(job, names) if m.tested}
    sample, seed = data.episodes, job.config.seed
    if len(sample) > forests.MOST_EPISODES:
        sample = sample.sample(forests.MOST_EPISODES, seed=seed % 2**32)
    # A played trial's seed only names its start state, which the folds hold out.
    left_out = {"split", *names, *["seed"] * (not job.record.imported)}
    features = [
        name
        for name in data.factors
        if name == data.asked.by or not (name in left_out or is_outcome(sample[name]))
    ]
    features = without_joined_label(sample, features)
    groups = [{name: value} for name, value in targets.items()] + [targets] * (len(targets) > 1)
    fitted = [forests.importance(sample, [*features, "start_energy"], g, seed) for g in groups]
    found = [rows for rows in fitted if rows is not None]
    return pl.concat(found) if found else pl.DataFrame(IMPORTANCE.empty_table())


def _curves(job: Job, data: Comparable, design: Design) -> pl.DataFrame:
    first = ["seed"] if job.record.of_trials else []
    kept = data.episodes.join(job.table("energy").collect(), on="episode_id")
    return design.labelled(kept.sort(*first, "episode_index", "episode_id"))


def _energy_figure(job: Job, curves: pl.DataFrame, caption: str) -> Figure:
    trials = job.record.of_trials
    names = ["norm1", "norm2", *(["remaining_moves"] if trials else [])]
    if not trials:
        caption += f". The first {CURVES_KEPT} episodes of each pair and split"
    which = f"Each level's first {'seed' if trials else 'episode'}"
    return figures.energy_figure(curves, names, which, caption)
