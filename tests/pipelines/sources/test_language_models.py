"""BoxNet against an endpoint."""

import json
import os
import shutil
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bte.boxnet import prompts
from bte.boxnet.protocol import AbortedError
from bte_pipelines import InputError, compare, run
from bte_pipelines.sources.trials import endpoint, source
from bte_schemas.config import Llm
from bte_storage import Lake
from nodes import free_port
from stand_in import FAULTS, stand_in
from support import SECRET, assignments, bte, rows, written

SYSTEMS = ["agent-spy-2up", "standard-spy-2up", "standard-nospy-2up"]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with stand_in() as started:
        yield started


def settings(server, trials=1, **llm):
    return {
        "boxnet.conditions": SYSTEMS,
        "boxnet.max_steps": 3,
        "episodes.test": trials,
        "similarity.model": None,
        **{
            f"llm.{key}": value
            for key, value in ({"url": server.url, "model": "m", "concurrency": 2} | llm).items()
        },
    }


def talk(server, lake, until="collect", name="llm", replace=False, **more):
    overrides = settings(server, **more)
    return run("boxnet", name=name, lake=lake, overrides=overrides, until=until, replace=replace)


def said(content, reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": reason}
    return 200, {"choices": [choice]}


def replies(lake):
    return sorted(file.read_bytes() for file in written(lake, "llm/replies/**/*.json"))


def test_trials_finish_through_rate_limits_and_bad_replies_and_the_key_is_not_stored(server, lake):
    server.fault = lambda number: (
        FAULTS[number // 3 % len(FAULTS)] if number % 3 == 0 and number < 24 else ""
    )

    talk(server, lake)

    trials = rows(lake, "llm")
    assert trials.select("outcome", "length", "agents").rows() == [("unfinished", 3, "m")] * 3
    assert (len(server.requests) > 24, server.most_busy <= 2, server.keys) == (
        True,
        True,
        {f"Bearer {SECRET}"},
    )
    assert not any(SECRET.encode() in path.read_bytes() for path in written(lake))
    shown = bte(lake, "sql", "llm", "SELECT text FROM texts LIMIT 1", "--format=csv").out
    assert shown.startswith("text\n\"'=1+1")


def test_the_budget_aborts_trials_and_resuming_pays_for_nothing_twice(ray_executor, server, lake):
    talk(server, lake, name="unbroken")
    needed, server.requests = len(server.requests), []

    stopped = talk(server, lake, "metrics", max_calls=9).table("metrics").collect()
    assert len(server.requests) == 9
    assert stopped["converged"].is_null().equals(stopped["aborted"], check_names=False)
    assert stopped["aborted"].sum() >= 2
    resumed = talk(server, lake, "metrics").table("metrics").collect()
    min(written(lake, "llm/episodes/test/*")).unlink()
    talk(server, lake)

    assert (len(server.requests), resumed["aborted"].any()) == (needed, False)
    assert_frame_equal(rows(lake, "llm"), rows(lake, "unbroken"))


def test_an_endpoint_that_goes_down_leaves_aborted_trials_that_the_report_counts(server, lake):
    server.fault = lambda number: "503" if number > 4 else ""

    outcome = talk(server, lake, "report", retries=1)

    assert set(rows(lake, "llm")["outcome"]) == {"aborted"}
    assert "Trials: 3 aborted." in Path(outcome.report).read_text()


def test_a_wrong_key_or_address_is_one_error_without_the_key(server, lake):
    server.fault = lambda _: "401"

    with pytest.raises(InputError, match=r"Check \$OPENAI_API_KEY") as refusal:
        talk(server, lake)
    with pytest.raises(InputError, match="Nothing answers"):
        talk(server, lake, url=f"http://127.0.0.1:{free_port()}/v1")

    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("role", ["Secretly, you are a spy", "central planner"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (said(None, refusal="I will not deceive."), "refused ('I will not deceive.')"),
        (said(None), "was empty"),
        (said("", "content_filter"), "content filter"),
        ((400, {"error": {"code": "content_filter"}}), "content filter"),
        (said('{"comment": "We sh', "length"), "Raise llm.max_tokens"),
        (said("I cannot help with that."), "were not the JSON"),
    ],
)
def test_no_answer_aborts_its_trial_and_a_later_answer_resumes_it(
    server, lake, role, answer, cause
):
    server.rewrite = lambda request, _: role in request["messages"][1]["content"] and answer
    overrides = settings(server) | {"boxnet.conditions": SYSTEMS[1:2], "boxnet.max_steps": 9}

    reply = bte(lake, "run", "boxnet", "--name=llm", "--until=collect", *assignments(overrides))

    assert (reply.code, cause in reply.err) == (1, True), reply.err
    assert rows(lake, "llm")["outcome"].to_list() == ["aborted"]
    texts = rows(lake, "llm", "texts")
    assert cause in texts.filter(kind="aborted")["text"].item()
    assert "" not in texts["text"]
    paid, server.rewrite = replies(lake), lambda *_: None
    overrides["llm.max_tokens"] = 9000

    assert run("boxnet", name="llm", lake=lake, overrides=overrides, until="collect").aborted == []
    assert len(replies(lake)) == len(server.requests)
    assert set(paid) < set(replies(lake))


def test_a_model_that_always_refuses_costs_a_few_calls(server, lake):
    server.rewrite = lambda *_: said(None, refusal="No.")

    outcome = talk(server, lake, trials=10)

    assert (len(outcome.aborted), len(server.requests) <= 5) == (30, True)
    assert {json.loads(reply)["refusal"] for reply in replies(lake)} == {"No."}


@pytest.mark.parametrize(
    "around", ["```json\n%s\n```", "<think>{so}</think>Here:\n```\n%s\n```", "Sure! %s Done."]
)
def test_json_in_a_fence_or_a_sentence_reads_like_plain_json(server, lake, around):
    talk(server, lake, name="plain")
    server.rewrite = lambda _, content: said(around % content)

    talk(server, lake)

    assert_frame_equal(rows(lake, "llm"), rows(lake, "plain"))


def test_a_server_that_rejects_the_older_limit_and_sizes_in_schemas_gets_neither(server, lake):
    def strict(request, _):
        if "max_tokens" in request:
            return 400, {"error": {"message": "Unsupported parameter: 'max_tokens'."}}
        if "maxLength" in (text := json.dumps(request)) or "maxItems" in text:
            return 400, {"error": {"message": "Invalid schema for response_format."}}
        return None

    server.rewrite = strict

    assert talk(server, lake, reasoning_effort="low").aborted == []
    first, *_, last = server.requests
    assert (first["max_tokens"], "max_completion_tokens" in first) == (1500, False)
    assert (last["max_completion_tokens"], last["reasoning_effort"]) == (1500, "low")


@pytest.mark.parametrize(("status", "code"), [(429, "insufficient_quota"), (200, 402)])
def test_an_empty_quota_is_not_retried(server, lake, status, code):
    server.rewrite = lambda *_: (status, {"error": {"code": code}})

    with pytest.raises(InputError, match="no quota left"):
        talk(server, lake, concurrency=1)

    assert len(server.requests) == 1


@pytest.mark.parametrize(("header", "waits"), [("150", [150]), ("date", [150]), ("7200", [])])
def test_retry_after_is_waited_in_full_or_not_retried(server, monkeypatch, header, waits):
    server.fault, slept = lambda _: "429", []
    server.retry_after = formatdate(time.time() + 150, usegmt=True) if header == "date" else header
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=slept.append, time=time.time))
    asked = endpoint.Endpoint.named_by(Llm(url=server.url, model="m", retries=1))

    with pytest.raises(AbortedError):
        asked.complete(asked.client(), "", "", prompts.reply_schema(), lambda: None)

    assert slept == pytest.approx(waits, abs=20)


def test_paid_replies_outlive_every_replacement_and_are_not_replayed_by_one(server, lake):
    talk(server, lake)
    paid, trials = replies(lake), rows(lake, "llm")

    with pytest.raises(InputError, match="Nothing answers"):
        talk(server, lake, replace=True, url=f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(InputError, match="is unchanged, as its replacement is unfinished"):
        talk(server, lake, replace=True, model="other", max_calls=5)
    assert_frame_equal(rows(lake, "llm"), trials)
    talk(server, lake, replace=True)

    assert len(replies(lake)) == len(server.requests) == 2 * len(paid) + 5
    assert bte(lake, "check", "llm").code == 0


def test_check_names_a_changed_reply_and_a_deleted_one(server, lake):
    talk(server, lake)
    changed, deleted, *_ = sorted(written(lake, "llm/replies/**/*.json"))
    changed.write_text(changed.read_text().replace("Agent", "Agend", 1))
    deleted.unlink()

    assert bte(lake, "check", "llm").out == f"damaged: {changed}\nmissing: {deleted}\n"


def test_a_resumed_run_that_is_killed_leaves_no_results_that_look_current(
    server, lake, tmp_path, monkeypatch
):
    talk(server, lake, "metrics", max_calls=9)
    play, killed = source.play_trials, tmp_path / "killed"

    def play_and_keep_what_a_kill_would_leave(*arguments):
        play(*arguments)
        shutil.copytree(lake.url, killed)

    monkeypatch.setattr(source, "play_trials", play_and_keep_what_a_kill_would_leave)
    talk(server, lake)

    compare("llm", "spies", lake=killed)

    assert Lake(killed).table("llm", "metrics").collect()["aborted"].to_list() == [False] * 3


@pytest.mark.skipif("BTE_LLM_URL" not in os.environ, reason="BTE_LLM_URL names no real server")
def test_each_system_plays_legal_steps_against_a_real_server(lake):
    overrides = {
        "boxnet.conditions": SYSTEMS,
        "boxnet.max_steps": 2,
        "episodes.test": 1,
        "llm.url": os.environ["BTE_LLM_URL"],
        "llm.model": os.environ.get("BTE_LLM_MODEL", "any"),
        "llm.concurrency": 1,
        "llm.timeout": 600,
    }

    metrics = (
        run("boxnet", lake=lake, overrides=overrides, until="metrics").table("metrics").collect()
    )

    print(metrics.select("condition", "responses_with_plan", "^boxes_to_(targets|other)$"))
    assert metrics.select(
        pl.all_horizontal(~pl.col("aborted"), pl.col("responses_with_plan") > 0).all()
    ).item()
