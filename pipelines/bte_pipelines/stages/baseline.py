"""The test accuracy of a simple classifier, to set beside the encoder's."""

import math
from collections import defaultdict

import numpy as np
import polars as pl

from bte.analysis.accuracy import named
from bte_pipelines.engine.capabilities import GROUPS, LABELS, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output, Stage, Table
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import bar
from bte_pipelines.tables.accuracy import publish_accuracy
from bte_pipelines.tables.sequences import in_parts, read_sequences
from bte_schemas import tables
from bte_schemas.config import Split
from bte_schemas.tables import PAIR
from bte_storage import Shard

_MOST_EPISODES = 10_000
_MOST_STEPS = 1_500_000
_PART_EPISODES = 4096


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    wanted = defaultdict(int, _sample(inputs, "train") | _sample(inputs, "test"))
    shards = [s for s in inputs.shards() if s.first < wanted[s.series]]
    parts = [[(s, wanted[s.series]) for s in part] for part in in_parts(shards, _PART_EPISODES)]
    with bar("baseline", len(parts) + 1, "parts") as advance:
        shared, found = executor.share(inputs), {}
        for number, rows in executor.map(_summarise, ((shared, *p) for p in enumerate(parts))):
            found[number] = rows
            advance(1)
        for _ in executor.map(
            _classify, [(shared, output, pl.concat(found[at] for at in sorted(found)))]
        ):
            advance(1)


def _sample(inputs: Inputs, split: Split) -> dict[tuple[str, str, Split], int]:
    """How many episodes of each class to take: the same share of all, so chance is unchanged."""
    most = min(_MOST_EPISODES, max(_MOST_STEPS // inputs.task.longest, 1000))
    share, counts = min(most / inputs.record.count(split), 1), inputs.record.counts(split)
    pairs = zip(inputs.task.pairs, counts, strict=True)
    return {(*pair, split): math.ceil(n * share) for pair, n in pairs}


def _summarise(
    inputs: Inputs, number: int, shards: list[tuple[Shard, int]]
) -> tuple[int, pl.DataFrame]:
    # Only workers need scikit-learn.
    from bte.encoder.baseline import summaries

    parts = []
    for shard, count in shards:
        rows, episodes = read_sequences(
            inputs, shard, count, ["episode_id", "split", *PAIR], whole=True
        )
        found = {"summary": summaries(episodes, inputs.task), "label": episodes.labels}
        parts.append(pl.DataFrame(rows).with_columns(**{k: pl.Series(v) for k, v in found.items()}))
    return number, pl.concat(parts)


def _classify(inputs: Inputs, output: Output, rows: pl.DataFrame) -> None:
    from bte.encoder.baseline import guess_classes

    train, test = rows.filter(split="train"), rows.filter(split="test")
    known, unknown = (np.asarray(part["summary"]) for part in (train, test))
    guesses = guess_classes(known, train["label"].to_numpy(), unknown, inputs.task)
    publish_accuracy(inputs, output, "baseline", named(test, inputs.task.pairs, guesses).lazy())


baseline = Stage(
    "baseline",
    _run,
    version=2,
    needs=["pairs"],
    writes={
        "baseline": Table(tables.ACCURACY),
        "baseline_by_group": Table(tables.ACCURACY_BY_GROUP, [GROUPS]),
    },
    requires=[TEAMMATES, LABELS],
    learns=True,
)
