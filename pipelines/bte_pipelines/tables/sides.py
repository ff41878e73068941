"""Which episodes stand for each side of an explanation, and those as its sample."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from bte.analysis.explanation.sample import Kind, Sample, varying_places
from bte.games.base import TEAMMATE, Game
from bte.games.registry import game_named_by
from bte.games.vocabulary import Vocabulary, Watched
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.episode_rows import rows_of
from bte_pipelines.tables.episodes import action_words, actions_by_seat, frames, logged_columns
from bte_schemas.tables import ACTION_VALUES

CLUSTER = "cluster"

_MOST_EPISODES, _FEWEST_EPISODES = 600, 24
_MOST_BYTES = 320 << 20
_MOST_PARTNERS = 8
_MOST_CHOICES = 32
_KEYS = ["episode_id", "teammate", "partner", "split", "episode_index"]


def with_levels(inputs: Inputs, by: str) -> pl.LazyFrame:
    """The episodes, with what `by` says of each as the text `level`, and any `group`."""
    episodes, group = inputs.table("episodes"), inputs.record.group
    if by == CLUSTER and not inputs.record.labelled:
        found = inputs.table("clusters").select(
            "episode_id", _level=pl.format("cluster {}", CLUSTER)
        )
        episodes, by = episodes.join(found, "episode_id"), "_level"
    named = {"level": by, "group": group or "episode_id"}
    return episodes.select(
        *_KEYS, "length", **{k: pl.col(v).cast(pl.String) for k, v in named.items()}
    )


def levels_of(inputs: Inputs, by: str) -> list[str]:
    if by == "teammate":
        return inputs.task.teammates
    return (
        with_levels(inputs, by)
        .select(pl.col("level").drop_nulls().unique().sort())
        .collect()["level"]
        .to_list()
    )


def chosen_episodes(inputs: Inputs, by: str, names: Sequence[str], steps: int) -> pl.DataFrame:
    """About so many steps, with a `side`, a `unit` and whether they are `held_out`."""
    side = pl.col("level").replace_strict(names, range(len(names)), return_dtype=pl.Int64)
    some = with_levels(inputs, by).filter(pl.col("level").is_in(names))
    if by == "teammate" and not inputs.record.group:
        some = some.filter(pl.col("episode_index") < _MOST_EPISODES)
    rows = some.with_columns(side=side).sort("episode_index", "episode_id").collect()
    # One recording of a label is that label, and its episodes are all that can vary.
    if rows.group_by("side").agg(pl.n_unique("group"))["group"].min() == 1:
        rows = rows.with_columns(group="episode_id")
    rows = rows.sort(pl.int_range(pl.len()).over("side", "group"), maintain_order=True)
    rows = _with_equal_partners(rows, names) if by != "partner" else rows
    turn = pl.int_range(pl.len()).over("side")
    rows = rows.with_columns(turn=turn).sort("turn", "side")
    layout, game = inputs.record.obs, inputs.task.game
    # Without a game's own words, every column is summarised in wider numbers.
    size = np.dtype(layout.dtype).itemsize if game and game.vocabulary else 8
    steps = min(steps, _MOST_BYTES // (size * len(layout.names)))
    fitting = rows.filter(pl.col("length").cast(pl.Int64).cum_sum() <= steps)["turn"].n_unique()
    rows = rows.filter(pl.col("turn") < min(max(fitting, _FEWEST_EPISODES), _MOST_EPISODES))
    # Each side's units go to the two halves in turn, partner by partner.
    units = rows.unique("group", keep="first", maintain_order=True).sort(
        "partner", maintain_order=True
    )
    units = units.select("group", held_out=turn % 2 == 0).with_row_index("unit")
    return rows.join(units, "group", maintain_order="left")


def _with_equal_partners(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """As many of each side with each partner, so that no partner makes them differ.

    The partners that are the two sides' own come first, as they do in `distances`.
    """
    counts = rows.drop_nulls("partner").group_by("partner", "side").len()
    shared = counts.group_by("partner").agg(pl.min("len"), sides=pl.len())
    shared = shared.filter(sides=rows["side"].n_unique())
    if shared.is_empty():
        return rows
    own = pl.col("partner").is_in(names) & (len(names) == 2)
    shared = shared.sort(~own, -pl.col("len").cast(pl.Int64), "partner").head(_MOST_PARTNERS)
    rows = rows.join(shared, "partner", maintain_order="left")
    rows = rows.with_columns(turn=pl.int_range(pl.len()).over("side", "partner"))
    return rows.filter(pl.col("turn") < pl.col("len")).sort(~own, "turn", "partner")


def read_sample(inputs: Inputs, chosen: pl.DataFrame) -> tuple[Sample, pa.Table]:
    """With the episodes' rows."""
    game, layout = inputs.task.game, inputs.task.actions
    stored = [ACTION_VALUES.name if layout.values else "actions"] * bool(layout.seats)
    more = [*stored, *inputs.source.film_columns(inputs), *(logged_columns(game) if game else ())]
    rows = rows_of(
        inputs, chosen, ["obs", "length", "episode_return", "terminated", "rewards", *more]
    )
    obs, lengths = (
        frames(rows["obs"].combine_chunks(), inputs.record.obs),
        rows["length"].to_numpy(),
    )
    names, compact = inputs.record.obs.names, inputs.task.compact.places
    places = varying_places(obs, compact[compact < len(names)])
    game = game or game_named_by(names, obs[: lengths[0]])
    if stored:
        taken, kind, words = _actions(inputs, rows[stored[0]].combine_chunks(), lengths, game)
    else:
        changing = obs[:, places[:_MOST_CHOICES]].astype(float)
        taken, kind = np.roll(changing, -1, 0) - changing, "changes"
        taken[np.cumsum(lengths) - 1] = np.nan
        words = Vocabulary(
            [f"has {names[at]} change by a mean of" for at in places[:_MOST_CHOICES]]
        )
    outcomes = {
        name: pl.Series(rows[name]).cast(pl.Float64).to_numpy()
        for name in ("episode_return", "length", "terminated")
    }
    side, unit, held_out = (chosen[name].to_numpy() for name in ("side", "unit", "held_out"))
    watched = Watched(obs, lengths, taken)
    about = side, unit, held_out, outcomes, _balanced_partners(chosen)
    return Sample(watched, names, places, words, kind, *about), rows


def _balanced_partners(chosen: pl.DataFrame) -> np.ndarray | None:
    """Each episode's, if every side has as many held-out episodes with each."""
    counts = chosen.filter("held_out").group_by("partner", "side").len()
    each = counts.group_by("partner").agg(sides=pl.len(), sizes=pl.n_unique("len"))
    even = set(each["sides", "sizes"].rows()) == {(chosen["side"].n_unique(), 1)}
    if chosen["partner"].has_nulls() or not even:
        return None
    return chosen["partner"].rank("dense").to_numpy()


def _actions(
    inputs: Inputs, column: pa.Array, lengths: np.ndarray, game: Game | None
) -> tuple[np.ndarray, Kind, Vocabulary]:
    layout, own = (
        inputs.task.actions,
        inputs.task.game and inputs.task.game.seating[TEAMMATE].action,
    )
    taken = actions_by_seat(column, lengths, layout)
    if layout.choices:
        first = np.where(taken[:, 0] < 0, np.nan, np.array(layout.choices)[taken[:, 0]])
    elif own and not own.continuous:
        first = taken[:, 0]
    else:
        width = own.size if own else layout.values or 1
        names = inputs.record.imported.action_columns if inputs.record.imported else []
        if len(names) != width:
            names = [f"action {at}" for at in range(width)] if width > 1 else ["its action"]
        return taken[:, :width], "values", Vocabulary.of_amounts(names)
    vocabulary, named = (
        game and game.vocabulary,
        action_words(inputs.table("episodes")) if inputs.record.imported else [],
    )
    seen, counts = np.unique(first[~np.isnan(first)].astype(int), return_counts=True)
    if vocabulary and not named and set(seen) <= set(range(len(vocabulary.actions))):
        kept = np.arange(len(vocabulary.actions))
    else:
        common = np.sort(seen[np.argsort(-counts, kind="stable")[:_MOST_CHOICES]])
        kept = np.arange(own.size) if own and inputs.record.gives_chances else common
        vocabulary = Vocabulary(
            [f'chooses "{named[at]}"' if named else f"takes action {at}" for at in kept]
        )
    taken = np.where(np.isnan(first[:, None]), np.float32(np.nan), first[:, None] == kept)
    return taken, "choices", vocabulary
