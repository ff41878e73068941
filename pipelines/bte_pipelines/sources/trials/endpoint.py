"""Asking an OpenAI-compatible endpoint."""

import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING

from bte.boxnet.protocol import AbortedError
from bte_pipelines.sources.trials.dialects import Dialect
from bte_schemas.config import Llm
from bte_schemas.errors import InputError, UnfinishedError
from bte_schemas.tables import Row

if TYPE_CHECKING:
    from openai import OpenAI

KEY_VARIABLE = "OPENAI_API_KEY"
_FATAL = {
    401: f"Check ${KEY_VARIABLE}",
    403: f"Check ${KEY_VARIABLE}",
    404: "Check llm.url and llm.model",
}
_TRANSIENT = {408, 409, 429}
LONGEST_WAIT = 3600.0

Spend = Callable[[], None]
"""Called before each request. It raises if none may be made."""

_dialects: dict[Llm, Dialect] = {}
"""What this process has learned from each server's rejections."""


@dataclass(frozen=True)
class Endpoint:
    settings: Llm
    key: str = field(repr=False)

    @classmethod
    def named_by(cls, settings: Llm) -> "Endpoint":
        return cls(settings, os.environ.get(KEY_VARIABLE, "").strip())

    def client(self) -> "OpenAI":
        try:
            import openai
        except ImportError:
            raise InputError("llm.url needs the `llm` extra: pip install '.[llm]'.") from None
        # Its own retries would spend calls that the budget cannot see.
        return openai.OpenAI(
            base_url=self.settings.url,
            api_key=self.key or "none",
            timeout=self.settings.timeout,
            max_retries=0,
        )

    def check(self) -> None:
        """Any answer will do, as not every server lists its models."""
        with self.client() as client:
            import openai

            try:
                client.with_options(max_retries=2).models.with_raw_response.list()
            except openai.APIStatusError:
                return
            except openai.APIConnectionError:
                raise InputError(
                    f"Nothing answers at {self.settings.url}. Start the server, or mend llm.url."
                ) from None

    def without_key(self, text: str) -> str:
        # A key of a few letters is a placeholder for a local server, and part of ordinary words.
        return text.replace(self.key, "[key]") if len(self.key) >= 8 else text

    def complete(
        self, client: "OpenAI", system: str, prompt: str, schema: dict[str, object], spend: Spend
    ) -> dict[str, object]:
        """The reply's `content`, `refusal`, `finish_reason` and `usage`."""
        import openai

        settings, failures = self.settings, 0
        while True:
            dialect, wait = _dialects.get(settings, Dialect()), min(0.5 * 2**failures, 60)
            spend()
            try:
                request = dialect.request(settings, system, prompt, schema)
                text = client.chat.completions.with_raw_response.create(**request).text
                if not (body := json.loads(self.without_key(text))).get("error"):
                    return _reply_in(body)
                fault = json.dumps(body["error"])[:300]  # Some gateways send one with status 200.
                self._refuse_if_hopeless(body["error"].get("code"), fault, fault)
            except InputError:
                raise
            except openai.APIStatusError as error:
                status, said = error.status_code, self.without_key(error.response.text)
                fault = " ".join(f"status {status}, {said}".split())[:300]
                self._refuse_if_hopeless(status, said, fault)
                if "content_filter" in said:  # Azure's answer to a prompt that it blocks.
                    return {"content": None, "refusal": fault, "finish_reason": "content_filter"}
                if status in (400, 422) and (other := dialect.after_rejection(said)):
                    _dialects[settings] = other
                    continue
                if status < 500 and status not in _TRANSIENT:
                    _dialects.pop(settings, None)
                    break
                wait = _asked_wait(error.response.headers, wait)
            except openai.APIConnectionError as error:
                fault = error.message
            except (ValueError, LookupError, TypeError, AttributeError):
                fault = "its answer was not a chat completion"
            if wait > LONGEST_WAIT:
                fault = f"it asks for a wait of {wait / 60:,.0f} minutes. Wait that long"
            if (failures := failures + 1) > settings.retries or wait > LONGEST_WAIT:
                break
            time.sleep(wait)
        raise AbortedError(f"{settings.url} failed: {fault}")

    def _refuse_if_hopeless(self, status: int, message: str, fault: str) -> None:
        if status == 402 or "insufficient_quota" in message:
            raise UnfinishedError(
                f"{self.settings.url} has no quota left for this account: {fault}. Add credit, and "
                "run again to resume."
            )
        if status in _FATAL:
            raise InputError(f"{self.settings.url} refused: {fault}. {_FATAL[status]}.")


def _reply_in(body: Row) -> Row:
    choice = body["choices"][0]
    if not isinstance(content := choice["message"].get("content"), str | None):
        raise TypeError
    return {
        "content": content,
        "refusal": choice["message"].get("refusal"),
        "finish_reason": choice.get("finish_reason"),
        "usage": body.get("usage"),
    }


def _asked_wait(headers: Mapping[str, str], otherwise: float) -> float:
    """`Retry-After` is a number of seconds, or a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return otherwise
