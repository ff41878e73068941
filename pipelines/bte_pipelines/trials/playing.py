"""`collect` for BoxNet: a Ray task for each trial that the lake lacks or holds as aborted."""

import random
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from bte.boxnet.language import LanguageTeam
from bte.boxnet.protocol import AbortedError, Team, play
from bte.boxnet.scripted import ScriptedTeam
from bte.boxnet.trial import Condition
from bte_pipelines.progress import bar, say
from bte_pipelines.trials.endpoint import Conversation, Endpoint
from bte_pipelines.trials.tables import trials_table
from bte_schemas.errors import InputError
from bte_schemas.record import StudyRecord
from bte_storage import Shard, Study
from bte_storage.replies import REPLIES

if TYPE_CHECKING:
    from bte_pipelines.cluster import Cluster

_ABORTS_BEFORE_GIVING_UP = 3


def play_trials(study: Study, record: StudyRecord, cluster: "Cluster", shards: list[Shard]) -> None:
    llm, endpoint, spent = record.config.llm, None, None
    if llm:
        (endpoint := Endpoint.named_by(llm)).check()
        spent = cluster.counter()
    reasons: list[str] = []

    def tasks() -> Iterator[tuple[Any, ...]]:
        # A seed at a time, so that a budget that runs out leaves the conditions comparable.
        for shard in sorted(shards, key=lambda shard: shard.first):
            latest = reasons[-_ABORTS_BEFORE_GIVING_UP:]
            given_up = latest[-1] if sum(map(bool, latest)) == _ABORTS_BEFORE_GIVING_UP else ""
            yield study, record, shard, endpoint, partial(_spend, spent, llm, given_up)

    with bar("collect", len(shards), f"trials, {record.agents}") as advance:
        for reason in cluster.map(_play, tasks(), llm.concurrency if llm else None):
            reasons.append(reason)
            advance(1)
    if aborted := list(filter(None, reasons)):
        if not (study.folder / REPLIES).children():
            raise InputError(f"No trial got a reply: {aborted[0]}.")
        say("note", f"Aborted {len(aborted)} of {len(shards)}: {aborted[0]}. Run again to resume.")


def _spend(spent: Any, llm: Any, given_up: str) -> None:
    import ray

    if given_up:
        raise AbortedError(given_up)
    if ray.get(spent.add.remote(1)) > llm.max_calls:
        raise AbortedError(f"this run has made its {llm.max_calls:,} calls (llm.max_calls)")


def _play(
    study: Study, record: StudyRecord, shard: Shard, endpoint: Endpoint | None, spend: Any
) -> str:
    config, condition, seed = record.config, Condition.named(shard.teammate), shard.first + 1
    assert condition
    assert config.boxnet
    team: Team = ScriptedTeam(random.Random(f"{config.seed}/{shard.teammate}/{seed}"))
    if endpoint:
        replies = study.folder / REPLIES / shard.teammate / str(seed)
        team = LanguageTeam(Conversation(endpoint, replies, spend))
    trial, reason = play(team, condition, seed, config.boxnet.max_steps)
    if study.record().trial_terms != record.trial_terms:
        raise InputError(f"Study {study.name!r} was replaced during this run. Run again.")
    factors = {**condition._asdict(), "seed": seed, "agents": record.agents}
    study.publish_shard(shard, trials_table(shard, [(trial, factors)]), record.obs)
    return reason
