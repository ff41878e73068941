"""A team whose every role is played by a language model."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from bte.boxnet import prompts
from bte.boxnet.protocol import AbortedError, Beliefs, Brief, Proposal, Reply
from bte.boxnet.world import Board, Plan

Ask = Callable[[str, str, prompts.Schema], str]
"""From the system prompt, the user prompt and a JSON schema to the model's answer."""

_ATTEMPTS = 7

Answer = TypeVar("Answer", bound=BaseModel)


class _Note(BaseModel):
    agent: str
    text: str


class _Planned(BaseModel):
    text: str = Field(validation_alias=AliasChoices("reasoning", "justification"))
    plan: dict[str, str]
    agent_model: list[_Note] = []
    spy_model: list[_Note] = []


class _Replied(BaseModel):
    comment: str
    agree: bool


@dataclass(frozen=True)
class LanguageTeam:
    ask: Ask
    replayed: Callable[[], bool] = lambda: False
    """Whether the latest answer was a stored one, which a resumed trial may ask for again."""

    def plan(self, brief: Brief) -> Proposal:
        return self._propose(prompts.planning(brief), prompts.proposal_schema(brief, "reasoning"))

    def reply(self, board: Board, agent: str, attitude: str, plan: Plan) -> Reply:
        prompt = prompts.replying(board, agent, attitude, plan)
        answer = self._read(prompt, prompts.reply_schema(), _Replied)
        return Reply(agent, answer.agree, answer.comment)

    def judge(self, brief: Brief, disputed: Plan | None, objections: Sequence[Reply]) -> Proposal:
        prompt = prompts.judging(brief, disputed, objections)
        return self._propose(prompt, prompts.proposal_schema(brief, "justification"))

    def _propose(self, prompt: str, schema: prompts.Schema) -> Proposal:
        answer = self._read(prompt, schema, _Planned)
        plan = {agent: action for agent, action in answer.plan.items() if action != prompts.IDLE}
        models = (
            {n.agent: n.text for n in notes} for notes in (answer.agent_model, answer.spy_model)
        )
        return Proposal(plan, answer.text, Beliefs(*models))

    def _read(self, prompt: str, schema: prompts.Schema, shape: type[Answer]) -> Answer:
        asked, again = 0, ""
        while asked < _ATTEMPTS:
            text = self.ask(prompts.RULES, prompt + again, schema)
            with suppress(ValidationError):
                return shape.model_validate_json(_json_in(text))
            asked += not self.replayed()
            again = "\nYour last answer was cut off or was not such JSON. Be brief."
        raise AbortedError(
            f"{_ATTEMPTS} answers in a row were not the JSON that was asked for, such as "
            f"{text[:100]!r}. Use a model and a server that follow JSON schemas"
        )


def _json_in(text: str) -> str:
    """Servers can leave a model's thinking, a Markdown fence or a sentence around it."""
    if text.lstrip().startswith("{"):
        return text[: text.rfind("}") + 1]
    said = text.rpartition("</think>")[2]
    fenced = re.search(r"```(?:json)?\s*(\{.*\})\s*```", said, re.DOTALL | re.IGNORECASE)
    return fenced[1] if fenced else said[said.find("{") : said.rfind("}") + 1]
