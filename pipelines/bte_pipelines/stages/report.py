"""Figures, tables and the one-file page that gathers them."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from bte.analysis.accuracy import confusions, own_br_table
from bte.analysis.pairs import cross_play, has_cross_play
from bte.games.base import Game
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import bar
from bte_pipelines.report import comparison_text, headlines, text_tables, trial_headlines
from bte_pipelines.report.cautions import cautions
from bte_pipelines.report.page import render_page
from bte_pipelines.stages.embed import map_note
from bte_pipelines.tables.accuracy import pooled_accuracy
from bte_pipelines.tables.distances import distance_matrix
from bte_schemas.config import REPORTED_SPLITS, SPLITS
from bte_storage.study import REPORT

_MEASURES = {
    "exact": "Hellinger distance",
    "learned": "learned Hellinger distance",
    "mean-latent": "distance of mean latents",
}


def run(job: Job, cluster: Cluster) -> None:
    page = _trials_page(job) if job.record.of_trials else _pairs_page(job, cluster)
    job.result("report").folder.publish(REPORT, page)


def _trials_page(job: Job) -> bytes:
    from bte_pipelines.report.page_data import trial_data

    with bar("report", 1, "page") as advance:
        page = render_page(
            "trials",
            ["player.js", "trials.js"],
            study=job.study.name,
            record=job.record,
            headlines=list(trial_headlines.of_trials(job)),
            means=comparison_text.condition_tables(job),
            spy_tables=comparison_text.spy_tables(job),
            data=trial_data(job),
        )
        advance(1)
    return page


def _pairs_page(job: Job, cluster: Cluster) -> bytes:
    pairs, labelled = job.table("pairs").collect(), job.recipe.labels
    folder, trained = job.result("report").folder, job.recipe.name != "imported"
    wanted = {
        **{f"confusion_{split}": labelled for split in REPORTED_SPLITS},
        **{f"tsne_{split}": True for split in REPORTED_SPLITS},
        "clusters_test": not labelled and len(job.task.teammates) > 1,
        "steps": labelled,
        "distances": len(distance_matrix(job)[0]) > 1,
        "coverage": len(job.table("coverage").collect()) > 1,
        "cross_play": has_cross_play(pairs),
        "loss_curve": trained,
        "accuracy_curve": trained and labelled,
    }
    figures = [name for name, made in wanted.items() if made]
    with bar("report", 1 + len(figures), "parts") as advance:
        for made in cluster.map(_make, ((job, name) for name in ["data", *figures])):
            if made:
                data = made
            advance(1)
    return render_page(
        "pairs",
        ["player.js", "explore.js"],
        study=job.study.name,
        record=job.record,
        task=job.task,
        legend=(job.task.game or Game).legend,
        counts={split: job.record.count(split) for split in SPLITS},
        headlines=list(headlines.of_pairs(job)),
        cautions=cautions(job),
        recipe=job.recipe,
        distance_kind=job.distance_kind,
        kept=trained and job.table("curves").filter("chosen").collect().row(0, named=True),
        play_table=text_tables.play_table(job),
        audit_table=text_tables.audit_table(job),
        coverage_table=text_tables.coverage_table(job.table("coverage").collect()),
        notes={split: map_note(job, split) for split in REPORTED_SPLITS},
        images={name: folder.read(f"{name}.png") for name in figures},
        files=folder.root.removeprefix(f"{job.study.folder.root}/"),
        data=data,
        **(_publish_accuracy(job) if labelled else _publish_clusters(job)),
    )


def _publish_accuracy(job: Job) -> dict[str, Any]:
    """Write its files, and return its tables for the page."""
    folder = job.result("report").folder
    accuracy = job.table("accuracy").collect()
    ceiling = None if job.record.imported else job.table("ceiling").collect()
    summary = {split: pooled_accuracy(job, "accuracy", split) for split in REPORTED_SPLITS} | {
        name: pooled_accuracy(job, name)
        for name in ["baseline", *["ceiling"] * (ceiling is not None)]
    }
    folder.publish("summary.json", json.dumps(summary, indent=1).encode())
    for name, table in {
        "own_br": own_br_table(accuracy),
        **{f"per_pair_{split}": accuracy.filter(split=split) for split in REPORTED_SPLITS},
    }.items():
        folder.publish(f"{name}.csv", table.write_csv().encode())
    tables = [text_tables.summary_table(job, True), text_tables.teammate_table(job)]
    against = ceiling is not None and text_tables.ceiling_table(accuracy, ceiling)
    return {"accuracy_tables": tables, "ceiling_table": against}


def _publish_clusters(job: Job) -> dict[str, Any]:
    clusters = job.table("cluster_summary").collect()
    summary = json.dumps({"clusters": clusters.to_dicts()}, indent=1)
    job.result("report").folder.publish("summary.json", summary.encode())
    line_ups = text_tables.line_up_tables(job.table("cluster_labels").collect())
    return {"cluster_tables": [text_tables.cluster_table(clusters), *line_ups]}


def _make(job: Job, name: str) -> dict[str, Any] | None:
    """Publish a figure, or return the page's data."""
    # Only workers need these, and they take the driver a second to import.
    from bte.figures.curves import curve_figure
    from bte.figures.likeness import coverage_figure, distance_figure, steps_figure
    from bte.figures.maps import tsne_figure
    from bte.figures.matrices import confusion_figure, cross_play_figure
    from bte.figures.style import render
    from bte_pipelines.report.page_data import by_cluster, pair_data

    names, partners = job.task.teammates, job.task.partners
    draw: Callable[[], Any]
    match name.split("_"):
        case ["data"]:
            return pair_data(job)
        case ["confusion", split]:
            draw = partial(
                confusion_figure, confusions(job.table("latents"), split), names, partners, split
            )
        case ["tsne" | "clusters" as kind, split]:
            points = job.table("tsne").filter(split=split).collect()
            if kind == "clusters" or (not job.recipe.labels and len(names) == 1):
                points, names = by_cluster(job, points)
            own = f"Each teammate with its own {text_tables.partner_words(job.record)[0]}"
            shown = own if job.task.own_pairs else "All episodes"
            title = f"{shown}, {split} split"
            draw = partial(tsne_figure, points, names, title, map_note(job, split), cautions(job))
        case [measure, "curve"]:
            draw = partial(curve_figure, job.table("curves").collect(), measure)
        case ["steps"]:
            curves = {"encoder": job.table("accuracy_by_steps").collect()}
            if not job.record.imported:
                curves["ceiling"] = job.table("ceiling_by_steps").collect()
            draw = partial(steps_figure, curves)
        case ["distances"]:
            present, distance = distance_matrix(job)
            draw = partial(distance_figure, distance, present, _MEASURES[job.distance_kind])
        case ["coverage"]:
            draw = partial(coverage_figure, job.table("coverage").collect())
        case _:
            returns = cross_play(job.table("pairs").collect()).drop("teammate").to_numpy()
            draw = partial(
                cross_play_figure, returns, names, partners, job.record.has_best_responses
            )
    for suffix, data in render(draw).items():
        job.result("report").folder.publish(f"{name}.{suffix}", data)
    return None
