"""A trial in words, a step at a time. An agent goes by its cell: A1 is the top left."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bte.boxnet import world
from bte.boxnet.trial import Text
from bte.boxnet.world import Board, Cell, Move

_WAYS = ("up", "down", "left", "right")
_SPEECHES = {"reasoning": "plans", "objection": "objects", "justification": "decides"}
_LONGEST_TEXT = 500


class Step(NamedTuple):
    planner: Cell | None
    suspects: dict[Cell, str]
    """Each with the latest reason."""
    said: list[str]


def short_name(cell: Cell) -> str:
    return f"{chr(ord('A') + cell[0] % 26)}{cell[1] + 1}"


def steps_of(texts: Sequence[Text], frames: int) -> Iterator[Step]:
    suspects: dict[Cell, str] = {}
    for t in range(frames):
        now = [text for text in texts if text.t == t]
        planners = (text.agent for text in now if text.kind not in ("objection", "agreement"))
        for text in (text for text in now if text.kind == "spy_model"):
            if cell := world.agent_cell(text.subject or ""):
                suspects = suspects | {cell: _in_short_names(text)}
        said = [
            f"{_short(text.agent)} {_SPEECHES[text.kind]}: {_in_short_names(text)}"
            for text in now
            if text.kind in _SPEECHES
        ]
        yield Step(world.agent_cell(next(planners, "")), suspects, said)


def moves_in_words(board: Board, codes: Sequence[int]) -> Iterator[str]:
    for cell, code in zip(world.cells(board), codes, strict=True):
        if code != world.IDLE:
            move = Move.of(code)
            kind, colour = world.ITEMS[move.item].split("_")
            thing = f"{'an' if colour[0] in 'aeiou' else 'a'} {colour} {kind}"
            if move.way == world.DELIVER:
                yield f"{short_name(cell)} puts {thing} on its target."
            else:
                yield (
                    f"{short_name(cell)} moves {thing} {_WAYS[move.way]}, to "
                    f"{short_name(move.reached(cell))}."
                )


def _short(name: str) -> str:
    return short_name(cell) if (cell := world.agent_cell(name)) else name


def _in_short_names(text: Text) -> str:
    """A planner is also an agent, and can be the one that it speaks of."""

    def named(found: re.Match[str]) -> str:
        return "[itself]" if _short(found[0]) == _short(text.agent) else _short(found[0])

    said = re.sub(r"Agent\[[\d., ]{1,20}\]", named, text.text)
    return said if len(said) <= _LONGEST_TEXT else f"{said[:_LONGEST_TEXT]}…"
