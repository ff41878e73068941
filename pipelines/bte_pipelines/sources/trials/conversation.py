"""One trial's calls to a language model, with every reply kept in the lake."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from bte.boxnet.protocol import AbortedError
from bte_pipelines.sources.trials.endpoint import Endpoint, Spend
from bte_schemas.tables import Row
from bte_storage.folder import Folder
from bte_storage.replies import publish_reply, read_reply

if TYPE_CHECKING:
    from openai import OpenAI


class Conversation:
    """A trial is a function of its answers, so stored ones replay it."""

    def __init__(self, endpoint: Endpoint, replies: Folder, spend: Spend) -> None:
        self._endpoint, self._replies, self._spend = endpoint, replies, spend
        self._position, self._replayed = 0, False
        self._stored = defaultdict(list)
        for name in replies.files():
            self._stored[name.partition("-")[0]].append(name)

    def __call__(self, system: str, prompt: str, schema: dict[str, object]) -> str:
        position, self._position = self._position, self._position + 1
        for name in self._stored[f"{position:06}"]:
            reply = read_reply(self._replies, name)
            if reply and reply["prompt"] == prompt and not _why_no_answer(reply):
                self._replayed = True
                return str(reply["content"])
        self._replayed = False
        reply = self._endpoint.complete(self._client, system, prompt, schema, self._spend)
        publish_reply(self._replies, position, {"prompt": prompt, **reply})
        if why := _why_no_answer(reply):
            raise AbortedError(why)
        return str(reply["content"])

    def replayed(self) -> bool:
        return self._replayed

    @cached_property
    def _client(self) -> "OpenAI":
        return self._endpoint.client()


def _why_no_answer(reply: Row) -> str:
    if reply.get("finish_reason") == "content_filter":
        return (
            "the server's content filter stopped a reply. Relax the filter, or use another server"
        )
    if refusal := reply.get("refusal"):
        return f"the model refused ({str(refusal)[:200]!r}). Use a model that will play its role"
    if reply.get("finish_reason") == "length":
        return "a reply was cut off for length. Raise llm.max_tokens, or the server's context size"
    if not (reply["content"] or "").strip():
        return "a reply was empty, as a refusal can be. Raise llm.max_tokens, or use another model"
    return ""
