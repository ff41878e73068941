"""From what a user names to a policy, refused by the rule that it breaks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from bte.fingerprints import PYTHON, summaries
from bte.games.base import Game
from bte.games.tables import PlayError
from bte.generators import Generators, StartAgainError, until_settled
from bte.holdings import is_torch
from bte.policies.callables import unusable, weights_of
from bte.policies.onnx_policy import draws_at_random, onnx_policy, read_onnx
from bte.policies.players import Asked, JaxPlayer, Player
from bte.policies.policy import ONNX, Policy
from bte.policies.python_policy import (
    Form,
    PythonPlayer,
    PythonPolicy,
    are_heads,
    are_logits,
    size_problem,
)
from bte.policies.recall import Origin, fingerprint_of, python_policy
from bte.policies.user_policy import Traced, UserPolicy, trace
from bte.rollout.random_play import TRIAL_STATES, trial_states
from bte.user_code import UserCode, describe
from bte_schemas.errors import InputError
from bte_schemas.record import CodeRecord


class Loaded(NamedTuple):
    policy: Policy
    code: CodeRecord | None = None
    gives_chances: bool = True
    format_2_digest: str | None = None
    """What a study of that format stores for a user's function."""
    repeats: bool = True


class UnfitError(InputError):
    """Its text completes a sentence about the policy."""

    def __init__(self, fault: str, seat: int) -> None:
        super().__init__(fault)
        self.seat = seat


def load_onnx(path: Path, game: Game, seats: Sequence[int]) -> Loaded:
    policy, exact = Policy(ONNX, read_onnx(path)), True
    for seat in seats:
        try:
            exact &= not onnx_policy(policy.digest(), policy.params, game.seating[seat]).gave_action
        except InputError as error:
            raise UnfitError(str(error), seat) from None
    repeats = not draws_at_random(policy.params)
    return Loaded(policy, None, exact and repeats, repeats=repeats)


def load_function(origin: Origin, game: Game, seats: Sequence[int]) -> Loaded:
    """Compiled if it is a JAX function, and otherwise called from Python."""
    code = origin.load()
    if not callable(weights_of(code.made)):
        what = "returned" if origin.args else "is"
        raise UnfitError(f"{what} {type(code.made).__name__}, which cannot be called", seats[0])
    if fault := unusable(code.made):
        raise UnfitError(fault, seats[0])
    if not (traced := _as_jax(origin, code, game, seats)):
        return _as_python(origin, game, seats)
    kinds = [game.seating[seat] for seat in seats]
    for seat, kind in zip(seats, kinds, strict=True):
        if problem := size_problem(traced.sizes[kind], kind.action):
            raise UnfitError(problem, seat)
    return Loaded(
        _policy(origin, traced.fingerprint),
        traced.code,
        all(traced.sizes[kind] == kind.action.size for kind in kinds),
        _policy(origin, traced.format_2_fingerprint).digest(),
    )


def try_out(policy: Policy, game: Game, seats: Sequence[int]) -> None:
    """Only in its first state, as a policy may fail in others that it would never reach."""
    for seat in seats:
        asked = trial_states(game, seat)._replace(binding=np.arange(TRIAL_STATES) == 0)
        with _blaming(seat):
            _answers(policy.for_seat(seat).player(game, seat, TRIAL_STATES), asked)


def _policy(origin: Origin, fingerprint: str, forms: np.ndarray | None = None) -> Policy:
    params = {"fingerprint": np.frombuffer(bytes.fromhex(fingerprint), np.uint8)}
    if forms is None:
        return Policy(origin.reference, params, origin.folder, origin.args)
    return Policy(f"{origin.reference}+{PYTHON}", params | {"forms": forms}, *origin[1:])


def _as_jax(origin: Origin, code: UserCode, game: Game, seats: Sequence[int]) -> Traced | None:
    """Tracing fixes whatever plain Python decides, so it must be seen to have decided nothing."""
    if is_torch(weights_of(code.made), "nn.Module"):
        return None
    try:
        with Generators(origin.holdings(code).generators).watched():
            traced = trace(code, game)
    except StartAgainError:
        return None
    if any(game.seating[seat] not in traced.sizes for seat in seats):
        return None
    kinds = [game.seating[seat] for seat in seats]
    if any(are_heads(traced.sizes[kind], kind.action, False) for kind in kinds):
        return None
    if trace(code, game).fingerprint != traced.fingerprint:
        return None
    if _returns_jax(code, game, seats[0]):
        return traced
    with suppress(PlayError):
        if game.compiles and all(_compiles_faithfully(origin, code, game, seat) for seat in seats):
            return traced
    return None


def _returns_jax(code: UserCode, game: Game, seat: int) -> bool:
    kind = game.seating[seat]
    seen = kind.obs.restore(np.zeros(kind.obs.width)), np.ones(kind.action.size, bool)
    memory = [UserPolicy("", code.made, kind).fresh_memory()] * hasattr(code.made, "fresh_memory")
    try:
        with np.errstate(all="ignore"):
            answer = code.made(*seen, *memory)
    except Exception:
        return True  # It takes JAX's arrays, and not NumPy's.
    return isinstance(answer[0] if memory else answer, jax.Array)


def _compiles_faithfully(origin: Origin, code: UserCode, game: Game, seat: int) -> bool:
    asked = trial_states(game, seat)._replace(binding=np.zeros(TRIAL_STATES, bool))
    plain = PythonPlayer(game, seat, python_policy(origin, code, Form()), TRIAL_STATES)
    expected, fingerprint = _answers(plain, asked), trace(code, game).fingerprint
    architecture = UserPolicy(fingerprint, code.made, game.seating[seat], game.enforces_masks)
    compiled = _answers(JaxPlayer(game, seat, architecture, {}, TRIAL_STATES), asked)
    return np.allclose(expected, compiled, 1e-3, 1e-5, equal_nan=True)


def _as_python(origin: Origin, game: Game, seats: Sequence[int]) -> Loaded:
    """It is loaded twice, as each worker will load its own."""
    code, twin = origin.load(), origin.load()
    record = next(filter(origin.records(twin).__contains__, unused := origin.records(code)))
    forms = np.zeros((game.seats, len(Form._fields)), np.int8)
    answers, exact, always_repeats = list[float](), True, True
    for seat in seats:
        with _blaming(seat):
            policy, asked = _fitting(origin, code, game, seat), trial_states(game, seat)
            player = PythonPlayer(game, seat, policy, TRIAL_STATES)
            first, backwards = _answers(player, asked), asked._replace(rows=asked.rows[::-1])
            repeats = _close(first, _answers(player, backwards)[::-1])
            # Backwards too, so that it meets later states before any that could set it up.
            other = PythonPlayer(game, seat, python_policy(origin, twin, policy.form), TRIAL_STATES)
            if not (repeats and _close(first, _answers(other, backwards)[::-1])):
                if _changes_itself(origin, code, player, asked, unused):
                    raise PlayError(
                        "keeps something from one call to the next, which episodes side by side "
                        "would share. Keep that in its memory, which fresh_memory starts"
                    )
                if repeats:
                    raise PlayError(
                        "is another policy each time it is loaded. Load or seed its weights"
                    )
        forms[seat], always_repeats = policy.form, always_repeats and repeats
        exact &= repeats and not (policy.gave_action or policy.generators.used)
        if repeats and not (game.facts and game.facts.reuse == "unrepeatable"):
            answers += summaries(first).tolist()
    policy_value = _policy(origin, fingerprint_of(record), forms)
    record = record.model_copy(update={"answers": tuple(answers)})
    return Loaded(policy_value, record, exact, repeats=always_repeats)


def _changes_itself(
    origin: Origin, code: UserCode, player: Player, asked: Asked, unused: list[CodeRecord]
) -> bool:
    for row in asked.rows:
        _answers(player, asked._replace(rows=np.array([row])))
        if origin.records(code) != unused:
            return True
    return False


def _fitting(origin: Origin, code: UserCode, game: Game, seat: int) -> PythonPolicy:
    """The first form that it takes. A batch comes last, as it can turn a softmax into all ones."""
    try:
        plain = python_policy(origin, code, Form())
    except Exception as error:
        raise PlayError(f"raised {describe(error)}") from error
    asked, faults = trial_states(game, seat), []
    for stacked, flat in product((False, True), repeat=2) if plain.callee.is_network else [(0, 0)]:
        policy = replace(plain, form=Form(bool(flat), bool(stacked)))
        player = PythonPlayer(game, seat, policy, TRIAL_STATES)
        try:
            outputs = until_settled(partial(_from_fresh, player, player.outputs, asked))
        except PlayError as fault:
            faults.append(fault)
            continue
        discrete = not (game.seating[seat].action.continuous or policy.gave_action)
        policy.form = policy.form._replace(logits=discrete and are_logits(outputs, policy.callee))
        return policy
    raise next((fault for fault in faults if not fault.fault.startswith("raised")), faults[0])


def _from_fresh(player: Player, ask: Callable[[Asked], np.ndarray], asked: Asked) -> np.ndarray:
    """Twice, so that it is also given a memory of its own making."""
    player.begin(asked.rows, np.zeros(len(asked.rows), np.int32))
    return np.hstack([ask(asked), ask(asked)]).reshape(2 * len(asked.rows), -1)


def _answers(player: Player, asked: Asked) -> np.ndarray:
    answers = until_settled(partial(_from_fresh, player, player.answer, asked))
    return answers.reshape(len(asked.rows), -1)


def _close(one: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(one, other, 1e-4, 1e-6)


@contextmanager
def _blaming(seat: int) -> Iterator[None]:
    try:
        yield
    except PlayError as error:
        raise UnfitError(error.fault, seat) from error.__cause__
