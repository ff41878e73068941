"""Where recorded episodes came from, for messages that name one."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from bte_schemas.errors import InputError


@dataclass(frozen=True)
class Origin:
    source: str
    first: int = 0
    """How many episodes of the source come before these."""
    parts: Sequence[tuple["Origin", int]] = ()
    """Of a whole import: each part's, with its number of episodes."""
    keys: pl.DataFrame | None = None
    """The columns that name each episode, in a source that does not number them."""

    def __str__(self) -> str:
        return self.source

    def episode(self, number: int) -> str:
        for origin, count in self.parts:
            if number < count:
                return origin.episode(number)
            number -= count
        if self.keys is not None and self.keys.width:
            named = self.keys.row(int(number), named=True).items()
            return f"The episode with {', '.join(f'{k} {v!r}' for k, v in named)} in {self.source}"
        return f"Episode {self.first + number} of {self.source}"

    def refusal(self, number: int, fault: str) -> InputError:
        return InputError(f"{self.episode(number)} {fault}. Mend or remove it.")

    def refuse_any(self, faulty: pl.Series, fault: str) -> None:
        if faulty.any():
            raise self.refusal(faulty.arg_true()[0], fault)
