"""Roll out the episodes that the lake lacks. Workers write shards; the driver sees only counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from bte.policies.policy import Policy
from bte.rollout.loop import line_up_of, max_episodes, roll_out, start_keys
from bte.rollout.replay import partner_frames
from bte.rollout.turn import NO_ACTION
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import bar, say
from bte_pipelines.sources.trials.endpoint import Endpoint
from bte_pipelines.sources.trials.playing import (
    DOUBTFUL,
    aborted_trials,
    play_trials,
    stopped_early,
)
from bte_pipelines.tables.episodes import episodes_table, frames_column, logged
from bte_pipelines.tables.sequences import in_parts
from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError
from bte_schemas.tables import PARTNER_OBS
from bte_storage import Shard
from bte_storage.check import ShardAudit, audit_shards
from bte_storage.replies import damaged_replies, list_replies, missing_replies
from bte_storage.set_aside import set_aside
from bte_storage.shards import gaps


def run(job: Job, cluster: Cluster) -> bool:
    """Return whether there was anything to play."""
    study, audit = job.study, _audited(job)
    if job.record.imported:
        return False
    for shard in audit.damaged:
        study.folder.remove(shard.path)
    wanted = _lacking(job, audit)
    if not job.record.of_trials:
        _roll_out(job, cluster, wanted)
    else:
        aborted = aborted_trials(study, job.record)
        if early := stopped_early(study, job.record):
            say("note", f"Playing on {len(early):,} trials that stopped before boxnet.max_steps.")
            wanted += [shard for shard in early if shard not in aborted]
        # One that is only in doubt is most likely replayed from its replies, with no server.
        if job.config.llm and (wanted or set(aborted.values()) - {DOUBTFUL}):
            Endpoint.named_by(job.config.llm).check()
        wanted += aborted
        _play(job, cluster, wanted, changes=bool(job.config.llm or early))
    study.list_shards({*audit.intact, *wanted})
    return bool(wanted)


def has_work(job: Job) -> bool:
    return bool(_lacking(job, _audited(job)))


def _lacking(job: Job, audit: ShardAudit) -> list[Shard]:
    return list(plan(job, stored=audit.intact, lost=[*audit.damaged, *audit.missing]))


def require_whole(job: Job) -> None:
    """For commands that read episodes and never make them."""
    audit, remedy = _audited(job), f"Run `bte run {job.study.name}` first."
    for shard in [*audit.damaged, *audit.missing]:
        raise InputError(f"{job.study.folder.url(shard.path)} is damaged or missing. {remedy}")
    if lacking := job.views.uncollected():
        raise InputError(f"{lacking:,} episodes are not collected yet. {remedy}")


def _audited(job: Job) -> ShardAudit:
    study, audit = job.study, audit_shards(job.study, job.record)
    for path in audit.foreign:
        raise InputError(
            f"{study.folder.url(path)} is not a shard of this study, and a glob would read it as "
            "one. Move it out of the episodes folder."
        )
    if job.record.imported:
        for shard in [*audit.damaged, *audit.missing]:
            raise InputError(
                f"{study.folder.url(shard.path)} is damaged or missing. {job.record.remedy}"
            )
        job.views.urls("episodes")  # Which refuses if some are lost along with their list.
    return audit


def _play(job: Job, cluster: Cluster, wanted: list[Shard], changes: bool) -> None:
    study, llm = job.study, job.config.llm
    if llm:
        for name in damaged_replies(study.folder):
            set_aside(study.folder, name)
        if lost := missing_replies(study.folder):
            say("note", f"{len(lost):,} replies are lost. A trial that needs one asks again.")
    if changes and wanted:
        # Before any trial changes, so that a killed run cannot leave results that look current.
        job.amend(trial_runs=job.record.trial_runs + 1)
    try:
        if wanted:
            play_trials(study, job.record, cluster, wanted)
    finally:
        if llm:
            list_replies(study.folder)


def _roll_out(job: Job, cluster: Cluster, wanted: list[Shard]) -> None:
    if wanted:
        teammates = {name: job.policy("teammates", name) for name in {s.teammate for s in wanted}}
        partners = {
            name: job.policy("best_responses", name) for name in {s.partner for s in wanted}
        }
        with bar("collect", sum(len(shard.indices) for shard in wanted), "episodes") as advance:
            shared = cluster.share(job)
            for policies in (teammates, partners):
                policies.update({name: cluster.share(policy) for name, policy in policies.items()})
            tasks = (
                (shared, batch, teammates[batch[0].teammate], partners[batch[0].partner])
                for batch in _batches(wanted, max_episodes(job.game))
            )
            for count in cluster.accelerate(_write_shards, tasks):
                advance(count)


def plan(job: Job, stored: Iterable[Shard], lost: Iterable[Shard]) -> Iterator[Shard]:
    """What the settings ask for and what the study once held, less what it holds."""
    splits = [split for split in SPLITS if job.record.count(split)]
    counts = {(*pair, s): job.config.episodes.of(s) for pair in job.record.pairs for s in splits}
    for shard in lost:
        counts[shard.series] = max(counts.get(shard.series, 0), shard.stop)
    ranges, most = defaultdict(list), 1 if job.record.of_trials else max_episodes(job.outline)
    for shard in stored:
        ranges[shard.series].append(shard.indices)
    for series, count in sorted(counts.items()):
        for gap in gaps(ranges[series], count):
            for first in gap[::most]:
                yield Shard(*series, first, min(first + most, gap.stop))


def _batches(shards: list[Shard], most: int) -> Iterator[list[Shard]]:
    """A pair's small shards share a rollout, which otherwise spends its time draining slots."""
    for _, of_pair in groupby(shards, lambda shard: (shard.teammate, shard.partner)):
        yield from in_parts(of_pair, most)


def _write_shards(job: Job, shards: list[Shard], teammate: Policy, partner: Policy) -> int:
    keys = [start_keys(job.config.seed, *shard.series, shard.indices) for shard in shards]
    episodes = roll_out(job.game, line_up_of(job.game, teammate, partner), np.concatenate(keys))
    for seat in np.flatnonzero((episodes.actions == NO_ACTION).any(0)):
        who = (shards[0].teammate, f"The best response to {shards[0].partner}")[bool(seat)]
        raise InputError(
            f"{who} gave action chances that are negative, NaN or all zero. Mend the policy, and "
            "run with --replace."
        )
    _check_study(job, shards[0])
    done = 0
    for shard in shards:
        rows = episodes.between(done, done := done + len(shard.indices))
        table = episodes_table(shard, rows)
        if job.record.stores_partner_obs:
            seen = partner_frames(job.game, logged(table, job.game))
            table = table.append_column(PARTNER_OBS, frames_column(seen, rows.offsets))
        job.study.publish_shard(shard, table, job.record.obs)
    return done


def _check_study(job: Job, shard: Shard) -> None:
    """A task can outlive its run, and must not write into a study that was since replaced."""
    then, now = (
        (
            record.config.game,
            record.game_version,
            record.user_game,
            record.config.seed,
            record.policies["teammates"].get(shard.teammate),
            record.policies["best_responses"].get(shard.partner),
        )
        for record in (job.record, job.study.record())
    )
    if then != now:
        raise InputError(f"Study {job.study.name!r} was replaced during this run. Run again.")
