"""Figures, tables and the one-file page that gathers them."""

import json
from functools import partial
from typing import Any

import polars as pl

from bte.analysis.accuracy import confusions, own_br_table
from bte.analysis.pairs import cross_play, has_cross_play
from bte_pipelines.engine.capabilities import CHANCES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.report import headlines, text_tables
from bte_pipelines.report.cautions import cautions
from bte_pipelines.report.figure_files import FigureFiles, publish_figure
from bte_pipelines.report.page import render_page
from bte_pipelines.report.selection_text import coverage_table
from bte_pipelines.report.text_tables import matrix_table
from bte_pipelines.tables.accuracy import pooled_accuracy
from bte_pipelines.tables.distances import distance_matrix
from bte_pipelines.tables.encoder import map_note
from bte_schemas.config import REPORTED_SPLITS, SPLITS
from bte_schemas.tables import Row
from bte_storage.study import REPORT

_MEASURES = {
    "exact": "Hellinger distance",
    "learned": "learned Hellinger distance",
    "mean-latent": "distance of mean latents",
}


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    pairs, labelled = inputs.table("pairs").collect(), inputs.recipe.labels
    folder, trained = output.folder, inputs.recipe.name != "imported"
    wanted = {
        **{f"confusion_{split}": labelled for split in REPORTED_SPLITS},
        **{f"tsne_{split}": True for split in inputs.record.mapped_splits},
        "clusters_test": not labelled and len(inputs.task.teammates) > 1,
        "steps": labelled,
        "distances": len(distance_matrix(inputs)[0]) > 1,
        "coverage": len(inputs.table("coverage").collect()) > 1,
        "cross_play": has_cross_play(pairs),
        "loss_curve": trained,
        "accuracy_curve": trained and labelled,
    }
    figures = [name for name, made in wanted.items() if made]
    with bar("report", 1 + len(figures), "parts") as advance:
        for made in executor.map(_make, ((inputs, output, name) for name in ["data", *figures])):
            if made:
                data = made
            advance(1)
    findings, warnings = headlines.of_pairs(inputs), cautions(inputs)
    output.publish_notes([*warnings, *(line for lines in findings.values() for line in lines)])
    kind = (
        "cluster"
        if len(inputs.task.teammates) == 1
        else "class"
        if inputs.record.imported and not inputs.task.paired
        else "teammate"
    )
    page = render_page(
        "pairs",
        plots=True,
        study=inputs.name,
        record=inputs.record,
        task=inputs.task,
        partner=text_tables.partner_words(inputs.record)[0],
        counts={split: inputs.record.count(split) for split in SPLITS},
        findings=findings,
        cautions=warnings,
        descriptions=text_tables.descriptions_table(inputs, kind),
        matrix_tables={name: matrix_table(name, m) for name, m in data["matrices"].items()},
        recipe=inputs.recipe,
        distance_kind=inputs.distance_kind,
        kept=trained and inputs.table("curves").filter("chosen").collect().row(0, named=True),
        play_table=text_tables.play_table(inputs),
        audit_table=text_tables.audit_table(inputs),
        coverage_table=coverage_table(inputs.table("coverage").collect()),
        notes={split: map_note(inputs, split) for split in inputs.record.mapped_splits},
        images={name: FigureFiles.read(output, name) for name in figures},
        files=output.place,
        data=data,
        **(_publish_accuracy if labelled else _publish_clusters)(inputs, output),
    )
    folder.publish(REPORT, page)


def _publish_accuracy(inputs: Inputs, output: Output) -> dict[str, object]:
    """Write its files, and return its tables for the page."""
    folder = output.folder
    accuracy = inputs.table("accuracy").collect()
    summary = {split: pooled_accuracy(inputs, "accuracy", split) for split in REPORTED_SPLITS} | {
        name: pooled_accuracy(inputs, name)
        for name in ["baseline", *["ceiling"] * inputs.has(CHANCES)]
    }
    folder.publish("summary.json", json.dumps(summary, indent=1).encode())
    for name, table in {
        "own_br": own_br_table(accuracy),
        **{f"per_pair_{split}": accuracy.filter(split=split) for split in REPORTED_SPLITS},
    }.items():
        folder.publish(f"{name}.csv", table.write_csv().encode())
    tables = [text_tables.summary_table(inputs, True), text_tables.teammate_table(inputs)]
    against = inputs.has(CHANCES) and text_tables.ceiling_table(inputs)
    return {"accuracy_tables": tables, "ceiling_table": against}


def _publish_clusters(inputs: Inputs, output: Output) -> dict[str, object]:
    clusters = inputs.table("cluster_summary").collect()
    summary = json.dumps({"clusters": clusters.to_dicts()}, indent=1)
    output.folder.publish("summary.json", summary.encode())
    line_ups = text_tables.line_up_tables(inputs.table("cluster_labels").collect())
    return {"cluster_tables": [text_tables.cluster_table(clusters), *line_ups]}


def _make(inputs: Inputs, output: Output, name: str) -> Row | None:
    """Publish a figure, or return the page's data."""
    # Only workers need these, and they take the driver a second to import.
    from bte.figures.curves import curve_figure
    from bte.figures.likeness import coverage_figure, distance_figure, steps_figure
    from bte.figures.maps import tsne_figure
    from bte.figures.matrices import confusion_figure, cross_play_figure
    from bte_pipelines.report.map_data import by_cluster
    from bte_pipelines.report.page_data import pair_data

    names, partners = inputs.task.teammates, inputs.task.partners
    draw: partial[Any]
    match name.split("_"):
        case ["data"]:
            return pair_data(inputs)
        case ["confusion", split]:
            draw = partial(
                confusion_figure, confusions(inputs.table("latents"), split), names, partners, split
            )
        case ["tsne" | "clusters" as kind, split]:
            everything = inputs.record.maps_all
            points = inputs.table("tsne").filter((pl.col("split") == split) | everything).collect()
            if kind == "clusters" or (not inputs.recipe.labels and len(names) == 1):
                points, names = by_cluster(inputs, points)
            own = f"Each teammate with its own {text_tables.partner_words(inputs.record)[0]}"
            shown = own if inputs.task.own_pairs else "All episodes"
            title = f"{shown}, of every split" if everything else f"{shown}, {split} split"
            draw = partial(
                tsne_figure, points, names, title, map_note(inputs, split), cautions(inputs)
            )
        case [measure, "curve"]:
            draw = partial(curve_figure, inputs.table("curves").collect(), measure)
        case ["steps"]:
            curves = {"encoder": inputs.table("accuracy_by_steps").collect()}
            if inputs.has(CHANCES):
                curves["ceiling"] = inputs.table("ceiling_by_steps").collect()
            draw = partial(steps_figure, curves)
        case ["distances"]:
            present, distance = distance_matrix(inputs)
            draw = partial(distance_figure, distance, present, _MEASURES[inputs.distance_kind])
        case ["coverage"]:
            draw = partial(coverage_figure, inputs.table("coverage").collect())
        case _:
            returns = cross_play(inputs.table("pairs").collect()).drop("teammate").to_numpy()
            draw = partial(
                cross_play_figure, returns, names, partners, inputs.record.has_best_responses
            )
    publish_figure(output, name, draw)
    return None


report = Stage(
    "report",
    _run,
    version=5,
    needs=["tsne", "baseline", "clusters", "coverage", "descriptions"],
    requires=[TEAMMATES],
    titled=True,
)
