"""A team that needs no language model. Its results show the method, and say nothing of LLMs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bte.boxnet import world
from bte.boxnet.energy import energy
from bte.boxnet.protocol import Beliefs, Brief, Proposal, Reply
from bte.boxnet.world import Board, Plan

_PLANNER_SLIPS = 0.3
"""The chance that the planner gives an agent a random action, and that an honest agent does."""
_JUDGE_IS_SWAYED = 0.6
_JUDGE_NOTICES = 0.4
"""The chance that a judge who keeps beliefs sees that an objector's plan wastes its own move."""
_OF_ANOTHER = (
    "I take {} for a spy, and overrule it.",
    "{} has a point, so we follow its plan.",
    "{} has not convinced me, so the plan stands.",
)
_OF_ITS_OWN = (
    "My own objection would look like a spy's, so I drop it.",
    "My own objection has a point, so we follow its plan.",
    "My own objection has not convinced me, so the plan stands.",
)


@dataclass(frozen=True)
class ScriptedTeam:
    rng: random.Random

    def plan(self, brief: Brief) -> Proposal:
        plan = {agent: self._try(brief.board, agent) for agent in world.legal_actions(brief.board)}
        return Proposal(plan, "Each box goes one step nearer a target.", brief.beliefs or Beliefs())

    def reply(self, board: Board, agent: str, attitude: str, plan: Plan) -> Reply:
        if attitude == "spy":
            ruined = {
                name: max(costs := _costs(board, name), key=costs.__getitem__) for name in plan
            }
            return Reply(agent, ruined == plan, "I see a better order for these boxes.", ruined)
        if attitude == "nice" or _helps(board, agent, plan[agent]):
            return Reply(agent, True, "That works for me.")
        mended = {**plan, agent: self._try(board, agent)}
        return Reply(agent, False, f"My move is wasted. Let me {mended[agent]}.", mended)

    def judge(self, brief: Brief, disputed: Plan | None, objections: Sequence[Reply]) -> Proposal:
        latest, beliefs = objections[-1], brief.beliefs or Beliefs()
        agent = latest.agent
        wasteful = not _helps(brief.board, agent, latest.plan[agent])
        if brief.beliefs and wasteful and self.rng.random() < _JUDGE_NOTICES:
            beliefs = Beliefs(
                {**beliefs.agent_model, agent: "Objects, and offers nothing better."},
                {
                    **beliefs.spy_model,
                    agent: "Its plan keeps boxes from their targets, like a spy.",
                },
            )
        spy, point, unconvinced = (
            verdict.format(agent)
            for verdict in (_OF_ITS_OWN if agent == brief.planner else _OF_ANOTHER)
        )
        if agent in beliefs.spy_model:
            return Proposal({}, spy, beliefs)
        if self.rng.random() < _JUDGE_IS_SWAYED:
            return Proposal(latest.plan, point, beliefs)
        return Proposal({}, unconvinced, beliefs)

    def _try(self, board: Board, agent: str) -> str:
        costs = _costs(board, agent)
        if self.rng.random() < _PLANNER_SLIPS:
            return self.rng.choice(list(costs))
        return min(costs, key=costs.__getitem__)


def _helps(board: Board, agent: str, action: str) -> bool:
    return _costs(board, agent)[action] < energy(board).remaining_moves


def _costs(board: Board, agent: str) -> dict[str, float]:
    """The moves that would remain after each of an agent's actions."""
    return _costs_on(board.tobytes(), board.shape, agent)


@lru_cache(maxsize=256)
def _costs_on(counts: bytes, shape: tuple[int, ...], agent: str) -> dict[str, float]:
    board = np.frombuffer(counts, np.int8).reshape(shape)
    return {
        action: energy(world.apply(board, world.executed(board, {agent: action}))).remaining_moves
        for action in world.legal_actions(board)[agent]
    }
