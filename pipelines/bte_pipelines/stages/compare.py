"""One comparison: its tables, its figures and its section of the report."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from bte.analysis.compare import contrasts
from bte.analysis.compare.design import Design
from bte.analysis.compare.roles import is_outcome, without_joined_label
from bte_pipelines.engine import RECORDED, TEXT, Executor, Inputs, Output, Stage, Table
from bte_pipelines.progress import bar
from bte_pipelines.report import comparison_text
from bte_pipelines.report.contrast_sentences import answer
from bte_pipelines.report.figure_files import FigureFiles, publish_figure
from bte_pipelines.report.page import publish_section
from bte_pipelines.tables.columns import CURVES_KEPT
from bte_pipelines.tables.comparable import Comparable, comparable
from bte_schemas import tables
from bte_schemas.errors import InputError
from bte_schemas.record import Comparison


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    """The study remembers its comparisons, so other settings may have left this one no episodes."""
    (request,) = (asked for asked in inputs.record.all_comparisons if asked.by == output.variant)
    try:
        data = comparable(inputs, request)
    except InputError as error:
        _publish_text(inputs, request, output, [f"This cannot be compared any more. {error}"], [])
    else:
        publish_comparison(data, inputs, output, executor)


def publish_comparison(data: Comparable, inputs: Inputs, output: Output, _: Executor) -> None:
    """The first of its notes is the answer."""
    # Only a comparison that has work to do needs these, and they take a second to import.
    from bte.figures import comparisons as figures

    request, notes = data.asked, list(_counts(inputs))
    if data.episodes.is_empty():
        _publish_text(inputs, request, output, ["No trial was finished.", *notes], [])
        return
    with bar("compare", 3, "parts") as advance:
        design = data.design(inputs)
        found = contrasts.compare(data.episodes, design, data.measures(), inputs.config.seed)
        advance(1)
        importance = _importance(inputs, data)
        advance(1)
        about = {"factor": pl.lit(request.by), "agents": pl.lit(inputs.record.agents, pl.String)}
        made = {"conditions": found.means, "contrasts": found.contrasts, "importance": importance}
        for name, rows in made.items():
            output.publish_table(name, rows.with_columns(**about, unit=pl.lit(design.unit)))
        caption = f"{inputs.name} {comparison_text.subject(inputs.record, request)}"
        names = {
            x: comparison_text.level_name(inputs.record, request.by, x)
            for x in found.means["level"]
        }
        shown = found.means.with_columns(pl.col("level").replace(names))
        drawings = {"means": partial(figures.means_figure, shown, caption)}
        if "auc_norm1" in data.available and len(curves := _curves(inputs, data, design)):
            curves = curves.with_columns(pl.col("_level").replace(names))
            words = _energy_words(inputs, caption)
            drawings["energy"] = partial(figures.energy_figure, curves, *words)
        if any(null is not None for null in found.nulls):
            tests = found.contrasts.with_columns(pl.col("level", "versus").replace(names))
            drawings["nulls"] = partial(
                figures.nulls_figure, *figures.clearest(tests, found.nulls), caption
            )
        if len(importance):
            drawings["importance"] = partial(figures.importance_figure, importance, caption)
        images = [publish_figure(output, name, draw, dpi=130) for name, draw in drawings.items()]
        advance(1)
    notes += comparison_text.notes(inputs, design, found, importance, data.available)
    known = found.means.filter(metric=data.main_metric).group_by("scope").agg(pl.sum("n"))["n"]
    first = answer(
        inputs.record, request, design, found, data.main_metric, len(data.episodes) - max(known)
    )
    _publish_text(inputs, request, output, [first, *notes], images)


def _publish_text(
    inputs: Inputs, request: Comparison, output: Output, notes: list[str], images: list[FigureFiles]
) -> None:
    output.publish_notes(notes)
    shown = comparison_text.tables(output, inputs.record, request)
    publish_section(output, "compare", by=request.by, notes=notes, tables=shown, images=images)


def _counts(inputs: Inputs) -> Iterator[str]:
    if inputs.has(TEXT):
        yield comparison_text.who_played(inputs.record)
        trials = inputs.table("metrics")
        outcomes = trials.group_by("outcome", "condition").len().sort("condition").collect()
        for outcome, meaning in comparison_text.OUTCOMES.items():
            if len(rows := outcomes.filter(outcome=outcome)):
                each = ", ".join(f"{n} in {name}" for _, name, n in rows.rows())
                yield f"{meaning}: {each}."


def _importance(inputs: Inputs, data: Comparable) -> pl.DataFrame:
    from bte.analysis.compare import importance as forests

    names = data.asked.targets or data.asked.metrics or [data.main_metric]
    targets = {m.metric: m.value for m in data.measures(names) if m.tested}
    sample, seed = data.episodes, inputs.config.seed
    if len(sample) > forests.MOST_EPISODES:
        sample = sample.sample(forests.MOST_EPISODES, seed=seed % 2**32)
    # A played trial's seed only names its start state, which the folds hold out.
    left_out = {"split", *names, *["seed"] * (not inputs.has(RECORDED))}
    features = [
        name
        for name in data.factors
        if name == data.asked.by or not (name in left_out or is_outcome(sample[name]))
    ]
    features = without_joined_label(sample, features)
    groups = [{name: value} for name, value in targets.items()] + [targets] * (len(targets) > 1)
    fitted = [forests.importance(sample, [*features, "start_energy"], g, seed) for g in groups]
    found = [rows for rows in fitted if rows is not None]
    return pl.concat(found) if found else pl.DataFrame(tables.IMPORTANCE.empty_table())


def _curves(inputs: Inputs, data: Comparable, design: Design) -> pl.DataFrame:
    first = ["seed"] if inputs.has(TEXT) else []
    kept = data.episodes.join(inputs.table("energy").collect(), on="episode_id")
    return design.labelled(kept.sort(*first, "episode_index", "episode_id"))


def _energy_words(inputs: Inputs, caption: str) -> tuple[list[str], str, str]:
    trials = inputs.has(TEXT)
    names = ["norm1", "norm2", *(["remaining_moves"] if trials else [])]
    if not trials:
        caption += f". The first {CURVES_KEPT} episodes of each pair and split"
    which = f"Each level's first {'seed' if trials else 'episode'}"
    return names, which, caption


compare = Stage(
    "compare",
    _run,
    version=3,
    needs=["metrics"],
    writes={
        "conditions": Table(tables.CONDITIONS),
        "contrasts": Table(tables.CONTRASTS),
        "importance": Table(tables.IMPORTANCE),
    },
    titled=True,
    variants=lambda record: {c.by: [c.model_dump()] for c in record.all_comparisons},
)
