"""Each episode's cluster, what the clusters are like, and how they line up with any labels."""

import numpy as np
import polars as pl

from bte.analysis.pairs import pair_statistics
from bte_pipelines.engine import NO_LABELS, TEAMMATES, Executor, Inputs, Output, Stage, Table
from bte_pipelines.progress import bar
from bte_pipelines.report.cautions import found_behaviour
from bte_pipelines.tables.columns import factors_of, limits_of, with_groups
from bte_schemas import tables

_MOST_FITTED = 5000


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    with bar("clusters", 1, "search") as advance:
        for _ in executor.map(_cluster, [(inputs, output)]):
            advance(1)


def _cluster(inputs: Inputs, output: Output) -> None:
    # Only workers need scikit-learn.
    from bte.analysis.clusters import ONE_CLUSTER, find_clusters, typical_episodes

    clustering, tested = ONE_CLUSTER, []
    if found_behaviour(inputs):
        clustering = find_clusters(_matrix(_sample(inputs)), inputs.config.seed)
    # A file at a time, which bounds the latents that are held.
    for number, part in enumerate(inputs.parts("latents")):
        rows = part.select("episode_id", "split", "latent").collect()
        rows = rows.with_columns(cluster=clustering.of(_matrix(rows)))
        output.publish_table("clusters", rows, number)
        tested.append(rows.filter(split="test").head(_MOST_FITTED))
    # The source may have a column of that name.
    episodes = inputs.table("episodes").rename({"cluster": "source_cluster"}, strict=False)
    members = episodes.join(output.scan("clusters").drop("split"), on="episode_id")
    summary = pair_statistics(with_groups(inputs, members), ["cluster"], limits_of(inputs))
    test = pl.concat(tested)
    typical = typical_episodes(test, _matrix(test))
    output.publish_table(
        "cluster_summary", summary.join(typical, "cluster", "left").sort("cluster")
    )
    output.publish_table("cluster_labels", _line_up(inputs, members))


def _matrix(rows: pl.DataFrame) -> np.ndarray:
    return np.nan_to_num(rows["latent"].explode().to_numpy().reshape(len(rows), -1))


def _sample(inputs: Inputs) -> pl.DataFrame:
    """The first episodes of each class, outside the test split."""
    share = _MOST_FITTED / (inputs.record.count("train") + inputs.record.count("val"))
    most = np.ceil(share * max(inputs.record.counts("train")))
    known = inputs.table("latents").filter(
        pl.col("split") != "test", pl.col("episode_index") < most
    )
    return known.sort("episode_id").collect()


def _line_up(inputs: Inputs, members: pl.LazyFrame) -> pl.DataFrame:
    from bte.analysis.clusters import against_labels

    parts = [pl.DataFrame(tables.CLUSTER_LABELS.empty_table())]
    for factor in (name for name in factors_of(inputs) if name not in ("split", "own_br")):
        column = pl.col("source_cluster" if factor == "cluster" else factor)
        rows = members.select("cluster", level=column.cast(pl.String)).drop_nulls().collect()
        if rows["level"].n_unique() > 1:
            parts.append(against_labels(rows).with_columns(factor=pl.lit(factor)))
    return pl.concat(parts, how="diagonal_relaxed")


clusters = Stage(
    "clusters",
    _run,
    version=2,
    needs=["latents"],
    writes={
        "clusters": Table(tables.CLUSTERS),
        "cluster_summary": Table(tables.CLUSTER_SUMMARY),
        "cluster_labels": Table(tables.CLUSTER_LABELS),
    },
    requires=[TEAMMATES, NO_LABELS],
    learns=True,
)
