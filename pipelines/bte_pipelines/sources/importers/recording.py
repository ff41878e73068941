"""Checking recorded episodes and writing them as a study."""

import hashlib
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from bte.seeding import RANDOM_SCHEME
from bte_pipelines.engine.plan import keyed
from bte_pipelines.engine.writer import Batch, write_study
from bte_pipelines.progress import bar, say
from bte_pipelines.sources.importers.actions import action_layout
from bte_pipelines.sources.importers.columns import giving_way
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.precision import INTEGERS, fits_float32, origins
from bte_pipelines.sources.importers.splitting import (
    CLASS,
    class_name,
    taking_turns,
    with_splits,
    with_whole_groups_split,
)
from bte_pipelines.tables.episodes import frames_column, identity_columns
from bte_schemas.config import MAX_TEAMMATES, SPLITS, EpisodeCounts, PipelineConfig, Teammate, Train
from bte_schemas.errors import InputError
from bte_schemas.record import Classifier, Imported, ImportedClass, ObsLayout, StudyRecord
from bte_schemas.tables import EPISODES
from bte_storage import Shard, Study
from bte_storage.study import IMPORTED_CHECKPOINT

MAX_WIDTH = 100_000
_SHARD_BYTES = 32 << 20


@dataclass(frozen=True)
class Recording:
    origin: Origin
    obs: Sequence[np.ndarray]
    """Each episode as an array of (steps, width)."""
    rows: pl.DataFrame
    """A row for each: `teammate`, `partner` ("" if unpaired), perhaps `split`, and any others."""
    classifier: tuple[Classifier, bytes] | None = None
    learn_labels: bool = True
    group: str | None = None
    best_responses: bool = False


def store(recording: Recording, study: Study, seed: int, replace: bool) -> None:
    """Everything is checked first, and the study exists only once all of it is written."""
    layout = (inspected := _inspect(recording)).layout
    aside = {"length": giving_way("length", recording.rows.columns)}
    rows = recording.rows.rename(aside, strict=False).with_columns(
        pl.Series("length", [len(obs) for obs in recording.obs], pl.Int32),
        _row=pl.int_range(pl.len()),
    )
    rows = _split(rows, recording.group, seed)
    record = keyed(study, _record(recording, rows, inspected, seed))
    require_training_episodes(record, "import with --no-labels")
    counted = zip(record.pairs, record.counts("test"), strict=True)
    if recording.group and (untested := [class_name(*pair) for pair, n in counted if not n]):
        say("note", f"No {recording.group} could be held out to test {', '.join(untested[:10])}.")

    def batches() -> Generator[Batch]:
        with bar("import", len(rows), "episodes") as advance:
            for shard, part in _shards(rows, layout):
                yield shard, _table(shard, part, recording.obs, layout)
                advance(len(part))

    files = {IMPORTED_CHECKPOINT: recording.classifier[1]} if recording.classifier else {}
    with closing(batches()) as stream:
        write_study(study, record, stream, replace, files)


def require_training_episodes(record: StudyRecord, remedy: str) -> None:
    """The encoder could never name such a class, and its accuracy would pass for a finding."""
    if record.labelled and record.config.train.recipe != "imported":
        counted = zip(record.pairs, record.counts("train"), strict=True)
        if unseen := [class_name(*pair) for pair, n in counted if not n]:
            more = f" (like {len(unseen) - 1} more)" * (len(unseen) > 1)
            raise InputError(
                f"The class {unseen[0]!r} has no training episodes{more}, so it could never be "
                f"named. Put some in the train split, leave it out, or {remedy}."
            )


class _Inspected(NamedTuple):
    layout: ObsLayout
    constants: dict[int, float]
    origins: dict[int, float]


def _inspect(recording: Recording) -> _Inspected:
    """The narrowest type that holds every value, and the places that never change."""
    origin = recording.origin
    if not len(recording.obs):
        raise InputError(f"{origin} holds no episodes.")
    width = recording.obs[0].shape[-1]
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    whole = single = exact = True
    for episode, obs in enumerate(recording.obs):
        if not obs.size:
            raise InputError(f"{origin.episode(episode)} is empty. Remove it.")
        if obs.ndim != 2 or obs.dtype.kind not in "biuf" or obs.shape[1] > MAX_WIDTH:
            raise InputError(
                f"{origin.episode(episode)} must be numbers of shape (steps, width), with a width "
                f"of at most {MAX_WIDTH:,}. It is {obs.dtype} of shape {obs.shape}."
            )
        if obs.shape[1] != width:
            raise InputError(
                f"{origin.episode(episode)} has observations of width {obs.shape[1]}, and those "
                f"before it have {width}. Import each width as its own study."
            )
        low, high = np.minimum(low, obs.min(0)), np.maximum(high, obs.max(0))
        whole &= obs.dtype.kind != "f"
        largest = np.maximum(-low, high).max()
        if not largest < (2**63 if whole else np.finfo(np.float32).max):
            raise InputError(
                f"{origin.episode(episode)} holds NaN, a missing value, infinity or a number that "
                "is too large. Mend or remove it; if that is padding, give `lengths`."
            )
        exact &= obs.dtype.kind == "f" or largest <= 2**53
        if not (whole or exact):
            raise InputError(
                f"{origin.episode(episode)} has fractions where others have whole numbers too "
                "large for a float, or the reverse. Save all in one type."
            )
        if single and obs.dtype != np.float32 and (obs.dtype.kind == "f" or largest > 2**24):
            single = fits_float32(obs)
    fitting = (
        t for t in INTEGERS if np.iinfo(t).min <= low.min() and high.max() <= np.iinfo(t).max
    )
    dtype = next(fitting) if whole else "float32" if single else "float64"
    constant = np.flatnonzero((low == high) & (low != high).any())
    return _Inspected(
        ObsLayout(dtype=dtype, names=[f"obs_{i}" for i in range(width)]),
        {int(place): float(low[place]) for place in constant},
        {} if recording.classifier else origins(low, high),
    )


def _split(rows: pl.DataFrame, group: str | None, seed: int) -> pl.DataFrame:
    if "split" not in rows.columns:
        rows = with_whole_groups_split(rows, group, seed) if group else with_splits(rows, seed)
    return taking_turns(rows, group) if group else rows


def _record(
    recording: Recording, rows: pl.DataFrame, inspected: _Inspected, seed: int
) -> StudyRecord:
    counted = rows.group_by("teammate", "partner").agg(
        (pl.col("split") == s).sum().alias(s) for s in SPLITS
    )
    if (names := max(counted[role].n_unique() for role in CLASS)) > MAX_TEAMMATES:
        raise InputError(
            f"The labels give {names:,} teammates or classes, over the limit of {MAX_TEAMMATES}. "
            "Choose fewer label columns with --label, or use --no-labels."
        )
    most = counted.select(pl.max(*SPLITS)).row(0, named=True)
    if not most["test"] or most["train"] < (1 if most["val"] else 2):
        raise InputError(
            f"{recording.origin} needs test episodes, and either val episodes or a class with two "
            "in train. Without a split column, a split is made for you."
        )
    config = PipelineConfig(
        game="imported",
        seed=seed,
        teammates=[Teammate(name=name) for name in counted["teammate"].unique().sort()],
        episodes=EpisodeCounts(**{split: max(count, 1) for split, count in most.items()}),
        train=Train(
            recipe="imported" if recording.classifier else "fast", labels=recording.learn_labels
        ),
    )
    imported = Imported(
        source=recording.origin.source,
        classes=[
            ImportedClass(
                teammate=teammate, partner=partner, counts=dict(zip(SPLITS, counts, strict=True))
            )
            for teammate, partner, *counts in sorted(counted.rows())
        ],
        longest=rows.select(pl.max("length")).item(),
        constants=inspected.constants,
        origins=inspected.origins,
        classifier=recording.classifier[0] if recording.classifier else None,
        classifier_checksum=recording.classifier
        and hashlib.sha256(recording.classifier[1]).hexdigest(),
        actions=action_layout(rows.lazy()),
        group=recording.group,
        best_responses=recording.best_responses,
    )
    return StudyRecord(
        game_version=0,
        random_scheme=RANDOM_SCHEME,
        obs=inspected.layout,
        config=config,
        imported=imported,
    )


def _shards(rows: pl.DataFrame, layout: ObsLayout) -> Iterator[tuple[Shard, pl.DataFrame]]:
    frame_bytes = len(layout.names) * np.dtype(layout.dtype).itemsize
    for _, series in rows.group_by("teammate", "partner", "split", maintain_order=True):
        size = math.ceil(_SHARD_BYTES / frame_bytes / series.select(pl.max("length")).item())
        for first in range(0, len(series), size):
            part = series.slice(first, size)
            teammate, partner, split = part.select("teammate", "partner", "split").row(0)
            yield Shard(teammate, partner, split, first, first + len(part)), part


def _table(
    shard: Shard, rows: pl.DataFrame, obs: Sequence[np.ndarray], layout: ObsLayout
) -> pa.Table:
    frames = np.concatenate(
        [obs[row] for row in rows["_row"]], dtype=layout.dtype, casting="unsafe"
    )
    given = rows.drop("_row", "teammate", "partner", "split").to_arrow()
    columns = {
        **{known.name: pa.nulls(len(rows), known.type) for known in EPISODES},
        **identity_columns(shard),
        "obs": frames_column(frames, np.append(0, rows["length"].cum_sum())),
        **dict(zip(given.column_names, given.columns, strict=True)),
    }
    # These keep the width that their numbers need.
    wide = ("actions", "rewards", "episode_return")
    ours = {known.name: known for known in EPISODES}
    theirs = {c.name: c for c in given.schema if c.name in wide or c.name not in ours}
    return pa.table(columns, pa.schema((ours | theirs).values()))
