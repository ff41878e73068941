"""Finding what is damaged, missing or out of place in a study."""

from dataclasses import dataclass

from bte_schemas.record import PolicyRecord, StudyRecord
from bte_storage.folder import Stamps, in_threads
from bte_storage.replies import damaged_replies, missing_replies
from bte_storage.shards import Shard, is_intact
from bte_storage.study import IMPORTED_CHECKPOINT, Study, shards_at
from bte_storage.views import Views


@dataclass(frozen=True)
class ShardAudit:
    intact: list[Shard]
    damaged: list[Shard]
    missing: list[Shard]
    foreign: list[str]
    """Parquet files that no run wrote, which a plain glob would read as episodes."""
    stamps: Stamps
    """Of the intact ones."""


def audit_shards(study: Study, record: StudyRecord, thorough: bool = False) -> ShardAudit:
    """Unless `thorough`, it reads only those that have changed since they were found whole."""
    stamps = study.episode_files()
    files, unchanged = shards_at(stamps, record), study.verified_shards.unchanged(stamps)
    paths = {shard: path for path, shard in files.items() if shard}
    stored = sorted(paths)
    doubted = [shard for shard in stored if thorough or paths[shard] not in unchanged]
    verdicts = in_threads(lambda shard: is_intact(shard, study.folder.read(paths[shard])), doubted)
    broken = {shard for shard, intact in zip(doubted, verdicts, strict=True) if not intact}
    if any(paths[shard] in unchanged for shard in broken):
        study.verified_shards.forget()
    whole = [shard for shard in stored if shard not in broken]
    kept: list[Shard] = []
    for shard in whole:
        repeats = kept and kept[-1].series == shard.series and shard.first < kept[-1].stop
        if not repeats:
            kept.append(shard)
    return ShardAudit(
        intact=kept,
        damaged=sorted(set(stored) - set(kept)),
        missing=sorted(study.listed_shards(record) - set(stored)),
        foreign=[path for path, shard in files.items() if shard is None],
        stamps={paths[shard]: stamps[paths[shard]] for shard in kept},
    )


def problems(study: Study) -> list[str]:
    """A line for each file at fault."""
    record, url = study.record(), study.folder.url
    audit, classifier = (
        audit_shards(study, record, thorough=True),
        record.imported and record.imported.classifier,
    )
    lost = [IMPORTED_CHECKPOINT] if classifier and not study.imported_classifier(record) else []
    views = Views(study, record)
    lacking = views.uncollected() if views.was_collected() and not audit.missing else 0
    return [
        *[f"missing: {lacking:,} episodes in {url('episodes')}"] * (lacking > 0),
        *(f"damaged: {url(name)}" for name in [*lost, *damaged_replies(study.folder)]),
        *(f"missing: {url(name)}" for name in missing_replies(study.folder)),
        *(f"damaged: {url(shard.path)}" for shard in audit.damaged),
        *(f"missing: {url(shard.path)}" for shard in audit.missing),
        *(f"not a shard of this study: {url(path)}" for path in audit.foreign),
        *(
            f"damaged: {result.folder.url(name)}"
            for result in study.results()
            if result.sealed
            for name in result.damaged()
        ),
        *(f"damaged: {url(path)}" for path in _damaged_policies(study, record)),
    ]


def _damaged_policies(study: Study, record: StudyRecord) -> list[str]:
    entries: dict[str, PolicyRecord] = {
        study.policy_path("guests", run.digest): run for run in record.guests
    }
    for role, named in record.policies.items():
        entries |= {study.policy_path(role, name): entry for name, entry in named.items()}
    return [path for path, entry in entries.items() if study.policy_params(path, entry) is None]
