"""A new teammate against the roster: who it acts like, and where the trained map puts it."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from bte.analysis.pairs import pair_statistics
from bte.analysis.placement import Placement
from bte.encoder.sequences import Sequences
from bte.games.tables import PlayError
from bte.policies.catalogue import bundled_policies
from bte.policies.policy import Policy
from bte.rollout.episodes import Episodes
from bte.rollout.loop import max_episodes, start_keys
from bte.rollout.play import line_up_of, play
from bte.rollout.replay import Logged, others_frames
from bte_pipelines.engine.capabilities import CHANCES, POLICIES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar, say
from bte_pipelines.report.figure_files import FigureFiles
from bte_pipelines.report.page import publish_section
from bte_pipelines.report.placed_episodes import place_episodes
from bte_pipelines.report.placed_map import publish_map
from bte_pipelines.report.text_tables import neighbours_table, placed_returns_table
from bte_pipelines.sources.rollouts.loading import player_name
from bte_pipelines.tables.columns import limits_of
from bte_pipelines.tables.encoder import mean_latents, trained_weights
from bte_pipelines.tables.episodes import logged, logged_columns
from bte_pipelines.tables.sequences import as_the_encoder_reads
from bte_pipelines.tables.visitors import Visitors
from bte_schemas import tables
from bte_schemas.errors import InputError

_EPISODES = 100
"""With each partner."""
_VARIANT = 0.5
"""Of the usual distance between a teammate and its nearest."""


EPISODES_OF = "episodes/"


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    """The study remembers what was placed, and that may have gone or changed since."""
    try:
        place_anew(inputs, output, executor)
    except InputError as error:
        notes = [f"{output.variant} cannot be placed on the present map. {error}"]
        say("note", notes[0])
        output.reopen()
        output.mark_incomplete()
        output.publish_notes(notes)
        publish_section(output, "notes", title=f"Placed: {output.variant}", notes=notes)


def place_anew(inputs: Inputs, output: Output, _: Executor) -> None:
    name = output.variant
    if guest := inputs.record.placed_policies.get(name):
        _place_policy(inputs, inputs.guest_policy(guest), guest.gives_chances, output)
    elif name.startswith(EPISODES_OF):
        Visitors(inputs, other := inputs.sibling(name.removeprefix(EPISODES_OF))).check()
        place_episodes(inputs, other, output)
    else:
        # Format 2 kept no copy.
        known = {policy.digest(): policy for policy in bundled_policies(inputs.game).values()}
        if inputs.record.placements[name] not in known:
            raise InputError("An earlier bte placed it, and kept no copy. Place it again.")
        _place_policy(inputs, known[inputs.record.placements[name]], True, output)


def _place_policy(inputs: Inputs, policy: Policy, gives_chances: bool, output: Output) -> None:
    from bte.encoder.building import build_encoder

    name, task = output.variant, inputs.task
    encoder, weights = build_encoder(inputs.recipe, task), trained_weights(inputs)
    names, logs, latents, votes = task.teammates, [], {}, np.zeros(len(task.teammates))
    count, outcomes = min(_EPISODES, max_episodes(inputs.game)), []
    with bar("place", count * len(task.partners), "episodes") as advance:
        for partner in task.partners:
            played = _play(inputs, name, policy, partner, count)
            logs.append(Logged.of_played(inputs.game, played))
            encoded = encoder.encode(weights, _sequences(inputs, played, logs[-1]))
            latents[partner] = encoded.latents
            votes += np.bincount(task.places[0][encoded.predictions], minlength=len(names))
            outcomes.append(
                _outcomes(inputs, played).with_columns(partner=pl.lit(partner or None, pl.String))
            )
            advance(count)
        if gives_chances and inputs.has(CHANCES):
            nearest, neighbours = _by_chances(inputs, name, policy, logs)
        else:
            nearest, neighbours = _by_latents(inputs, np.vstack(list(latents.values())))
    shares = pl.Series(votes / votes.sum()) if inputs.recipe.labels else None
    neighbours = neighbours.with_columns(
        placed=pl.lit(name),
        teammate=pl.Series(names),
        named_share=shares,
        **dict.fromkeys(tables.OF_PLACED_EPISODES.names),
    )
    neighbours = neighbours.sort("distance", "teammate")
    output.publish_table("neighbours", neighbours)
    notes = list(_verdict(inputs, name, neighbours))
    partners = [nearest] if nearest in latents else task.partners
    image = _map(inputs, name, {partner: latents[partner] for partner in partners}, output)
    output.publish_notes(notes)
    returns = pair_statistics(pl.concat(outcomes).lazy(), ["partner"], limits_of(inputs))
    roster = inputs.table("pairs").group_by("partner").agg(roster_return=pl.mean("mean_return"))
    returns = returns.join(
        roster.collect(), "partner", "left", nulls_equal=True, maintain_order="left"
    )
    output.publish_table("placed_returns", returns := returns.with_columns(placed=pl.lit(name)))
    shown = [neighbours_table(neighbours), placed_returns_table(returns, inputs.record)]
    publish_section(output, "place", name=name, notes=notes, tables=shown, image=image)


def _outcomes(inputs: Inputs, played: Episodes) -> pl.DataFrame:
    rows = pl.DataFrame({"episode_return": played.returns, "length": played.lengths})
    ended = pl.Series(played.terminated) if inputs.game.has_goal else pl.lit(None, pl.Boolean)
    return rows.with_columns(terminated=ended)


def _play(inputs: Inputs, name: str, newcomer: Policy, partner: str, count: int) -> Episodes:
    game, role = inputs.game, inputs.record.partner_role
    keys = start_keys(inputs.config.seed, "", partner, "placed", range(count))
    try:
        return play(game, line_up_of(game, newcomer, role and inputs.policy(role, partner)), keys)
    except PlayError as error:
        who = player_name(role, partner) if role and error.seat else name
        episode = f"{error.episode} with {partner}" if partner else str(error.episode)
        raise error.named("the game" if error.seat is None else who, episode) from error.__cause__


def _by_chances(
    inputs: Inputs, name: str, newcomer: Policy, logs: list[Logged]
) -> tuple[str, pl.DataFrame]:
    """The teammate that it acts most like, and its exact distance from each."""
    game, names, partners = inputs.game, inputs.task.teammates, inputs.task.partners
    policies = [*(inputs.policy("teammates", other) for other in names), newcomer]
    placement, count = Placement(game, policies, len(partners)), len(logs[0].lengths)
    try:
        for place, log in enumerate(logs):
            placement.add(len(names), place, log)
        nearest = names[placement.borrowed()]
        for shard in inputs.shards():
            theirs = shard.partner in (shard.teammate, nearest) or nearest not in partners
            if theirs and shard.split == "test" and shard.first < count:
                rows = inputs.read(shard, logged_columns(game))
                pair = names.index(shard.teammate), partners.index(shard.partner)
                placement.add(*pair, logged(rows.slice(0, count - shard.first), game))
    except PlayError as error:
        raise error.of_candidate([*names, name]) from error.__cause__
    return nearest, placement.neighbours(inputs.task.owned)


def _by_latents(inputs: Inputs, latents: np.ndarray) -> tuple[str, pl.DataFrame]:
    """The same from mean latents. A stranger's can lie anywhere, so none is called a copy."""
    distance = np.linalg.norm(mean_latents(inputs) - latents.mean(0), axis=1)
    rows = pl.DataFrame({"distance": distance})
    nearest = inputs.task.teammates[np.nanargmin(distance)]
    return nearest, rows.with_columns(separability=None, alike=False, near_copy=False)


def _sequences(inputs: Inputs, played: Episodes, log: Logged) -> Sequences:
    frames = inputs.task.compact.narrow_rows(played.obs)
    whole = Sequences.of(frames, played.lengths, actions=played.actions.reshape(len(frames), -1))

    def others() -> np.ndarray:
        return others_frames(inputs.game, log) if played.others is None else played.others

    return as_the_encoder_reads(inputs, whole, others)


def _verdict(inputs: Inputs, name: str, neighbours: pl.DataFrame) -> Iterator[str]:
    nearest = neighbours.head(3).select("teammate", "distance").rows()
    yield f"Nearest to {name}: {', '.join(f'{other} ({far:.2f})' for other, far in nearest)}."
    if not neighbours["separability"].count():
        yield (
            "These distances are between mean latents, as not all the chances are known. They "
            "show whom it is most like, and not how like: the encoder knows only how the roster's "
            "teammates differ, so a policy unlike them all can still land beside one."
        )
        return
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
    inputs: Inputs, name: str, by_partner: dict[str, np.ndarray], output: Output
) -> FigureFiles:
    """The map shows own partners, if there are any, so the newcomer gets its nearest teammate's."""
    latents, (partner, *more) = np.vstack(list(by_partner.values())), by_partner
    partners = [partner or None for partner, some in by_partner.items() for _ in some]
    placed = pl.DataFrame({"partner": partners}, {"partner": pl.String}).with_columns(
        placed=pl.lit(name), episodes_of=None, episode_id=None
    )
    whose = f"the best response to {partner}" if inputs.record.has_best_responses else partner
    title = f"{name}, with {'each partner' if more else whose}" if partner else name
    return publish_map(inputs, output, placed, latents, title)


place = Stage(
    "place",
    _run,
    version=5,
    needs=["tsne", "distances", "pairs"],
    consults=["baseline", "clusters"],
    writes={
        "neighbours": Table(tables.NEIGHBOURS),
        "placed": Table(tables.PLACED),
        "placed_returns": Table(tables.PLACED_RETURNS, [POLICIES]),
    },
    requires=[TEAMMATES],
    variants=lambda record: {name: [name, digest] for name, digest in record.placements.items()},
)
