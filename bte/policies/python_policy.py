"""A policy that runs as plain Python, on many observations at once where it can."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from bte.games.base import Game
from bte.games.spaces import ActionSpace, Observation, Seat
from bte.games.tables import PlayError, Rows
from bte.generators import Generators, StartAgainError
from bte.policies.base import Memory
from bte.policies.callables import Callee, as_numbers
from bte.policies.players import NO_DISTRIBUTION, Answers, Asked, Player
from bte.user_code import describe

BATCH = 64
"""Always so many, as a product's rounding can depend on its size."""
_WHOLLY_CHECKED = 2


class Form(NamedTuple):
    """How a network wants its input, and what its output is."""

    flat: bool = False
    stacked: bool = False
    logits: bool = False


@dataclass
class PythonPolicy:
    """It lasts as long as its process, with what has been learned of how to call it."""

    callee: Callee
    form: Form
    generators: Generators
    batches: bool
    batches_done: int = 0
    gave_action: bool = False


class PythonPlayer(Player):
    def __init__(self, game: Game, seat: int, policy: PythonPolicy, tables: int) -> None:
        super().__init__(game, seat)
        self._policy, self._memories = policy, list[Memory]([None] * tables)
        self._masks = game.enforces_masks

    def begin(self, rows: Rows, draws: np.ndarray) -> None:
        if fresh := self._policy.callee.fresh_memory:
            for row in rows:
                try:
                    self._memories[row] = fresh()
                except Exception as error:
                    raise PlayError(f"raised {describe(error)}", row) from error

    def unchecked(self, asked: Asked) -> Answers:
        answers, space = self.outputs(asked), self.seat.action
        if space.continuous:
            return answers
        legal = asked.legal[asked.rows, : space.size]
        if self._policy.form.logits:
            return np.asarray(scipy.special.softmax(np.where(legal, answers, -np.inf), axis=1))
        masks = self._masks or (self._policy.callee.is_network and not self._policy.gave_action)
        # Negative numbers stay, to be refused.
        return np.where(legal | (answers < 0), answers, 0) if masks else answers

    def outputs(self, asked: Asked) -> Answers:
        """What it returns, with an action as a chance of 1."""
        policy, torch = self._policy, sys.modules.get("torch")
        with policy.generators.watched(), torch.no_grad() if torch else nullcontext():
            if policy.batches and not (policy.generators.used or policy.callee.fresh_memory):
                return self._together(asked)
            return self._one_by_one(asked, asked.rows)

    def _together(self, asked: Asked) -> Answers:
        """Checked against single calls: all rows at first, and one of every batch after that."""
        policy, rows, parts = self._policy, asked.rows, []
        checked = (
            rows
            if policy.batches_done < _WHOLLY_CHECKED
            else rows[[policy.batches_done % len(rows)]]
        )
        singly = self._one_by_one(asked, checked)
        try:
            for first in range(0, len(rows), BATCH):
                some = np.resize(rows[first : first + BATCH], BATCH)
                given = as_numbers(policy.callee.function(*self._inputs(asked, some)))
                parts.append(self._as_rows(given.reshape(BATCH, -1)))
            answers = np.concatenate(parts)[: len(rows)]
            agree = np.allclose(answers[np.isin(rows, checked)], singly, 1e-3, 1e-5, equal_nan=True)
        except Exception:
            agree = False
        if not agree:
            policy.batches = False
            raise StartAgainError
        policy.batches_done += 1
        return answers

    def _one_by_one(self, asked: Asked, rows: Rows) -> Answers:
        policy, size = self._policy, self.seat.action.size
        function, remembers = policy.callee.function, policy.callee.fresh_memory
        (obs, legal), answers = self._inputs(asked, rows), np.empty((len(rows), size), np.float32)
        simple = type(obs) is np.ndarray and not policy.form.stacked
        for at, row in enumerate(rows.tolist()):
            if policy.generators.used:
                # Scrambled, as the same bits go on to sample from the chances that it gives.
                policy.generators.seed(int(asked.bits[row]) ^ 0x5BD1E995)
            pick: Any = slice(at, at + 1) if policy.form.stacked else (at, ...)
            seen = obs[pick] if simple else _pick(obs, pick)
            try:
                if remembers:
                    answer = function(seen, legal[pick], self._memories[row])
                    if not (isinstance(answer, tuple | list) and len(answer) > 1):
                        raise PlayError("has a fresh_memory, and did not return (answer, memory)")
                    answer, self._memories[row] = answer[0], answer[-1]
                else:
                    answer = function(seen, legal[pick])
                answers[at] = self._as_rows(as_numbers(answer).reshape(1, -1))
            except PlayError as error:
                raise PlayError(error.fault, row) from None
            except Exception as error:
                raise PlayError(f"raised {describe(error)}", row) from error
        return answers

    def _inputs(self, asked: Asked, rows: Rows) -> tuple[Observation, np.ndarray]:
        seat: Seat = self.seat
        obs = asked.obs[rows, : seat.obs.width]
        seen = obs.astype(np.float32) if self._policy.form.flat else seat.obs.restore(obs)
        return seen, asked.legal[rows, : seat.action.size]

    def _as_rows(self, given: np.ndarray) -> Answers:
        space = self.seat.action
        if given.dtype.kind not in "biuf":
            raise PlayError(f"returned {given.tolist()[0]!r:.60}, and must return numbers")
        if are_heads(given.shape[1], space, self._policy.callee.is_network):
            return _joined(given, space, self._policy.callee.is_network)
        if given.shape[1] == space.size and (space.continuous or space.size > 1):
            return given
        if problem := size_problem(given.shape[1], space):
            raise PlayError(problem)
        self._policy.gave_action = True
        return _certain(given, space) if space.size > 1 else np.ones((len(given), 1))


def _pick(obs: Observation, pick: Any) -> Observation:
    return jax.tree.map(lambda part: part[pick], obs)


def size_problem(count: int, space: ActionSpace) -> str:
    returned = f"returned {count} number{'s' * (count != 1)} for"
    if space.continuous:
        return "" if count == space.size else f"{returned} a continuous action of {space.size}"
    fits = count in (space.size, 1, len(space.factors) or 1, sum(space.factors) or 1)
    return "" if fits else f"{returned} {space.size} actions"


def are_heads(count: int, space: ActionSpace, is_network: bool) -> bool:
    """Whether so many numbers are those of each of several choices, side by side."""
    # Only 2 and 2 add up to their product, and a network nearly always has a head for each.
    return (
        len(space.factors) > 1
        and count == sum(space.factors)
        and (is_network or count != space.size)
    )


def _joined(given: np.ndarray, space: ActionSpace, is_network: bool) -> Answers:
    heads = np.split(given.astype(float), np.cumsum(space.factors)[:-1], axis=1)
    if is_network:
        chances = np.all([(h.min(1) >= 0) & np.isclose(h.sum(1), 1, atol=1e-3) for h in heads], 0)
        heads = [
            np.where(chances[:, None], head, scipy.special.softmax(head, axis=1)) for head in heads
        ]
    elif given.min() < 0:
        raise PlayError(f"{NO_DISTRIBUTION}. If they are logits, take each head's softmax")
    joint = np.ones((len(given), 1))
    for head in heads:
        joint = (joint[:, :, None] * head[:, None]).reshape(len(given), -1)
    return joint


def _certain(actions: np.ndarray, space: ActionSpace) -> Answers:
    several = actions.shape[1] > 1
    counts, chosen = (space.factors, actions) if several else (space.size, actions - space.first)
    for wrong in actions[((chosen % 1 != 0) | (chosen < 0) | (chosen >= counts)).any(1)][:1]:
        known = space.factors if several else f"{space.first} to {space.first + space.size - 1}"
        hint = ". Of several results, the first counts" * bool((wrong % 1).any())
        raise PlayError(
            f"returned the action {wrong.squeeze()}, where the choices are {known}{hint}"
        )
    places = np.ravel_multi_index(tuple(chosen.astype(int).T), counts if several else (space.size,))
    return np.asarray(np.asarray(places)[:, None] == np.arange(space.size), np.float32)


def are_logits(outputs: Answers, callee: Callee) -> bool:
    """A network gives chances if none is negative, and it knows the mask or they sum to 1."""
    sums_to_one = np.allclose(outputs.sum(1), 1, atol=1e-3)
    return callee.is_network and not (outputs.min() >= 0 and (callee.takes_mask or sums_to_one))
