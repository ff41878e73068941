"""From a user's `module:function` to a game, refused by the rule that it breaks."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from bte import user_code
from bte.fingerprints import PYTHON, code_record
from bte.games.adapter import Wrapped
from bte.games.adapters import trying
from bte.games.adapters.jax_envs import JaxMarl, Jumanji, without_wrappers
from bte.games.adapters.jax_game import JaxGame
from bte.games.adapters.outline import Loaded
from bte.games.adapters.python_envs import PythonEnv, TurnBased, python_env
from bte.games.adapters.python_game import PythonGame
from bte.games.adapters.trying import with_facts
from bte.games.spaces import ActionSpace, ObsSpace, Seat, teammate_first, without_mask
from bte.games.tables import PlayError
from bte.generators import Generators, StartAgainError
from bte.holdings import holdings_of
from bte_schemas.config import MAX_TIME_LIMIT, is_given
from bte_schemas.errors import InputError
from bte_schemas.record import CodeRecord, SeatRecord, UserGame

MAX_JAX_ACTIONS, MAX_ACTIONS, MAX_SEATS, MAX_WIDTH = 127, 5000, 128, 100_000
MAX_EPISODE_BYTES = 1 << 30
_CLOCKS = (
    *("max_steps", "time_limit", "num_inner_steps", "episode_length", "max_episode_steps"),
    *("max_cycles", "_max_episode_steps", "episode_limit", "horizon"),
)
_MOST_SLOTS, _SLOTS_BYTES = 64, 256 << 20


class Choice(NamedTuple):
    """The settings that pick a user's game."""

    reference: str
    folder: str
    seat: int | str = 0
    time_limit: int | None = None
    reward: Literal["team", "teammate"] | None = None


def load_game(choice: Choice) -> Loaded:
    """Load it, and learn by playing what it does not state."""
    with _refusing(choice.reference):
        game, limited = _open(choice)
        if isinstance(game, PythonGame):
            game = with_facts(game, reuse=trying.what_repeating_takes(game))
        # A JAX game in `adapt` has its team's reward, and a stated clock leaves nothing to find.
        if game.enforces_masks or not (game.facts.clock and limited):
            chosen = bool(choice.reward) or not game.enforces_masks
            game = trying.with_what_play_shows(game, limited, chosen)
        if isinstance(game, PythonGame):
            code = game.facts.code.model_copy(update={"answers": trying.answers(game)})
            game = with_facts(game, code=code)
        return game


@cache
def recall_game(choice: Choice, version: int, facts: UserGame | None) -> Loaded:
    """The game that the run began with. A study of format 2 has no `facts`."""
    with _refusing(choice.reference):
        game = _open(choice)[0] if facts else load_game(choice)
        if facts:
            found, game = game.facts.code, replace(game, facts=facts)
            if isinstance(game, PythonGame):
                answers = trying.answers(game)
                found = found.model_copy(update={"answers": answers})
    if game.version != version or (facts and not facts.code.matches(found)):
        raise InputError(
            f"{choice.reference} in {choice.folder} has other code or data than this run began "
            "with."
        )
    return game


@contextmanager
def _refusing(reference: str) -> Iterator[None]:
    name = "The game" if is_given(reference) else reference
    try:
        # Gymnasium warns of every environment that has several agents.
        with warnings.catch_warnings(action="ignore"):
            yield
    except PlayError as error:
        raise InputError(f"{name} cannot be played: in random play, it {error.fault}.") from error
    except InputError as error:
        if type(error) is not InputError:
            raise
        raise InputError(f"{name} cannot be played: {str(error).rstrip('.')}.") from error
    except Exception as error:
        raise InputError(
            f"{name} cannot be played: it raised {user_code.describe(error)}."
        ) from error


def _open(choice: Choice) -> tuple[Loaded, bool]:
    """The game as far as it describes itself, and whether the user has set its time limit."""
    code = user_code.load(choice.reference, choice.folder, args={})
    adapted = isinstance(code.made, Wrapped)
    wrapped = code.made if adapted else Wrapped(code.made)
    source = _source_of(wrapped)
    in_python = isinstance(source, PythonEnv)
    seats, dtype = (
        _python_seats(source) if isinstance(source, PythonEnv) else _jax_seats(source, adapted)
    )
    seats = [seats[place] for place in teammate_first([s.name for s in seats], choice.seat)]
    stated = _stated_clock(wrapped.env, turns=isinstance(source, TurnBased))
    if not (limit := choice.time_limit or wrapped.time_limit or stated):
        raise InputError("it states no limit on an episode's steps. Set the key time_limit")
    episode_bytes = _check_limits(
        seats, limit, dtype, MAX_ACTIONS if in_python else MAX_JAX_ACTIONS
    )
    described: dict[str, Any] = {
        "name": choice.reference,
        "version": int(code.fingerprint[:12], 16),
        "facts": UserGame(
            code=CodeRecord(source=code.fingerprint, program="", tracer=PYTHON),
            actions=max(seat.action.size for seat in seats),
            time_limit=limit,
            has_goal=wrapped.has_goal,
            clock=stated,
            seats=tuple(map(_record, seats)),
            reward=choice.reward or "team",
            reuse="fresh" if in_python else None,
        ),
        "obs_dtype": dtype,
        "names": tuple(seats[0].obs.names),
        "spaces": tuple(seats),
    }
    game: Loaded
    if isinstance(source, PythonEnv):
        game = PythonGame(
            **described,
            make=partial(_another, code, wrapped.env, seats[0].place),
            generators=Generators(holdings_of(code.function).generators * callable(code.function)),
            slots=int(np.clip(_SLOTS_BYTES // episode_bytes, 1, _MOST_SLOTS)),
        )
    else:
        game = JaxGame(**described, source=source, enforces_masks=not adapted)
        game = with_facts(game, code=_traced(game, code.fingerprint))
    return game, bool(choice.time_limit or wrapped.time_limit)


def _source_of(wrapped: Wrapped) -> JaxMarl | Jumanji | PythonEnv:
    if hasattr(env := wrapped.env, "step_env") and hasattr(env, "agents"):
        return JaxMarl(without_wrappers(env))
    if hasattr(env, "num_envs"):
        raise InputError("it returned a vector of environments. Return one, and bte runs many")
    if hasattr(env, "action_spec") and hasattr(env, "observation_spec"):
        return Jumanji(env, wrapped.view)
    if source := python_env(env):
        return source
    raise InputError(
        f"it returned {type(env).__name__}, and must return an environment of PettingZoo, "
        "Gymnasium, JaxMARL or Jumanji"
    )


def _another(code: user_code.UserCode, first: object, teammate: int) -> PythonEnv:
    with code.importable():
        made = code.function() if callable(code.function) else code.function
        env = made.env if isinstance(made, Wrapped) else made
        # Episodes side by side cannot share the one environment that a function may hand out.
        source = python_env(copy.deepcopy(env) if env is first else env, teammate)
    assert source
    return source


def _jax_seats(source: JaxMarl | Jumanji, flattened: bool) -> tuple[list[Seat], str]:
    # First, as Jumanji makes a specification when it is asked, which must not be while tracing.
    actions, names = source.action_spaces, source.names
    examples = jax.eval_shape(lambda key: source.reset(key).obs, np.zeros(2, np.uint32))
    spaces = list(map(ObsSpace.of, examples))
    floating = any("float" in part.dtype for space in spaces for part in space.parts)
    dtype = "float32" if floating else "int32"
    spaces = [ObsSpace.flat(s.width, dtype) if flattened and s.is_array else s for s in spaces]
    each = zip(spaces, actions, names, strict=True)
    return [Seat(*seat, place) for place, seat in enumerate(each)], dtype


def _python_seats(source: PythonEnv) -> tuple[list[Seat], str]:
    if getattr(getattr(source.env, "unwrapped", None), "render_mode", None) == "human":
        raise InputError('render_mode="human" would open a window for each episode. Leave it out')
    generators, seats, kinds = Generators(), [], set()
    with suppress(StartAgainError), generators.watched():
        source.reset(0)
    for place, name in enumerate(source.names):
        observations, actions = source.spaces(place)
        declared = ObsSpace.of(without_mask(observations.sample())[0])
        # What it gives counts for more than what it declares, which is often wrong.
        given = ObsSpace.of(source.seen[place][0]) if place in source.seen else declared
        if [part.name for part in given.parts] == [part.name for part in declared.parts]:
            pairs = zip(given.parts, declared.parts, strict=True)
            parts = (p._replace(dtype=np.result_type(p.dtype, d.dtype).name) for p, d in pairs)
            given = replace(given, parts=tuple(parts))
        kinds |= {part.dtype for part in given.parts}
        seats.append(Seat(given, ActionSpace.of(actions), str(name), place))
    widest = np.result_type(*kinds, np.bool)
    narrow = {"f": "float32", "b": "uint8"}.get(widest.kind, widest.name)
    return seats, narrow if np.dtype(narrow).itemsize <= 4 else "int32"


def _stated_clock(env: Any, turns: bool) -> int | None:
    """Where agents take turns, a step is one turn, and a limit in rounds has one for each agent."""
    wrappers = [env]
    while "env" in vars(wrappers[-1]):
        wrappers.append(wrappers[-1].env)
    if limits := [w._max_episode_steps for w in wrappers if type(w).__name__ == "TimeLimit"]:
        return int(min(limits))
    for owner in (getattr(env, "spec", None), getattr(env, "unwrapped", env)):
        for stated in (getattr(owner, name, None) for name in _CLOCKS):
            if isinstance(stated, int | np.integer) and stated > 0:
                return int(stated) * (len(env.possible_agents) if turns else 1)
    return None


def _check_limits(seats: list[Seat], limit: int, dtype: str, most_actions: int) -> int:
    """Refuse what is past a limit, and give the most bytes that an episode can take."""
    widths = [seat.obs.width for seat in seats]
    actions = max(seat.action.size for seat in seats)
    size = limit * len(seats) * (max(widths) * np.dtype(dtype).itemsize + 4 * actions)
    for what, count, most in (
        ("seats", len(seats), MAX_SEATS),
        ("actions for a seat", actions, most_actions),
        ("numbers in an observation", max(widths), MAX_WIDTH),
        ("steps (set time_limit)", limit, MAX_TIME_LIMIT),
        ("bytes in an episode (set time_limit)", size, MAX_EPISODE_BYTES),
    ):
        if not 0 < count <= most:
            raise InputError(f"it has {count:,} {what}, and the limits are 1 and {most:,}")
    return size


def _record(seat: Seat) -> SeatRecord:
    return SeatRecord(
        name=seat.name,
        place=seat.place,
        width=seat.obs.width,
        actions=seat.action.size,
        continuous=seat.action.continuous,
    )


def _traced(game: JaxGame, source: str) -> CodeRecord:
    shape, dtype = ((game.actions,), np.float32) if game.continuous else ((), np.int32)

    def first_step(key: jax.Array, actions: jax.Array) -> object:
        return (state := game.reset(key)), game.step(state, list(actions))

    traced = jax.make_jaxpr(first_step)(jax.random.key(0), np.zeros((game.seats, *shape), dtype))
    return code_record(source, traced)
