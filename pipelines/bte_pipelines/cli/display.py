"""Results on stdout."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from bte_pipelines.report.table_formats import as_latex, as_markdown, spreadsheet_text
from bte_pipelines.report.text_table import MOST_PRINTED_ROWS, TextTable

MAX_TABLE_ROWS = 200
_MAX_CELL = 100


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    """Print a table at its natural width, so that no number is ever cut or wrapped."""
    columns = (
        Column(Text(name), justify="right" if index else "left")
        for index, name in enumerate(header)
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(width=100_000, highlight=False)
    if title:
        console.print(Text(f"\n{title}", style="bold"))
    console.print(table)


def print_rows(rows: pa.Table, style: str) -> None:
    if style == "table":
        shown = _records(rows.slice(0, MAX_TABLE_ROWS))
        print_table(rows.column_names, ([_short(value) for value in row] for row in shown))
        if len(rows) > MAX_TABLE_ROWS:
            print(f"The first {MAX_TABLE_ROWS} of {len(rows):,} rows. --format csv gives them all.")
    elif style in ("latex", "markdown"):
        cells = [[_text(value, "") for value in row] for row in _records(rows)]
        print((as_latex if style == "latex" else as_markdown)(rows.column_names, cells), end="")
    elif style == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_cell, rows.column_names))
        writer.writerows(map(_cell, row) for row in _records(rows))
    else:
        print("[", end="")
        for index, row in enumerate(_records(rows)):
            record = dict(zip(rows.column_names, row, strict=True))
            print(",\n" if index else "", json.dumps(record), sep="", end="")
        print("]")


def _records(rows: pa.Table) -> Iterable[list[object]]:
    for batch in rows.to_batches(max_chunksize=1024):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield [_plain(value) for value in row]


def _plain(value: object) -> object:
    """What JSON can hold: bytes become hexadecimal, and NaN and infinity become null."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case bytes():
            return value.hex()
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {key: _plain(item) for key, item in value.items()}
    return str(value)


def _flat(value: object) -> object:
    return json.dumps(value) if isinstance(value, list | dict | bool) else value


def _cell(value: object) -> object:
    return spreadsheet_text(value) if isinstance(value, str) else _flat(value)


def _text(value: object, null: str) -> str:
    return (
        null if value is None else f"{value:.6g}" if isinstance(value, float) else str(_flat(value))
    )


def _short(value: object) -> str:
    text = _text(value, "NULL")
    text = "".join(letter if letter.isprintable() else " " for letter in text[: _MAX_CELL + 1])
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 1]}…"


def show(tables: Iterable[TextTable], lines: Iterable[str]) -> None:
    for table in tables:
        print_table(table.header, table.rows[:MOST_PRINTED_ROWS], table.title)
        if len(table.rows) > MOST_PRINTED_ROWS:
            print(f"The first {MOST_PRINTED_ROWS} of {len(table.rows):,} rows. The report has all.")
    print("", *lines, sep="\n")
