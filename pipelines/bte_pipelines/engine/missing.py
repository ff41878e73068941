"""Which of a study's shards are damaged, and which episodes it still lacks."""

from collections import defaultdict
from collections.abc import Iterator

from bte_pipelines.engine.inputs import Inputs
from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError
from bte_storage import Shard, Study
from bte_storage.check import ShardAudit, audit_shards
from bte_storage.shards import gaps
from bte_storage.views import Views


def checked_shards(study: Study, inputs: Inputs) -> ShardAudit:
    """Refuses what no run could put right."""
    audit, record = audit_shards(study, inputs.record), inputs.record
    for path in audit.foreign:
        raise InputError(
            f"{study.folder.url(path)} is not a shard of this study, and a glob would read it as "
            "one. Move it out of the episodes folder."
        )
    if not inputs.source.shard_size(inputs):
        for shard in [*audit.damaged, *audit.missing]:
            raise InputError(
                f"{study.folder.url(shard.path)} is damaged or missing. {record.remedy}"
            )
        Views(study, record).urls("episodes")  # Which refuses if some are lost with their list.
    return audit


def missing_shards(inputs: Inputs, audit: ShardAudit) -> Iterator[Shard]:
    """What the settings ask for and what the study once held, less what it holds."""
    record, most = inputs.record, inputs.source.shard_size(inputs)
    splits = [split for split in SPLITS if most and record.count(split)]
    counts = {(*pair, s): inputs.config.episodes.of(s) for pair in record.pairs for s in splits}
    for shard in [*audit.damaged, *audit.missing]:
        counts[shard.series] = max(counts.get(shard.series, 0), shard.stop)
    ranges = defaultdict(list)
    for shard in audit.intact:
        ranges[shard.series].append(shard.indices)
    for series, count in sorted(counts.items()):
        for gap in gaps(ranges[series], count):
            for first in gap[::most]:
                yield Shard(*series, first, min(first + most, gap.stop))


def require_whole(study: Study, inputs: Inputs) -> None:
    """Refuse a study that lacks episodes, for commands that read them and never make them."""
    audit, remedy = checked_shards(study, inputs), f"Run `bte run {study.name}` first."
    for shard in [*audit.damaged, *audit.missing]:
        raise InputError(f"{study.folder.url(shard.path)} is damaged or missing. {remedy}")
    require_collected(study, inputs)


def require_collected(study: Study, inputs: Inputs) -> None:
    """For commands that read a few shards, each of which is verified as it is read."""
    if lacking := Views(study, inputs.record).uncollected():
        raise InputError(
            f"{lacking:,} episodes are not collected yet. Run `bte run {study.name}` first."
        )
