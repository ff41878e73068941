"""One comparison: its tables, its figures and its section of the report."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl
from matplotlib.figure import Figure

from bte.compare import importance as forests
from bte.compare.contrasts import compare
from bte.compare.design import Design, choose_design
from bte.compare.measures import METRICS, default_metrics, measures
from bte.figures import comparisons as figures
from bte.figures.style import render
from bte_pipelines import comparison_text
from bte_pipelines.job import Job
from bte_pipelines.page import publish_section
from bte_pipelines.progress import bar
from bte_pipelines.stages.metrics import CURVES_KEPT
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import Comparison
from bte_schemas.tables import IMPORTANCE
from bte_storage.results import Result


def check(job: Job, request: Comparison) -> None:
    """What can be refused before the metrics exist."""
    factors = job.factors
    if request.by not in factors:
        raise InputError(
            f"Study {job.study.name!r} has no factor {request.by[:100]!r}. "
            + suggest(request.by, factors)
        )
    for name in {*request.metrics, *request.targets} - {*METRICS}:
        raise InputError(f"There is no metric {name[:100]!r}. {suggest(name, METRICS)}")


def available_metrics(job: Job, request: Comparison) -> list[str]:
    episodes = job.table("metrics")
    present = [name for name in METRICS if name in episodes.collect_schema()]
    counts = episodes.select(pl.col(present).count()).collect(engine="streaming").row(0, named=True)
    available = [name for name in present if counts[name]]
    for name in {*request.metrics, *request.targets} - {*available}:
        why = comparison_text.no_energy(job.record) if name.endswith(("norm1", "norm2")) else ""
        raise InputError(
            f"Study {job.study.name!r} has no {name}. {why + ' ' * bool(why)}Choose from: "
            f"{', '.join(available)}."
        )
    return available


def run(job: Job, request: Comparison, result: Result) -> None:
    available, everything = available_metrics(job, request), job.table("metrics")
    episodes = everything.filter(~pl.col("aborted")) if job.record.of_trials else everything
    notes = list(_counts(job, everything))
    if not episodes.select(pl.len()).collect().item():
        result.publish_notes(notes)
        publish_section(result, "compare", by=request.by, notes=notes, tables=[], images={})
        return
    has_goal, seed = "converged" in available, job.config.seed
    factors = job.factors
    with bar("compare", 3, "parts") as advance:
        design = choose_design(episodes, request.by, factors)
        chosen = measures(request.metrics or default_metrics(available), has_goal)
        found = compare(episodes, design, chosen, seed)
        advance(1)
        targets = request.targets or request.metrics or [_main_metric(available)]
        importance = _importance(episodes, factors, targets, has_goal, seed)
        advance(1)
        about = {"factor": pl.lit(request.by), "agents": pl.lit(job.record.agents, pl.String)}
        tables = {"conditions": found.means, "contrasts": found.contrasts, "importance": importance}
        for name, rows in tables.items():
            result.publish_table(name, rows.with_columns(**about, unit=pl.lit(design.unit)))
        caption = f"{job.study.name} by {request.by}{comparison_text.whose(job.record)}"
        drawings = {"means": partial(figures.means_figure, found.means, caption)}
        if "auc_norm1" in available:
            drawings["energy"] = partial(_energy_figure, job, episodes, design, caption)
        if any(null is not None for null in found.nulls):
            drawings["nulls"] = partial(figures.nulls_figure, found.contrasts, found.nulls, caption)
        if len(importance):
            drawings["importance"] = partial(figures.importance_figure, importance, caption)
        images = {}
        for name, draw in drawings.items():
            for suffix, data in (files := render(draw, dpi=130)).items():
                result.folder.publish(f"{name}.{suffix}", data)
            images[name] = files["png"]
        advance(1)
    notes += comparison_text.notes(job, design, found.contrasts, importance, available)
    result.publish_notes(notes)
    shown = comparison_text.tables(result)
    publish_section(result, "compare", by=request.by, notes=notes, tables=shown, images=images)


def _counts(job: Job, episodes: pl.LazyFrame) -> Iterator[str]:
    if job.record.of_trials:
        yield comparison_text.who_played(job.record)
        outcomes = episodes.group_by("outcome", "condition").len().sort("condition").collect()
        for outcome, meaning in comparison_text.OUTCOMES.items():
            if len(rows := outcomes.filter(outcome=outcome)):
                each = ", ".join(f"{n} in {name}" for _, name, n in rows.rows())
                yield f"{meaning}: {each}."


def _main_metric(available: Sequence[str]) -> str:
    return next(name for name in ("responses", "episode_return", "length") if name in available)


def _importance(
    episodes: pl.LazyFrame, factors: Sequence[str], names: Sequence[str], has_goal: bool, seed: int
) -> pl.DataFrame:
    targets = {m.metric: m.value for m in measures(names, has_goal) if m.tested}
    count = episodes.select(pl.len()).collect().item()
    step = -(-count // forests.MOST_EPISODES)
    sample = episodes.gather_every(step).collect(engine="streaming")
    labels = {"seed", "split", "teammate"} if "partner" not in factors else {"seed", "split"}
    features = [name for name in factors if name not in labels]
    # A label that only joins the other factors would take their credit.
    if "condition" in features and sample.n_unique("condition") == sample.n_unique(
        [name for name in features if name != "condition"]
    ):
        features.remove("condition")
    features = [*(features or ["teammate"]), "start_energy"]
    groups = [{name: value} for name, value in targets.items()] + [targets] * (len(targets) > 1)
    fitted = [forests.importance(sample, features, group, seed) for group in groups]
    found = [rows for rows in fitted if rows is not None]
    return pl.concat(found) if found else pl.DataFrame(IMPORTANCE.empty_table())


def _energy_figure(job: Job, episodes: pl.LazyFrame, design: Design, caption: str) -> Figure:
    first = ["seed"] if job.record.of_trials else []
    curves = (
        design.labelled(episodes.join(job.table("energy"), on="episode_id"))
        .sort(*first, "episode_index", "episode_id")
        .collect()
    )
    names = ["norm1", "norm2", *(["remaining_moves"] if first else [])]
    if not first:
        caption += f". The first {CURVES_KEPT} episodes of each pair and split"
    which = f"Each level's first {'seed' if first else 'episode'}"
    return figures.energy_figure(curves, names, which, caption)
