"""Arrow schemas of the lake's tables."""

import pyarrow as pa

PAIR = ["teammate", "partner", "own_br"]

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

DERIVED: dict[str, tuple[str, pa.Schema]] = {
    "pairs": ("stats", PAIRS),
    "curves": ("train", CURVES),
    "updates": ("train", UPDATES),
    "latents": ("encode", LATENTS),
    "accuracy": ("encode", ACCURACY),
    "tsne": ("embed", TSNE),
}
"""Each derived table, with the stage that writes it."""
