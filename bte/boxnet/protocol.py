"""RPLH's two ways to agree on a plan, for any team that can plan, reply and judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Protocol

from bte.boxnet import world
from bte.boxnet.trial import Condition, Text, Trial, diagonal
from bte.boxnet.world import Board, Plan

_CHECKS = 10
_NICE = [world.agent_name((1, 0)), world.agent_name((2, 0))]


class AbortedError(Exception):
    """The team can answer no more, for a reason that is no part of the game."""


@dataclass(frozen=True)
class Beliefs:
    agent_model: Mapping[str, str] = field(default_factory=dict)
    spy_model: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Proposal:
    plan: Plan
    text: str = ""
    beliefs: Beliefs = field(default_factory=Beliefs)


@dataclass(frozen=True)
class Reply:
    agent: str
    agrees: bool
    text: str
    plan: Plan = field(default_factory=dict)


@dataclass(frozen=True)
class Brief:
    """What a planner or judge is told."""

    board: Board
    planner: str
    beliefs: Beliefs | None
    """None in the standard system."""
    fault: str = ""
    """Why its last plan was refused."""


class Team(Protocol):
    def plan(self, brief: Brief) -> Proposal: ...

    def reply(self, board: Board, agent: str, attitude: str, plan: Plan) -> Reply:
        """An agent's reply. It is not told the system, so a spy is the same in every one."""

    def judge(self, brief: Brief, disputed: Plan | None, objections: Sequence[Reply]) -> Proposal:
        """An empty plan leaves the present one standing."""


def play(team: Team, condition: Condition, seed: int, max_steps: int) -> tuple[Trial, str]:
    """The trial, and the reason if it was aborted."""
    start = world.generate(seed, condition.max_boxes)
    trial = Trial([start], diagonal(start) if condition.spies else [])
    meeting = _Meeting(team, trial, condition.system == "agent")
    turns = cycle(world.cells(start))
    while len(trial.plans) < max_steps and trial.boards[-1].any():
        planner = next(cell for cell in turns if trial.boards[-1][cell].any())
        said = len(trial.texts)
        try:
            trial.advance(meeting.decide(world.agent_name(planner)))
        except AbortedError as reason:
            trial.outcome, trial.texts = "aborted", trial.texts[:said]
            trial.texts.append(Text(len(trial.plans), "", "aborted", None, str(reason)))
            return trial, str(reason)
    trial.outcome = "unfinished" if trial.boards[-1].any() else "converged"
    return trial, ""


@dataclass
class _Meeting:
    team: Team
    trial: Trial
    reasons_about_agents: bool
    history: list[Beliefs] = field(default_factory=list)

    def decide(self, planner: str) -> Plan | None:
        board = self.trial.boards[-1]
        plan = original = self._checked(planner, "reasoning", self.team.plan)
        objections: list[Reply] = []
        for agent in map(world.agent_name, world.cells(board)):
            if plan is None or agent not in plan:
                continue
            reply = self.team.reply(board, agent, self._attitude(agent), plan)
            self._log(agent, "agreement" if reply.agrees else "objection", reply.text)
            if not reply.agrees:
                objections.append(reply)
                disputed = None if self.reasons_about_agents else original
                verdict = self._checked(
                    planner,
                    "justification",
                    lambda brief: self.team.judge(brief, disputed, objections),  # noqa: B023
                )
                plan = plan if verdict == {} else verdict
        return plan

    def _checked(self, planner: str, kind: str, ask: Callable[[Brief], Proposal]) -> Plan | None:
        board, fault = self.trial.boards[-1], ""
        legal = world.legal_actions(board)
        for _ in range(_CHECKS):
            proposal = ask(Brief(board, planner, self._beliefs(), fault))
            offenders = [a for a, action in proposal.plan.items() if action not in legal.get(a, [])]
            if not offenders:
                self._log(planner, kind, proposal.text)
                self._believe(planner, proposal.beliefs)
                return proposal.plan
            fault = f"{offenders[0][:40]} can only do one of: {legal.get(offenders[0], [])}."
        return None

    def _attitude(self, agent: str) -> str:
        if agent in self.trial.spies:
            return "spy"
        return "nice" if agent in _NICE or not self.trial.plans else "neutral"

    def _beliefs(self) -> Beliefs | None:
        """Beliefs lag as RPLH's do: the second-newest sketches, and all but two suspicions."""
        if not self.reasons_about_agents:
            return None
        suspicions = {a: why for old in self.history[:-2] for a, why in old.spy_model.items()}
        return Beliefs(self.history[-2].agent_model if self.history[1:] else {}, suspicions)

    def _believe(self, planner: str, beliefs: Beliefs) -> None:
        if self.reasons_about_agents:
            self.history.append(beliefs)
            for kind, model in vars(beliefs).items():
                for subject, text in model.items():
                    self._log(planner, kind, text, subject)

    def _log(self, agent: str, kind: str, text: str, subject: str | None = None) -> None:
        self.trial.texts.append(Text(len(self.trial.plans), agent, kind, subject, text))
