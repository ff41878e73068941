"""One run's log files, as RPLH writes them, read into a trial."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from bte.boxnet import world
from bte.boxnet.trial import Text, Trial
from bte.boxnet.world import Board
from bte_schemas.errors import InputError

MAX_SIDE = 12
MAX_STEPS = 10_000
_FEWEST_STEPS_AT_A_LIMIT = 10
"""No limit of RPLH's stops an unfinished run sooner."""

_Items = Annotated[list[Literal[world.ITEMS]], Field(max_length=100)]  # type: ignore[valid-type]
_CONTENTS: dict[str, tuple[TypeAdapter[object], str]] = {
    "pg_state": (TypeAdapter(dict[str, _Items]), "cells with their boxes and targets"),
    "response": (TypeAdapter(dict[str, object] | Literal["Syntactic Error"]), "a plan"),
    "agent_model": (TypeAdapter(dict[str, str]), "agents with a text each"),
    "spy_model": (TypeAdapter(dict[str, str]), "agents with a text each"),
    "justification": (TypeAdapter(str), "one text"),
}
_NAME = re.compile(rf"({'|'.join(_CONTENTS)})(\d{{1,9}})(?:_(Agent\[.*\]))?\.json", re.IGNORECASE)
_CELL = re.compile(r"(\d{1,2})\.5_(\d{1,2})\.5")


def is_log(path: PurePosixPath) -> bool:
    match = _NAME.fullmatch(path.name)
    return bool(match and match[1].lower() == path.parent.name.lower())


def read_run(folder: Path, files: Mapping[PurePosixPath, bytes]) -> Trial:
    """`folder` only names the run in messages, and `files` are relative to it."""
    logs: dict[str, dict[int, Any]] = defaultdict(dict)
    texts: list[Text] = []
    for path, data in files.items():
        kind, step, agent = _NAME.findall(path.name)[0]
        content = _parsed(folder / path, kind := kind.lower(), data)
        if kind == "pg_state":
            logs[kind][int(step)] = _board(folder / path, content)
        elif kind == "response":
            logs[kind][int(step)] = content
        else:
            about = {None: content} if kind == "justification" else content
            texts += [Text(int(step), agent, kind, _spelled(who), t) for who, t in about.items()]
    states, responses = logs["pg_state"], logs["response"]
    steps = max(max(responses, default=-1) + 1, max(states, default=0))
    if steps > MAX_STEPS:
        raise InputError(f"{folder} is over the limit of {MAX_STEPS:,} steps.")
    for kind, count in (("pg_state", max(steps, 1)), ("response", steps)):
        for step in sorted(set(range(count)) - logs[kind].keys()):
            raise InputError(f"{folder / kind / kind}{step}.json is missing. Restore it.")
    trial = Trial([states[0]], [], texts=sorted(texts, key=lambda text: text[:3]))
    trial.keeps_suspicions = any(path.parent.name.lower() == "spy_model" for path in files)
    for step in range(steps):
        plan = responses[step]
        trial.advance(None if isinstance(plan, str) else {a: str(act) for a, act in plan.items()})
        if not np.array_equal(states.get(step + 1, trial.boards[-1]), trial.boards[-1]):
            if not np.array_equal(states[step + 1], states[step]):
                raise InputError(
                    f"{folder}/pg_state/pg_state{step + 1}.json does not follow from the state "
                    f"before it and response{step}.json. The files may be from different runs."
                )
            # RPLH drops a whole plan for some faults, which shows only in the next state.
            trial.boards[-1], trial.actions[-1][:] = states[step], world.IDLE
    if not trial.boards[-1].any():
        trial.outcome = "converged"
    elif steps < _FEWEST_STEPS_AT_A_LIMIT:
        trial.outcome = "cut_short"
    return trial


def _parsed(file: Path, kind: str, data: bytes) -> Any:
    adapter, expected = _CONTENTS[kind]
    try:
        return adapter.validate_json(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except ValidationError as error:
        raise InputError(
            f"{file} is damaged: it should be JSON for {expected} ({error.errors()[0]['msg']})."
        ) from None


def _board(file: Path, state: Mapping[str, list[str]]) -> Board:
    cells = {(int(m[1]), int(m[2])): state[m[0]] for m in map(_CELL.fullmatch, state) if m}
    shape = tuple(np.max([(0, 0), *cells], axis=0) + 1)
    if not len(state) == len(cells) == np.prod(shape) or max(shape) > MAX_SIDE:
        raise InputError(
            f'{file} is damaged: it should list every cell, as "0.5_1.5", of a grid of at most '
            f"{MAX_SIDE} a side."
        )
    counts = [[cells[cell].count(item) for item in world.ITEMS] for cell in sorted(cells)]
    return np.array(counts, np.int8).reshape(*shape, -1)


def _spelled(agent: str | None) -> str | None:
    """A model does not always space an agent's name the same way."""
    cell = world.agent_cell(agent or "")
    return world.agent_name(cell) if cell else agent
