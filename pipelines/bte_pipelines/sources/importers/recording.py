"""Turning a stream of recorded episodes into a study."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from bte.seeding import RANDOM_SCHEME
from bte_pipelines.engine.plan import keyed
from bte_pipelines.engine.writer import write_study
from bte_pipelines.progress import say
from bte_pipelines.sources.importers.classes import Classes, classify
from bte_pipelines.sources.importers.gathering import Gathered, gather
from bte_pipelines.sources.importers.options import Options
from bte_pipelines.sources.importers.part import Part
from bte_pipelines.sources.importers.sharding import shard_tables
from bte_pipelines.sources.importers.splitting import CLASS, class_name
from bte_pipelines.sources.importers.spool import Spool
from bte_schemas.config import IMPORTED, SPLITS, EpisodeCounts, PipelineConfig, Teammate, Train
from bte_schemas.errors import InputError
from bte_schemas.record import ActionLayout, Classifier, Imported, ImportedClass, StudyRecord
from bte_storage import Study
from bte_storage.study import IMPORTED_CHECKPOINT


@dataclass(frozen=True)
class Recording:
    source: str
    parts: Iterable[Part]
    labels: Sequence[str] | None = None
    """The columns that label it by default in its format. None leaves them to be found."""
    not_labels: Sequence[str] = ()
    last_labels: Sequence[str] = ()
    """Of those, the ones that may label it if nothing else does."""
    together: str | None = None
    """A column whose episodes are views of one game or session, and so share a split."""
    may_lack: bool = False
    """Whether a NaN in an observation is a missing value."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """From a source's name for a column to ours. It may be filled while the parts are read."""
    settle: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    """What is left to do to the episodes' rows once all are known."""
    classifier: tuple[Classifier, bytes] | None = None
    best_responses: bool = False
    action_columns: Sequence[str] = ()


def store(recording: Recording, study: Study, options: Options) -> None:
    """Everything is checked first, and the study exists only once all of it is written."""
    with tempfile.TemporaryDirectory(prefix="bte-import-") as scratch:
        spool = Spool(Path(scratch))
        found = gather(recording.source, recording.parts, spool, options.window, recording.may_lack)
        classes = classify(found, recording, options)
        record = keyed(study, _record(recording, found, classes, options.seed))
        require_training_episodes(record, "import with --no-labels")
        say("read", _shape(record, classes.rows))
        for note in _what_it_allows(record, study.name, options):
            say("note", note)
        files = {IMPORTED_CHECKPOINT: recording.classifier[1]} if recording.classifier else {}
        with closing(shard_tables(classes.rows, found, spool)) as batches:
            write_study(study, record, batches, options.replace, files)


def require_training_episodes(record: StudyRecord, remedy: str) -> None:
    """The encoder could never name such a class, and its accuracy would pass for a finding."""
    if record.labelled and record.config.train.recipe != "imported" and record.count("train"):
        counted = zip(record.pairs, record.counts("train"), strict=True)
        if unseen := [class_name(*pair) for pair, n in counted if not n]:
            more = f" (like {len(unseen) - 1} more)" * (len(unseen) > 1)
            raise InputError(
                f"The class {unseen[0]!r} has no training episodes{more}, so it could never be "
                f"named. Put some in the train split, leave it out, or {remedy}."
            )


def _shape(record: StudyRecord, rows: pl.DataFrame) -> str:
    """So that an axis that was taken for another shows at once."""
    assert record.imported
    least, most = rows.select(pl.min("length"), most=pl.max("length")).row(0)
    seats = record.imported.actions.seats if record.imported.actions else 0
    steps = f"{least:,}" + f" to {most:,}" * (least < most)
    actions = f"the actions of {seats} seat{'s' * (seats > 1)}" if seats else "no actions"
    return (
        f"{len(rows):,} episodes of {steps} steps, with {len(record.obs.names):,} "
        f"observed numbers and {actions}"
    )


def _what_it_allows(record: StudyRecord, name: str, options: Options) -> Iterable[str]:
    unit = record.group or "episode"
    if not record.can_train:
        more = "more of them" if options.window else "with --window STEPS, or more of them"
        yield (
            f"There are too few {'values of ' + unit if record.group else 'episodes'} to train on "
            f"some and test on others, so there can be no map. `bte sql`, `compare`, `replay`, "
            f"`export`, `place --episodes {name}` and `run --until stats` work. For a map, import "
            f"{more}{', or use --no-group' * bool(record.group)}."
        )
    elif record.labelled:
        counted = zip(record.pairs, record.counts("test"), strict=True)
        if untested := [class_name(*pair) for pair, n in counted if not n]:
            yield f"No {unit} could be held out to test {', '.join(untested[:10])}."
    elif len(record.pairs) > 1 and not options.no_labels:
        yield (
            f"Too few classes have a second {unit} to test on, so the labels are not learned and "
            "there is no accuracy. A run maps and clusters the episodes, and shows their labels."
            + " With so few, cut them up with --window STEPS."
            * (record.count("train") < 20 and not options.window)
        )


def _record(recording: Recording, found: Gathered, classes: Classes, seed: int) -> StudyRecord:
    counted = classes.rows.group_by(CLASS).agg(
        (pl.col("split") == s).sum().alias(s) for s in SPLITS
    )
    most, classifier = counted.select(pl.max(*SPLITS)).row(0, named=True), recording.classifier
    config = PipelineConfig(
        game=IMPORTED,
        seed=seed,
        teammates=[Teammate(name=name) for name in counted["teammate"].unique().sort()],
        episodes=EpisodeCounts(**{split: max(count, 1) for split, count in most.items()}),
        train=Train(recipe="imported" if classifier else "fast", labels=classes.learned),
    )
    # The encoder reads `action_values` where there are both.
    read = max(
        found.actions, key=lambda survey: survey.stored_name == "action_values", default=None
    )
    imported = Imported(
        source=recording.source,
        classes=[
            ImportedClass(
                teammate=teammate, partner=partner, counts=dict(zip(SPLITS, n, strict=True))
            )
            for teammate, partner, *n in sorted(counted.rows())
        ],
        longest=classes.rows.select(pl.max("length")).item(),
        constants=found.obs.constants,
        origins={} if classifier else found.obs.origins,
        fillers=found.obs.fillers,
        classifier=classifier[0] if classifier else None,
        classifier_checksum=classifier and hashlib.sha256(classifier[1]).hexdigest(),
        actions=read.layout if read else ActionLayout(),
        action_columns=list(recording.action_columns),
        group=classes.group,
        best_responses=recording.best_responses,
    )
    return StudyRecord(
        game_version=0,
        random_scheme=RANDOM_SCHEME,
        obs=found.obs.layout,
        config=config,
        imported=imported,
        stores_final_obs=True,
    )
