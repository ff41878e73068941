"""What the report's scripts draw from: points, matrices, and a sample of replays that fits."""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from bte.analysis.accuracy import confusions
from bte.boxnet.energy import Energy, energy
from bte.figures.maps import marks
from bte.games.films import Film
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.text_tables import estimate
from bte_pipelines.sources.trials.tables import boards
from bte_pipelines.tables.encoder import judged, mapped_points
from bte_schemas.tables import PAIR

MOST_POINTS = 5000
_REPLAY_BYTES = 4 << 20
_MOST_OBS_BYTES = 200 << 20
_MOST_REPLAYS = 4000
_LONGEST_TEXT = 600
_MOST_PICTURES = 1500
"""Of an environment's own, each of which takes some milliseconds to draw."""


def by_cluster(inputs: Inputs, points: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The points with their cluster's name as their `teammate`, and all those names."""
    named = pl.format("cluster {}", "cluster")
    clusters = inputs.table("clusters").select("episode_id", teammate=named)
    points = (
        points.lazy().drop("teammate").join(clusters, "episode_id", maintain_order="left").collect()
    )
    return points, inputs.table("cluster_summary").select(named).collect().to_series().to_list()


def pair_data(inputs: Inputs) -> dict[str, object]:
    names, partners = inputs.task.teammates, inputs.task.partners
    mapped = mapped_points(inputs).drop("latent").sort("episode_index", "episode_id")
    points = mapped.head(MOST_POINTS).collect()
    groups, typical = names, []
    if not inputs.recipe.labels:
        points, groups = by_cluster(inputs, points)
        typical = (
            inputs.table("cluster_summary")
            .select("cluster", "typical")
            .drop_nulls()
            .collect()
            .rows()
        )
    test = inputs.table("episodes").filter(judged(inputs))
    is_typical = pl.col("episode_id").is_in([name for _, some in typical for name in some])
    # First one episode of each pair, own best responses ahead, and then the map's by their index.
    wanted = (
        test.filter(
            (pl.col("episode_index") == 0)
            | is_typical
            | pl.col("episode_id").is_in(points["episode_id"].implode())
        )
        .select("episode_id", *PAIR, "episode_index", "length", "episode_return")
        .sort(~is_typical, "episode_index", ~pl.col("own_br"), "episode_id")
        .collect()
    )
    frame_bytes = len(inputs.record.obs.names) * np.dtype(inputs.record.obs.dtype).itemsize
    fitting = wanted.filter(
        pl.col("length").cast(pl.Int64).cum_sum() * frame_bytes <= _MOST_OBS_BYTES
    )
    rows = _rows(inputs, fitting.head(_MOST_REPLAYS))
    confused = confusions(inputs.table("latents"), "test").group_by(
        "teammate", "predicted_teammate"
    )
    firsts = {row[1:3]: row[0] for row in wanted.filter(episode_index=0).rows()}
    return {
        "teammates": names,
        "partners": partners,
        "groups": groups,
        "bestResponses": inputs.record.has_best_responses,
        "colours": [colour for colour, _ in marks(len(groups))],
        "typical": typical,
        "points": points.select(
            "episode_id",
            "predicted_teammate",
            "predicted_partner",
            pl.col("x", "y").round(2),
            "teammate",
        ).rows(),
        "episodes": {row[0]: row[1:] for row in wanted.drop("own_br", "episode_index").rows()},
        "confusions": confused.agg(pl.sum("n")).sort(pl.all()).rows(),
        "pairs": [
            [
                row["teammate"],
                row["partner"],
                row["mean_return"],
                f"return {estimate(row, 'mean_return')}, length {estimate(row, 'mean_length', 1)}, "
                f"over {row['n']:,} episodes",
                firsts.get((row["teammate"], row["partner"])),
            ]
            for row in inputs.table("pairs").collect().to_dicts()
        ],
        "replays": _packed(inputs, rows, ({} for _ in range(len(rows)))),
    }


def trial_data(inputs: Inputs) -> dict[str, object]:
    listed = (
        inputs.table("metrics")
        .sort("episode_index", "condition")
        .head(_MOST_REPLAYS)
        .select("episode_id", "condition", "seed", "outcome", "length", "episode_index")
        .collect()
    )
    rows = _rows(inputs, listed, "texts", "plans")
    replays = _packed(inputs, rows, _commentary(inputs, rows))
    shown = listed.drop("episode_index").filter(pl.col("episode_id").is_in(list(replays)))
    return {"trials": shown.sort("condition", maintain_order=True).rows(), "replays": replays}


def _commentary(inputs: Inputs, rows: pa.Table) -> Iterator[dict[str, object]]:

    for row in rows.to_pylist():
        points = np.round([energy(board) for board in boards(row, inputs.record.obs)], 2)
        texts = [
            [
                text["t"],
                text["kind"],
                text["subject"] or text["agent"],
                text["text"][:_LONGEST_TEXT],
            ]
            for text in row["texts"]
            if text["kind"] in ("spy_model", "justification")
        ]
        curves = dict(zip(Energy._fields, points.T.tolist(), strict=True))
        yield {"energy": curves, "texts": texts, "plans": row["plans"], "spies": row["spy_agents"]}


def _rows(inputs: Inputs, episodes: pl.DataFrame, *more: str) -> pa.Table:
    """The rows of these episodes in their order, reading one shard at a time."""
    ids = episodes["episode_id"]
    columns, wanted, parts = (
        sorted({"episode_id", "length", "obs", *inputs.source.film_columns(inputs), *more}),
        set(ids),
        [],
    )
    reach = max(episodes["episode_index"], default=0)
    for shard in inputs.shards():
        if (shard.split == "test" or inputs.record.maps_all) and shard.first <= reach:
            rows = inputs.read(shard, columns)
            parts.append(rows.filter([name in wanted for name in rows["episode_id"].to_pylist()]))
    table = pa.concat_tables(parts)
    places = {name: place for place, name in enumerate(table["episode_id"].to_pylist())}
    return table.take(pa.array([places[name] for name in ids], pa.int64()))


def _packed(inputs: Inputs, rows: pa.Table, extras: Iterable[dict[str, object]]) -> dict[str, str]:
    """Each is compressed alone, so that the page unpacks only those that are played."""
    packed, size, pictures = {}, 0, 0
    films = inputs.source.films(inputs, rows) if len(rows) else iter(())
    for name, film, extra in zip(rows["episode_id"].to_pylist(), films, extras, strict=True):
        text = json.dumps(_plain(film) | extra, separators=(",", ":"))
        data = base64.b64encode(zlib.compress(text.encode())).decode()
        if (size := size + len(data)) <= _REPLAY_BYTES:
            packed[name] = data
        if size > _REPLAY_BYTES or (pictures := pictures + len(film.pictures)) > _MOST_PICTURES:
            break
    return packed


def _plain(film: Film) -> dict[str, object]:
    """Frames are given as differences, which compress far better."""
    layers = [
        [sprite, np.diff(places[:, 0], prepend=0).tolist(), *places[:, 1:].T.tolist()]
        for sprite, places in film.layers
        if len(places)
    ]
    pictures = [base64.b64encode(picture).decode() for picture in film.pictures]
    return vars(film) | {"layers": layers, "pictures": pictures}
