"""What to leave out of a request, or to rename, for a server that rejects it."""

import re
from dataclasses import dataclass, replace

from bte_schemas.config import Llm
from bte_schemas.tables import Row

_SIZE_LIMITS = {"maxLength": "characters", "maxItems": "items"}


@dataclass(frozen=True)
class Dialect:
    token_limit: str = "max_tokens"
    """Servers that do not take this one say so, where some silently ignore its newer name."""
    size_limits: bool = True
    """They keep a small model from running on, but Azure OpenAI's strict schemas have none."""

    def request(self, settings: Llm, system: str, prompt: str, schema: dict[str, object]) -> Row:
        shape = schema if self.size_limits else _with_limits_in_words(schema)
        return {
            "model": settings.model,
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": prompt},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": shape},
            },
            self.token_limit: settings.max_tokens,
            **settings.model_dump(include={"temperature", "reasoning_effort"}, exclude_none=True),
        }

    def after_rejection(self, message: str) -> "Dialect | None":
        """The next to try. None if nothing that could be changed is left."""
        # A server that finds the limit too large names it too, and might ignore the newer name.
        unknown = re.search("support|unknown|unrecogni|permitted|deprecated|instead", message, re.I)
        if self.token_limit == "max_tokens" and "max_tokens" in message and unknown:
            return replace(self, token_limit="max_completion_tokens")
        return replace(self, size_limits=False) if self.size_limits else None


def _with_limits_in_words(schema: object) -> object:
    if not isinstance(schema, dict):
        return schema
    kept = {k: _with_limits_in_words(v) for k, v in schema.items() if k not in _SIZE_LIMITS}
    for key in _SIZE_LIMITS.keys() & schema.keys():
        kept["description"] = f"At most {schema[key]} {_SIZE_LIMITS[key]}."
    return kept
