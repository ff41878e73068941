"""Errors that the user can put right, shown as one message with no traceback."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class UnfinishedError(InputError):
    """The input was sound, and running again can finish the work. The command exits 1."""


class UnloadableCodeError(InputError):
    """A user's module is missing, or fails on this machine."""


class UserCodeError(InputError):
    """A user's game or policy raised an exception, or broke a rule, while it played."""


class ContradictionError(InputError):
    """The settings are sound, but the study's episodes were made under others."""

    def __init__(self, study: str, difference: str, imported: bool) -> None:
        super().__init__(study, difference, imported)

    def __str__(self) -> str:
        study, difference, imported = self.args
        if imported:
            return f"Study {study!r} holds imported episodes. Use another --name."
        return (
            f"Study {study!r} was made with {difference}. Use --name to start another study, or "
            "--replace to put a new one in this one's place."
        )


def suggest(unknown: str, known: Iterable[str]) -> str:
    """A sentence offering the closest known word, or else all of them."""
    by_folded = {word.casefold(): word for word in known}
    for closest in difflib.get_close_matches(unknown.casefold()[:100], by_folded, n=1):
        return f"Did you mean {by_folded[closest]!r}?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "There are none yet."


def listed(names: Sequence[str], most: int = 6) -> str:
    *shown, last = [*names[:most], f"{len(names) - most} more"] if len(names) > most else names
    return f"{', '.join(shown)} and {last}" if shown else last
