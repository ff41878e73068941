"""Arrow schemas of the lake's tables."""

from itertools import product
from typing import Any

import pyarrow as pa

Row = dict[str, Any]
"""A table's row, by column."""

PAIR = ["teammate", "partner", "own_br"]
GROUP = "group_name"
"""Of an episode, in an import whose episodes come in groups."""

_PAIR = [("teammate", pa.string()), ("partner", pa.string()), ("own_br", pa.bool_())]
_EPISODE = [("episode_id", pa.string()), ("split", pa.string()), *_PAIR]


def _estimate(name: str) -> list[tuple[str, pa.DataType]]:
    return [(name + suffix, pa.float64()) for suffix in ("", "_low", "_high")]


EPISODES = pa.schema(
    [
        *_EPISODE,
        ("episode_index", pa.int64()),
        ("length", pa.int32()),
        ("episode_return", pa.float32()),
        ("terminated", pa.bool_()),
        ("start_key", pa.uint64()),
        # One frame a value. A fixed-size binary reads faster, but pandas cannot open it.
        ("obs", pa.list_(pa.binary())),
        ("actions", pa.list_(pa.list_(pa.int8()))),
        ("rewards", pa.list_(pa.float32())),
    ]
)
PARTNER_OBS = pa.field("partner_obs", pa.list_(pa.binary()))
"""Only in a user's game, where the other seats can see what the teammate does not."""
FINAL_OBS = pa.field("final_obs", pa.binary())
"""What the teammate saw after the last step."""
ACTION_NAMES = "action_names"
"""Only in an import whose actions are words: those, in the order of their numbers."""
LEGAL = pa.field("legal", pa.list_(pa.binary()))
"""Only in a Python game, which no stage replays: a bit for each seat and action."""
ACTION_VALUES = pa.field("action_values", pa.list_(pa.list_(pa.list_(pa.float32()))))
"""Continuous actions, by step and seat. Only the shards of a study that has some hold it."""

PAIRS = pa.schema(
    [
        *_PAIR,
        ("n", pa.int64()),
        *_estimate("mean_return"),
        *_estimate("mean_length"),
        *_estimate("completion_rate"),
    ]
)

CURVES = pa.schema(
    [
        ("epoch", pa.int64()),
        ("seconds", pa.float64()),
        ("train_loss", pa.float64()),
        ("train_accuracy", pa.float64()),
        ("val_loss", pa.float64()),
        ("val_accuracy", pa.float64()),
        ("chosen", pa.bool_()),
    ]
)

UPDATES = pa.schema([("update", pa.int64()), ("loss", pa.float64())])

LATENTS = pa.schema(
    [
        *_EPISODE,
        ("episode_index", pa.int64()),
        ("latent", pa.list_(pa.float32())),
        ("predicted_teammate", pa.string()),
        ("predicted_partner", pa.string()),
    ]
)

ACCURACY = pa.schema(
    [
        *_PAIR,
        ("split", pa.string()),
        ("n", pa.int64()),
        ("correct", pa.int64()),
        ("correct_teammate", pa.int64()),
        ("correct_partner", pa.int64()),
        *_estimate("accuracy"),
    ]
)

TSNE = pa.schema(
    [
        ("episode_id", pa.string()),
        ("split", pa.string()),
        ("teammate", pa.string()),
        ("x", pa.float64()),
        ("y", pa.float64()),
    ]
)

_INTEGER, _NUMBER, _TEXT, _FLAG = pa.int64(), pa.float64(), pa.string(), pa.bool_()


def _all(kind: pa.DataType, *names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, kind) for name in names]


def _curve_summaries(*names: str) -> list[tuple[str, pa.DataType]]:
    kinds = product(("", "_horizon"), names, ("auc", "slope"))
    return [(f"{kind}_{name}{span}", _NUMBER) for span, name, kind in kinds]


_HITS = ("correct", "correct_teammate", "correct_partner")
_COUNTED = [*_PAIR, ("split", _TEXT), ("n", _INTEGER)]

ACCURACY_BY_STEPS = pa.schema([*_COUNTED, ("steps", _INTEGER), *_all(_INTEGER, *_HITS)])
ACCURACY_BY_GROUP = pa.schema([*_COUNTED, (GROUP, _TEXT), *_all(_INTEGER, *_HITS)])
CEILING = pa.schema([*_COUNTED, *_all(_NUMBER, *_HITS), *_estimate("accuracy")])
CEILING_BY_STEPS = pa.schema([*_COUNTED, ("steps", _INTEGER), *_all(_NUMBER, *_HITS)])
POSTERIOR = pa.schema([*_EPISODE, *_all(pa.list_(pa.float32()), "p_teammate", "p_partner")])
DISTANCES = pa.schema(
    [
        *_all(_TEXT, "teammate", "other"),
        *_all(_NUMBER, "distance", "separability"),
        *_all(_FLAG, "alike", "exact"),
    ]
)
AUDIT = pa.schema(
    [
        *_all(_TEXT, "teammate", "partner"),
        *_all(_NUMBER, "own_return", "other_return"),
        *_estimate("gain"),
        *_all(_NUMBER, "p_value", "p_holm"),
        ("significant", _FLAG),
    ]
)
COVERAGE = pa.schema(
    [
        ("k", _INTEGER),
        ("teammates", pa.list_(_TEXT)),
        *_all(_NUMBER, "coverage", "random_coverage"),
        ("weights", pa.list_(_NUMBER)),
        ("stands_for", pa.list_(pa.list_(_TEXT))),
        *_all(_NUMBER, "tau", "random_tau"),
    ]
)
MAP_QUALITY = pa.schema(
    [
        ("split", _TEXT),
        *_all(_INTEGER, "n", "neighbours"),
        *_all(_NUMBER, "trustworthiness", "purity", "chance", "fidelity"),
    ]
)
CLUSTERS = pa.schema([*_all(_TEXT, "episode_id", "split"), ("cluster", _INTEGER)])
CLUSTER_SUMMARY = pa.schema(
    [
        *_all(_INTEGER, "cluster", "n"),
        *_estimate("mean_return"),
        *_estimate("mean_length"),
        ("typical", pa.list_(_TEXT)),
    ]
)
CLUSTER_LABELS = pa.schema(
    [*_all(_TEXT, "factor", "level"), *_all(_INTEGER, "cluster", "n"), ("adjusted_rand", _NUMBER)]
)
OF_PLACED_EPISODES = pa.schema(
    [("episodes_of", _TEXT), ("n", _INTEGER), ("nearest_share", _NUMBER), ("fit", _TEXT)]
)
NEIGHBOURS = pa.schema(
    [
        *_all(_TEXT, "placed", "teammate"),
        *_all(_NUMBER, "distance", "separability", "named_share"),
        *_all(_FLAG, "alike", "near_copy"),
        *OF_PLACED_EPISODES,
    ]
)
PLACED_RETURNS = pa.schema(
    [
        *_all(_TEXT, "placed", "partner"),
        *(field for field in PAIRS if field.name not in PAIR),
        ("roster_return", _NUMBER),
    ]
)
PLACED = pa.schema(
    [
        *_all(_TEXT, "placed", "partner"),
        *_all(_NUMBER, "x", "y"),
        *_all(_TEXT, "episodes_of", "episode_id"),
    ]
)

_RUN_WITH_TEAMMATE = [("ego", _TEXT), ("run", _INTEGER), ("teammate", _TEXT)]
EGO_EPISODES = pa.schema(
    [
        *_RUN_WITH_TEAMMATE,
        *_all(_INTEGER, "episode_index", "length"),
        ("episode_return", _NUMBER),
        ("terminated", _FLAG),
    ]
)
EGO_RETURNS = pa.schema(
    [
        *_RUN_WITH_TEAMMATE,
        ("n", _INTEGER),
        *_all(_NUMBER, "mean_return", "normalised"),
        ("policy", _TEXT),
    ]
)
EGO_REFERENCES = pa.schema(
    [*_all(_TEXT, "teammate", "rule", "partner"), *_all(_NUMBER, "floor", "reference", "vote")]
)
EGO_SCORES = pa.schema(
    [
        *_all(_TEXT, "ego", "measure"),
        ("runs", _INTEGER),
        *_estimate("value"),
        *_estimate("one_vote"),
    ]
)
EGO_CONTRASTS = pa.schema([*_all(_TEXT, "ego", "versus"), *_estimate("probability_of_improvement")])
EGO_PROFILES = pa.schema([("ego", _TEXT), ("threshold", _NUMBER), *_estimate("share")])
EGO_GROUPS = pa.schema([("ego", _TEXT), ("teammates", pa.list_(_TEXT)), *_estimate("score")])

_EXPLAINED = _all(_TEXT, "factor", "teammate", "other")
DIFFERENCES = pa.schema(
    [
        *_EXPLAINED,
        ("rank", _INTEGER),
        ("kind", _TEXT),
        ("features", pa.list_(_TEXT)),
        ("text", _TEXT),
        *_all(_NUMBER, "value", "versus"),
        *_estimate("effect"),
        *_all(_NUMBER, "p_holm", "strength"),
        ("n", _INTEGER),
        ("exact", _FLAG),
    ]
)
DISAGREEMENTS = pa.schema(
    [
        *_EXPLAINED,
        ("episode_id", _TEXT),
        ("t", _INTEGER),
        ("disagreement", _NUMBER),
        ("choices", pa.list_(_TEXT)),
        *_all(pa.list_(_NUMBER), "teammate_choice", "other_choice"),
        ("about", _TEXT),
        ("picture", pa.binary()),
    ]
)
DESCRIPTIONS = pa.schema([*_all(_TEXT, "teammate", "text"), ("features", pa.list_(_TEXT))])

TRIAL_FACTORS = ["condition", "system", "spies", "max_boxes", "seed", "agents"]
TEXT = pa.struct([("t", _INTEGER), *_all(_TEXT, "agent", "kind", "subject", "text")])
TRIALS = pa.schema(
    [
        *_all(_TEXT, "episode_id", "split"),
        *zip(TRIAL_FACTORS, (_TEXT, _TEXT, _FLAG, _INTEGER, _INTEGER, _TEXT), strict=True),
        *(
            field
            for field in EPISODES
            if field.name not in ["episode_id", "split", "start_key", *PAIR]
        ),
        ("outcome", _TEXT),
        ("final_obs", pa.binary()),
        *_all(pa.list_(_TEXT), "plans", "spy_agents"),
        ("texts", pa.list_(TEXT)),
    ]
)

METRICS = pa.schema(
    [
        *_all(_TEXT, "episode_id", "split"),
        *_all(_INTEGER, "episode_index", "length", "steps_horizon"),
        ("converged", _FLAG),
        *_all(_NUMBER, "episode_return", "start_energy"),
        *_curve_summaries("norm1", "norm2"),
    ]
)
"""A study's factors follow these, and for BoxNet so do `TRIAL_METRICS`."""

TRIAL_METRICS = [
    "start_state", "outcome", "aborted", "responses", "responses_with_plan", "boxes_to_targets",
    "boxes_to_other", "boxes_to_targets_per_response",
    *(name for name, _ in _curve_summaries("remaining_moves")),
]  # fmt: skip
ENERGY = pa.schema(
    [("episode_id", _TEXT), *_all(pa.list_(_NUMBER), "norm1", "norm2", "remaining_moves")]
)

_COMPARED = _all(_TEXT, "factor", "agents")
_MEASURED = [*_COMPARED, *_all(_TEXT, "unit", "metric", "scope", "level"), ("n", _INTEGER)]
CONDITIONS = pa.schema([*_MEASURED, *_estimate("mean")])
CONTRASTS = pa.schema(
    [
        *_MEASURED,
        ("versus", _TEXT),
        *_all(_INTEGER, "n_versus", "units"),
        ("paired", _FLAG),
        *_all(_NUMBER, "mean", "mean_versus"),
        *_estimate("effect"),
        *_all(_NUMBER, "p_value", "p_holm"),
    ]
)
IMPORTANCE = pa.schema(
    [
        *_COMPARED,
        *_all(_TEXT, "target", "feature"),
        ("n", _INTEGER),
        *_all(_NUMBER, "impurity", "permutation", "held_out_r2"),
        ("predictive", _FLAG),
    ]
)

_PLAYED = _all(_TEXT, "condition", "agents")
SIMILARITY = pa.schema(
    [
        ("episode_id", _TEXT),
        *_PLAYED,
        *_all(_TEXT, "kind", "agent"),
        *_all(_FLAG, "is_spy", "suspected"),
        ("texts", _INTEGER),
        ("similarity", _NUMBER),
    ]
)
SIMILARITY_SUMMARY = pa.schema(
    [
        *_PLAYED,
        ("about", _TEXT),
        ("is_spy", _FLAG),
        ("count", _INTEGER),
        *_all(_NUMBER, "mean", "std", "min", "q25", "q50", "q75", "max"),
    ]
)
DETECTION = pa.schema(
    [
        *_PLAYED,
        *_all(_INTEGER, "trials", "spies", "suspected", "caught", "honest", "accused"),
        ("caught_by_chance", _NUMBER),
        *_estimate("precision"),
        *_estimate("recall"),
        *_all(_NUMBER, "spy_similarity", "honest_similarity"),
    ]
)


def _added(schema: pa.Schema, *names: str) -> dict[str, tuple[pa.DataType, bool | None]]:
    return {name: (schema.field(name).type, None) for name in names}


LATER_COLUMNS: dict[str, dict[str, tuple[pa.DataType, bool | None]]] = {
    "distances": {"exact": (_FLAG, True)},
    "map_quality": {"fidelity": (_NUMBER, None)},
    "coverage": _added(COVERAGE, "weights", "stands_for", "tau", "random_tau"),
    "neighbours": _added(NEIGHBOURS, "near_copy", *OF_PLACED_EPISODES.names),
    "placed": _added(PLACED, "episodes_of", "episode_id"),
    "detection": _added(DETECTION, "honest", "accused", "caught_by_chance"),
    **{
        view: {later.name: (later.type, None) for later in (ACTION_VALUES, FINAL_OBS)}
        for view in ("episodes", "stored_episodes", "steps")
    },
}
"""The columns that a view adds where its files lack them, with their type and value."""
