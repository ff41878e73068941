"""Asking an OpenAI-compatible endpoint, with every reply kept in the lake."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bte.boxnet.protocol import AbortedError
from bte_schemas.config import Llm
from bte_schemas.errors import InputError
from bte_storage.folder import Folder

KEY_VARIABLE = "OPENAI_API_KEY"
_FATAL = {
    401: f"Check ${KEY_VARIABLE}",
    403: f"Check ${KEY_VARIABLE}",
    404: "Check llm.url and llm.model",
}
_TRANSIENT = {408, 409, 429}
_LONGEST_WAIT = 60.0


@dataclass(frozen=True)
class Endpoint:
    settings: Llm
    key: str = field(repr=False)

    @classmethod
    def named_by(cls, settings: Llm) -> "Endpoint":
        return cls(settings, os.environ.get(KEY_VARIABLE, "").strip())

    def client(self) -> Any:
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


@dataclass
class Conversation:
    """One trial's calls. A trial is a function of its replies, so stored ones replay it."""

    endpoint: Endpoint
    replies: Folder
    spend: Callable[[], None]
    """Called before each request. It raises if none may be made."""
    calls: int = 0

    def __call__(self, system: str, prompt: str, schema: dict[str, Any]) -> str:
        settings = self.endpoint.settings
        request = {
            "model": settings.model,
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": prompt},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": schema},
            },
            "max_completion_tokens": settings.max_tokens,
            **({} if settings.temperature is None else {"temperature": settings.temperature}),
        }
        digest = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:12]
        name, self.calls = f"{self.calls:06}-{digest}.json", self.calls + 1
        with suppress(FileNotFoundError, ValueError, KeyError):
            return str(json.loads(self.replies.read(name))["content"])
        reply = self._request(request)
        self.replies.publish(name, json.dumps({"prompt": prompt, **reply}).encode())
        return str(reply["content"])

    @cached_property
    def _client(self) -> Any:
        return self.endpoint.client()

    def _request(self, request: dict[str, Any]) -> dict[str, Any]:
        create = self._client.chat.completions.with_raw_response.create
        import openai

        settings, wait = self.endpoint.settings, 0.0
        for attempt in range(settings.retries + 1):
            time.sleep(min(wait, _LONGEST_WAIT))
            wait = 0.5 * 2**attempt
            self.spend()
            try:
                body = json.loads(self.endpoint.without_key(create(**request).text))
                content = body["choices"][0]["message"]["content"] or ""
                return {"content": content, "usage": body.get("usage")}
            except openai.APIStatusError as error:
                status = error.status_code
                fault = self.endpoint.without_key(error.message)[:300]
                if status in _FATAL:
                    raise InputError(
                        f"{settings.url} refused: {fault}. {_FATAL[status]}."
                    ) from None
                if status < 500 and status not in _TRANSIENT:
                    break
                with suppress(KeyError, ValueError):
                    wait = max(0.0, float(error.response.headers["retry-after"]))
            except openai.APIConnectionError as error:
                fault = error.message
            except (ValueError, LookupError, TypeError):
                fault = "its answer was not a chat completion"
        raise AbortedError(f"{settings.url} failed: {fault}")
