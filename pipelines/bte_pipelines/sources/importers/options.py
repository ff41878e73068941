"""What a user can say of any import: its labels, groups, split and windows."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from zipfile import BadZipFile

import polars as pl
import pyarrow as pa

from bte_schemas.errors import InputError, suggest

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    labels: Sequence[str] = ()
    no_labels: bool = False
    group: str | None = None
    no_group: bool = False
    window: int | None = None
    seed: int = 0
    replace: bool = False

    def __post_init__(self) -> None:
        vars(self)["labels"] = as_list(self.labels)
        if not 0 <= self.seed < 2**63:
            raise InputError("The seed should be from 0 to 2^63 - 1.")
        if self.window is not None and not (isinstance(self.window, int) and self.window >= 2):
            raise InputError(f"--window is {self.window!r}. Give a number of steps, from 2.")
        if self.labels and self.no_labels:
            raise InputError("--label and --no-labels contradict each other. Keep one.")
        if self.group and self.no_group:
            raise InputError("--group and --no-group contradict each other. Keep one.")


def as_list(given: PathLike | Sequence[PathLike] | None) -> list[str]:
    several = [given] if isinstance(given, str | os.PathLike) else given or []
    if not isinstance(several, Sequence) or not all(
        isinstance(x, str | os.PathLike) for x in several
    ):
        raise InputError(
            f"Give a name or a path, or a list of them, and not {type(given).__name__}."
        )
    return list(dict.fromkeys(os.fspath(each) for each in several))


def one_of(option: str, given: str, known: Collection[str]) -> str:
    if (choice := str(given).strip().lower()) not in known:
        raise InputError(f"{option} is {given!r}. {suggest(choice, known)}")
    return choice


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Whatever a library finds wrong with a user's file is the user's to mend."""
    try:
        yield
    except InputError:
        raise
    except (
        pa.ArrowException,
        pl.exceptions.PolarsError,
        BadZipFile,
        EOFError,
        OSError,
        OverflowError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        cause = (
            f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        )
        raise InputError(f"Cannot read {source}: {cause[:400]}") from error
