"""Where recorded episodes came from, for messages that name one."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from bte_schemas.errors import InputError


@dataclass(frozen=True)
class Origin:
    source: str
    files: Sequence[tuple[str, int]] = ()
    """Each with its number of episodes, if there were several."""

    def __str__(self) -> str:
        return self.source

    def episode(self, number: int) -> str:
        for file, count in self.files:
            if number < count:
                return f"Episode {number} of {file}"
            number -= count
        return f"Episode {number} of {self.source}"

    def refusal(self, number: int, fault: str) -> InputError:
        return InputError(f"{self.episode(number)} {fault}. Mend or remove it.")

    def refuse_any(self, faulty: pl.Series, fault: str) -> None:
        if faulty.any():
            raise self.refusal(faulty.arg_true()[0], fault)
