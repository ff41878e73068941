"""A new teammate against the roster: who it acts like, and where the trained map puts it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from bte.analysis.placement import Placement
from bte.encoder.sequences import Sequences
from bte.rollout.loop import Episodes, line_up_of, max_episodes, roll_out, start_keys
from bte.rollout.replay import Logged, partner_frames
from bte.rollout.turn import NO_ACTION
from bte_pipelines.engine.capabilities import POLICIES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.report.cautions import cautions
from bte_pipelines.report.page import publish_section
from bte_pipelines.report.text_tables import neighbours_table
from bte_pipelines.tables.encoder import map_note, trained_weights
from bte_pipelines.tables.episodes import logged
from bte_pipelines.tables.sequences import as_the_encoder_reads
from bte_schemas import tables
from bte_schemas.errors import InputError

_EPISODES = 100
"""With each best response."""
_VARIANT = 0.5
"""Of the usual distance between a teammate and its nearest."""


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    from bte.encoder.building import build_encoder

    name, newcomer = output.variant, inputs.guest
    assert newcomer
    game, names, count = inputs.game, inputs.config.names, min(_EPISODES, max_episodes(inputs.game))
    placement = Placement(game, [*(inputs.policy("teammates", other) for other in names), newcomer])
    encoder, weights = build_encoder(inputs.recipe, inputs.task), trained_weights(inputs)
    n, latents, votes = len(names), {}, np.zeros(len(names))
    with bar("place", count * n, "episodes") as advance:
        for place, partner in enumerate(names):
            keys = start_keys(inputs.config.seed, "", partner, "placed", range(count))
            played = roll_out(
                game, line_up_of(game, newcomer, inputs.policy("best_responses", partner)), keys
            )
            if (played.actions == NO_ACTION).any():
                raise InputError(f"{name} gave action chances that are negative, NaN or all zero.")
            placement.add(n, place, log := Logged.of(game, keys, played.lengths, played.actions))
            encoded = encoder.encode(weights, _sequences(inputs, played, log))
            latents[partner] = encoded.latents
            votes += np.bincount(inputs.task.places[0][encoded.predictions], minlength=n)
            advance(count)
        nearest = names[placement.borrowed()]
        for shard in inputs.shards():
            theirs = shard.partner in (shard.teammate, nearest)
            if theirs and shard.split == "test" and shard.first < count:
                rows = inputs.read(shard, ["start_key", "length", "actions"])
                pair = names.index(shard.teammate), names.index(shard.partner)
                placement.add(*pair, logged(rows.slice(0, count - shard.first), game))
    named = {
        "teammate": pl.Series(names),
        "named_share": votes / (count * n) if inputs.recipe.labels else None,
    }
    neighbours = placement.neighbours(inputs.task.owned).with_columns(placed=pl.lit(name), **named)
    neighbours = neighbours.sort("distance", "teammate")
    output.publish_table("neighbours", neighbours)
    notes = list(_verdict(inputs, name, neighbours))
    images = _map(inputs, name, nearest, latents[nearest], output)
    output.publish_notes(notes)
    table = neighbours_table(neighbours)
    publish_section(output, "place", name=name, notes=notes, tables=[table], images=images)


def _sequences(inputs: Inputs, played: Episodes, log: Logged) -> Sequences:
    frames = inputs.task.compact.narrow_rows(played.obs)
    whole = Sequences.of(frames, played.lengths, actions=played.actions)
    return as_the_encoder_reads(inputs, whole, partial(partner_frames, inputs.game, log))


def _verdict(inputs: Inputs, name: str, neighbours: pl.DataFrame) -> Iterator[str]:
    nearest = neighbours.head(3).select("teammate", "distance").rows()
    yield f"Nearest to {name}: {', '.join(f'{other} ({far:.2f})' for other, far in nearest)}."
    if alike := neighbours.filter("alike")["teammate"].to_list():
        yield f"{name} cannot be told apart from {' or '.join(alike)}."
        return
    spacing, (closest, far) = _usual_spacing(inputs), nearest[0]
    if near := neighbours.filter("near_copy")["teammate"].to_list():
        yield f"{name} is a near copy of {' and '.join(near)}: it seldom chooses otherwise."
    elif far < _VARIANT * (spacing or 0):
        yield f"{name} resembles {closest} more than the roster's teammates do one another."
    else:
        yield f"{name} is unlike them all: it often chooses otherwise than each of them."
    if spacing is not None:
        yield f"For scale, the roster's teammates are typically {spacing:.2f} from their nearest."


def _usual_spacing(inputs: Inputs) -> float | None:
    others = inputs.table("distances").filter(pl.col("teammate") != pl.col("other"))
    usual = others.group_by("teammate").agg(pl.min("distance")).select(pl.median("distance"))
    return usual.collect().item()


def _map(
    inputs: Inputs, name: str, partner: str, latents: np.ndarray, output: Output
) -> dict[str, bytes]:
    """The map shows own best responses, so the newcomer gets that of its nearest teammate."""
    # Every run reads this stage's declaration, and these take seconds to import.
    from bte.analysis.embedding import place_on_map
    from bte.figures.maps import tsne_figure
    from bte.figures.style import render

    known = inputs.table("latents").filter(split="test").select("episode_id", "latent")
    points = (
        inputs.table("tsne")
        .filter(split="test")
        .join(known, on="episode_id")
        .sort("episode_id")
        .collect()
    )
    x, y = np.empty((2, 0))
    if len(points):
        x, y = place_on_map(
            np.array(points["latent"].to_list()), points["x", "y"].to_numpy(), latents
        ).T
    placed = pl.DataFrame({"x": x, "y": y}).with_columns(
        placed=pl.lit(name), partner=pl.lit(partner)
    )
    output.publish_table("placed", placed)
    quality = map_note(inputs, "test")
    title = f"{name}, with the best response to {partner}"
    files = render(
        partial(tsne_figure, points, inputs.config.names, title, quality, cautions(inputs), placed)
    )
    for suffix, data in files.items():
        output.folder.publish(f"map.{suffix}", data)
    return {"map": files["png"]}


place = Stage(
    "place",
    _run,
    version=3,
    needs=["tsne", "distances"],
    consults=["baseline", "clusters"],
    writes={"neighbours": Table(tables.NEIGHBOURS), "placed": Table(tables.PLACED)},
    requires=[TEAMMATES, POLICIES],
    variants=lambda record: {name: [name, digest] for name, digest in record.placements.items()},
    on_request=True,
)
