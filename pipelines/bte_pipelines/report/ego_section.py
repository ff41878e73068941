"""An evaluation's figures, files and section of the report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output
from bte_pipelines.report import ego_text
from bte_pipelines.report.figure_files import publish_figure
from bte_pipelines.report.page import publish_section
from bte_pipelines.report.replays import duet
from bte_pipelines.sources.rollouts.ego_episodes import EgoEpisodes, Seated
from bte_pipelines.tables.encoder import judged
from bte_schemas.tables import Row

_FAILURES_SHOWN = 2


def publish_ego_section(
    inputs: Inputs,
    output: Output,
    episodes: EgoEpisodes,
    egos: Mapping[str, Sequence[Seated]],
    left_out: Sequence[str],
) -> None:
    tables = ego_text.ego_tables(output)
    findings = [*left_out, *ego_text.findings(output)]
    method = list(ego_text.method(output, inputs.record))
    output.publish_notes([*findings, *method])
    if paper := tables["scores"]:
        output.folder.publish("scores.tex", paper.latex.encode())
        output.folder.publish("scores.csv", paper.csv.encode())
    drawings = _drawings(inputs, output) if paper else ()
    publish_section(
        output,
        "egos",
        tables=tables,
        findings=findings,
        method=method,
        images={name: publish_figure(output, name, draw, dpi=150) for name, draw in drawings},
        failures={
            ego: _failures(inputs, output, episodes, ego, runs) for ego, runs in egos.items()
        },
    )


def _drawings(inputs: Inputs, output: Output) -> Iterator[tuple[str, partial[Any]]]:
    from bte.figures import egos as figures

    yield "ego_scores", partial(figures.scores_figure, output.scan("ego_scores").collect())
    yield "ego_profiles", partial(figures.profiles_figure, output.scan("ego_profiles").collect())
    groups = output.scan("ego_groups").collect()
    egos, teammates = (
        each.unique(maintain_order=True).to_list()
        for each in (groups["ego"], groups["teammates"].explode())
    )
    means = (
        output.scan("ego_returns")
        .drop_nulls("normalised")
        .group_by(pl.col("teammate").cast(pl.Enum(teammates)), pl.col("ego").cast(pl.Enum(egos)))
    )
    scores = means.agg(pl.mean("normalised")).sort("teammate", "ego").collect()["normalised"]
    by_teammate = scores.to_numpy().reshape(len(teammates), len(egos)), egos, teammates
    yield "ego_by_teammate", partial(figures.by_teammate_figure, *by_teammate)
    if "tsne" not in inputs.record.evaluated_without:
        points = inputs.table("tsne").filter(judged(inputs)).select("teammate", "x", "y").collect()
        if len(points):
            yield "ego_map", partial(figures.score_map_figure, points, *by_teammate)


def _failures(
    inputs: Inputs, output: Output, episodes: EgoEpisodes, ego: str, runs: Sequence[Seated]
) -> Row:
    """With the teammates that it does worst with, by its middle run with each."""
    own = output.scan("ego_returns").filter(ego=ego).sort("mean_return", "run")
    each = own.group_by("teammate").agg(
        pl.mean("normalised", "mean_return"), pl.col("run").get((pl.len() - 1) // 2)
    )
    worst = (
        each.sort("normalised", "mean_return", "teammate", nulls_last=True)
        .head(_FAILURES_SHOWN)
        .collect()
    )
    rows = pa.concat_tables(
        episodes.failure(name, runs[run]) for name, run in worst["teammate", "run"].rows()
    )
    captions = [
        f"{row['teammate']}, with run {row['run']} of {ego} as its partner\n"
        f"{length} steps, return {total:.3g}, where the ego's mean is {row['mean_return']:.3g}"
        for row, length, total in zip(
            worst.to_dicts(),
            rows["length"].to_pylist(),
            rows["episode_return"].to_pylist(),
            strict=True,
        )
    ]
    return duet(inputs, rows, captions)
