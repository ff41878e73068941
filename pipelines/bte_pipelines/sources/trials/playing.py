"""A task for each trial that the lake lacks or holds as aborted."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from bte.boxnet.language import LanguageTeam
from bte.boxnet.protocol import AbortedError, Team, play
from bte.boxnet.scripted import ScriptedTeam
from bte.boxnet.trial import Condition
from bte_pipelines.engine.writer import StudyWriter
from bte_pipelines.executors.base import Count, Executor
from bte_pipelines.progress import bar
from bte_pipelines.sources.trials.conversation import Conversation
from bte_pipelines.sources.trials.endpoint import Endpoint
from bte_pipelines.sources.trials.tables import trials_table
from bte_schemas.config import Llm
from bte_schemas.errors import UnfinishedError
from bte_schemas.record import StudyRecord
from bte_schemas.tables import Row
from bte_storage import Shard, Study
from bte_storage.replies import REPLIES, reply_files

DOUBTFUL = "it may have taken a missing answer for an answer"
_LATEST, _ABORTS_AMONG_THE_LATEST = 12, 3
"""A run stops spending after so many. They need not be in a row, as only spies may be refused."""


def play_trials(writer: StudyWriter, executor: Executor, shards: list[Shard]) -> None:
    study, record, llm = writer.study, writer.record, writer.record.config.llm
    endpoint, spent = (Endpoint.named_by(llm), executor.counter()) if llm else (None, None)
    reasons: list[str] = []

    def tasks() -> Iterator[tuple[object, ...]]:
        # A seed at a time, so that a budget that runs out leaves the conditions comparable.
        given_up = ""
        for shard in sorted(shards, key=lambda shard: shard.first):
            if sum(map(bool, reasons[-_LATEST:])) >= _ABORTS_AMONG_THE_LATEST:
                given_up = "the run stopped spending after the others"
            yield writer, shard, endpoint, partial(_spend, spent, llm, given_up)

    with bar("collect", len(shards), f"trials, {record.agents}") as advance:
        for reason in executor.map(_play, tasks(), llm.concurrency if llm else None):
            reasons.append(reason)
            advance(1)
    if any(reasons) and not reply_files(study.folder, with_earlier=False):
        raise UnfinishedError(f"No trial got a reply: {next(filter(None, reasons))}.")


def aborted_trials(study: Study, record: StudyRecord) -> dict[Shard, str]:
    """The selected trials that a language model has yet to finish, each with the cause."""
    found = {}
    for shard in study.selected_shards(record) if record.config.llm else []:
        rows = study.read_shard(shard, ["outcome", "texts", "plans"])
        (trial,) = rows.to_pylist()
        said = {text["kind"]: text["text"] for text in trial["texts"]}
        if trial["outcome"] == "aborted":
            found[shard] = said.get("aborted", "the endpoint or the budget cut it short")
        elif int(rows.schema.metadata[b"bte.format_version"]) < 3 and _may_hide_no_answer(trial):
            found[shard] = DOUBTFUL
    return found


def stopped_early(study: Study, record: StudyRecord) -> list[Shard]:
    """The trials that 0.2.0 gave up on before `max_steps`, after ten rounds of planners."""
    assert record.config.boxnet
    most = record.config.boxnet.max_steps
    return [
        shard
        for shard in study.selected_shards(record)
        for trial in study.read_shard(shard, ["outcome", "length"]).to_pylist()
        if trial["outcome"] == "unfinished" and trial["length"] < most
    ]


def about_aborted(causes: list[str]) -> str:
    each = " ".join(f"{n} because {cause}." for cause, n in Counter(causes).most_common(3))
    return f"Aborted trials: {each} Run the same command again to resume them."


def _may_hide_no_answer(trial: Row) -> bool:
    """Format 2 stored one as a silent agreement, or as a failed step."""
    silent = (text["kind"] == "agreement" and not text["text"] for text in trial["texts"])
    return any(silent) or None in trial["plans"]


def _spend(spent: Count | None, llm: Llm | None, given_up: str) -> None:
    if given_up:
        raise AbortedError(given_up)
    if spent and llm and spent(1) > llm.max_calls:
        raise AbortedError(f"this run has made its {llm.max_calls:,} calls (llm.max_calls)")


def _play(
    writer: StudyWriter, shard: Shard, endpoint: Endpoint | None, spend: Callable[[], None]
) -> str:
    study, record = writer.study, writer.record
    config, condition, seed = record.config, Condition.named(shard.teammate), shard.first + 1
    assert condition
    assert config.boxnet
    team: Team = ScriptedTeam(random.Random(f"{config.seed}/{shard.teammate}/{seed}"))
    if endpoint:
        replies = study.folder / REPLIES / shard.teammate / str(seed)
        conversation = Conversation(endpoint, replies, spend)
        team = LanguageTeam(conversation, conversation.replayed)
    trial, reason = play(team, condition, seed, config.boxnet.max_steps)
    factors = {**condition._asdict(), "seed": seed, "agents": record.agents}
    writer.write([(shard, trials_table(shard, [(trial, factors)]))])
    return reason
