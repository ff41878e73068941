"""One trial as it is logged, and the condition that it belongs to."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from bte.boxnet import world
from bte.boxnet.world import Board, Plan

Outcome = Literal["converged", "unfinished", "cut_short", "aborted"]

_CONDITION = re.compile(r"(agent|standard)-(spy|nospy)-([1-9])up")


class Condition(NamedTuple):
    system: str
    spies: bool
    max_boxes: int

    @classmethod
    def named(cls, name: str) -> "Condition | None":
        match = _CONDITION.fullmatch(name)
        return cls(match[1], match[2] == "spy", int(match[3])) if match else None


class Text(NamedTuple):
    t: int
    agent: str
    kind: str
    subject: str | None
    """The agent that a belief is about."""
    text: str


@dataclass
class Trial:
    boards: list[Board]
    """Before each step, and after the last."""
    spies: list[str]
    plans: list[Plan | None] = field(default_factory=list)
    """None for a step that found no legal plan."""
    actions: list[np.ndarray] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    outcome: Outcome = "unfinished"
    keeps_suspicions: bool = False
    """Of a log: whether it has a `spy_model`, even an empty one."""

    def advance(self, plan: Plan | None) -> None:
        self.plans.append(plan)
        self.actions.append(world.executed(self.boards[-1], plan or {}))
        self.boards.append(world.apply(self.boards[-1], self.actions[-1]))


def diagonal(board: Board) -> list[str]:
    """Where RPLH puts its spies."""
    return [world.agent_name((at, at)) for at in range(min(board.shape[:2]))]
