"""Figures, tables and the one-file page that gathers them."""

import base64
import json
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2

from bte.statistics import (
    confusions,
    cross_play,
    has_cross_play,
    outplayed,
    own_br_table,
    summarise,
)
from bte_pipelines import findings
from bte_pipelines.cluster import Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import bar
from bte_pipelines.roster import duplicates
from bte_pipelines.stages.embed import note_file
from bte_schemas.config import REPORTED_SPLITS, SPLITS
from bte_storage.study import REPORT


def run(job: Job, cluster: Cluster) -> None:
    accuracy, pairs = job.table("accuracy").collect(), job.table("pairs").collect()
    folder, trained = job.result("report").folder, job.recipe.name != "imported"
    figures = [
        *(f"{kind}_{split}" for kind in ("confusion", "tsne") for split in REPORTED_SPLITS),
        *(["cross_play"] if has_cross_play(pairs) else []),
        *(["loss_curve", "accuracy_curve"] if trained else []),
    ]
    with bar("report", len(figures), "figures") as advance:
        for _ in cluster.map(_draw, ((job, name) for name in figures)):
            advance(1)
    summary = {split: summarise(accuracy, split) for split in REPORTED_SPLITS}
    folder.publish("summary.json", json.dumps(summary, indent=1).encode())
    for name, table in {
        "own_br": own_br_table(accuracy),
        **{f"per_pair_{split}": accuracy.filter(split=split) for split in REPORTED_SPLITS},
    }.items():
        folder.publish(f"{name}.csv", table.write_csv().encode())
    template = (files("bte_pipelines") / "report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        study=job.study.name,
        config=job.config,
        task=job.task,
        counts={split: job.record.count(split) for split in SPLITS},
        duplicates=list(duplicates(job.record)),
        recipe=job.recipe,
        kept=trained and job.table("curves").filter("chosen").collect().row(0, named=True),
        test=summary["test"],
        accuracy_tables=[findings.summary_table(accuracy), findings.teammate_table(accuracy)],
        play_table=findings.play_table(pairs),
        outplayed=outplayed(pairs),
        notes={split: _note(job, split) for split in REPORTED_SPLITS},
        images={name: base64.b64encode(folder.read(f"{name}.png")).decode() for name in figures},
        files=folder.root.removeprefix(f"{job.study.folder.root}/"),
    )
    folder.publish(REPORT, page.encode())


def _note(job: Job, split: str) -> str:
    return job.result("embed").folder.read(note_file(split)).decode()


def _draw(job: Job, name: str) -> None:
    # Only workers need these, and they take the driver a second to import.
    from bte.figures.curves import curve_figure
    from bte.figures.maps import tsne_figure
    from bte.figures.matrices import confusion_figure, cross_play_figure
    from bte.figures.style import render

    names, partners = job.task.teammates, job.task.partners
    draw: Callable[[], Any]
    match name.split("_"):
        case ["confusion", split]:
            draw = partial(
                confusion_figure, confusions(job.table("latents"), split), names, partners, split
            )
        case ["tsne", split]:
            points = job.table("tsne").filter(split=split).collect()
            shown = (
                "Each teammate with its own best response" if job.task.own_pairs else "All episodes"
            )
            draw = partial(tsne_figure, points, names, f"{shown}, {split} split", _note(job, split))
        case [measure, "curve"]:
            draw = partial(curve_figure, job.table("curves").collect(), measure)
        case _:
            returns = cross_play(job.table("pairs").collect()).drop("teammate").to_numpy()
            draw = partial(cross_play_figure, returns, names, partners)
    for suffix, data in render(draw).items():
        job.result("report").folder.publish(f"{name}.{suffix}", data)
