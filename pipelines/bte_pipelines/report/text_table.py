"""A table of text, and the numbers in its cells."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

from bte_pipelines.report.table_formats import as_csv, as_latex, of_numbers
from bte_schemas.tables import Row

Cell = str | Callable[[Row], str]
"""A format string over a row's columns, or a function of the row."""

MOST_PRINTED_ROWS = 130
UNDEFINED = "undefined"
_MANY_LETTERS = 32


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]

    @property
    def csv(self) -> str:
        return as_csv(self.header, self.rows)

    @property
    def latex(self) -> str:
        return as_latex(self.header, self.rows)

    @property
    def numeric(self) -> list[bool]:
        return of_numbers(self.header, self.rows)

    @property
    def wordy(self) -> list[bool]:
        """For each column, whether it needs room for its lines to stay few."""
        return [
            max(map(len, cells)) > _MANY_LETTERS
            for cells in zip(self.header, *self.rows, strict=True)
        ]

    @classmethod
    def of(cls, title: str, rows: pl.DataFrame, columns: Mapping[str, Cell]) -> "TextTable":
        """`columns` gives each heading its cell. One that is undefined throughout is left out."""
        cells = [c.format_map if isinstance(c, str) else c for c in columns.values()]
        each = rows.to_dicts()
        made = {name: list(map(cell, each)) for name, cell in zip(columns, cells, strict=True)}
        made = {heading: own for heading, own in made.items() if set(own) != {UNDEFINED}}
        return cls(title, list(made), list(map(list, zip(*made.values(), strict=True))))


def interval_of(name: str, digits: int = 3) -> Cell:
    return lambda row: estimate(row, name, digits)


def or_undefined(name: str, form: str = "z.3f") -> Cell:
    return lambda row: number(row[name], form)


def number(value: float | None, form: str = "z.3f") -> str:
    return UNDEFINED if value is None else format(value, form)


def estimate(row: Row, name: str, digits: int = 3) -> str:
    if row[name] is None:
        return UNDEFINED
    if row[f"{name}_low"] is None:
        return f"{row[name]:z.{digits}f}"
    digits = _enough_digits(row, name, digits)
    value, low, high = (f"{row[name + end]:z.{digits}f}" for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]"


def decimals(row: Row, name: str) -> int:
    """How many suit an estimate of any size."""
    size = max(abs(row[name + end] or 0) for end in ("", "_low", "_high"))
    digits = max(2 - math.floor(math.log10(size)), 1) if size > 1e-30 else 3
    return digits if row[f"{name}_low"] is None else _enough_digits(row, name, digits)


def _enough_digits(row: Row, name: str, digits: int) -> int:
    """Rounding must not show an interval as a point."""
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return next((n for n in range(digits, digits + 12) if round(low, n) != round(high, n)), digits)
