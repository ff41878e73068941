"""A CSV file as people save it: any separator, a BOM, blank rows, a title above the header."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from bte_pipelines.sources.importers.part import PART_BYTES
from bte_pipelines.sources.importers.table_files import line_blocks, opened, text_size
from bte_schemas.errors import InputError

_SEPARATORS = ",;\t|"
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 20, 200
_MISSING = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "none", "-", "?", "."]
_FLAGS = ["true", "false"]
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_LISTED = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|nan|NaN|inf)"
_DRESSED = r"^[-\u2212]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?$|^\d+([.,]\d+)?-$"
"""With marks for thousands, or its minus last."""
_MOSTLY = 0.8


@dataclass(frozen=True)
class _Layout:
    separator: str
    line_end: str
    header: list[str]
    start: int
    """The byte at which the rows begin."""

    def read(self, data: bytes, schema: dict[str, pl.DataType] | None = None) -> pl.DataFrame:
        kinds = schema or dict.fromkeys(self.header, pl.String())
        # A first line of the right length, as polars takes the number of columns from that.
        lead = (self.separator * (len(kinds) - 1) + self.line_end).encode()
        return pl.read_csv(
            lead + data,
            has_header=False,
            separator=self.separator,
            eol_char=self.line_end,
            schema=kinds,
        )[1:]


def csv_blocks(path: Path, is_name: Callable[[str], bool]) -> Iterator[tuple[pl.DataFrame, float]]:
    """Each with the share of the file that it is. A column that `is_name` keeps "007" as it is."""
    layout, kinds = _layout(path), dict[str, str]()
    with opened(path) as file:
        file.seek(layout.start)
        for data in line_blocks(file, PART_BYTES // 4, layout.line_end.encode(), quoted=True):
            if not kinds:
                head = next(
                    line_blocks(io.BytesIO(data), _SAMPLE_BYTES, layout.line_end.encode(), True)
                )
                kinds = {
                    c.name: _kind(c, is_name(c.name), layout) for c in _as_text(layout, head, path)
                }
            rows = _quickly(layout, data, kinds)
            if rows is None:
                text = _as_text(layout, data, path)
                kinds |= {
                    c.name: _kind(c, is_name(c.name), layout)
                    for c in text
                    if kinds[c.name] == "empty"
                }
                rows = pl.DataFrame([_parsed(c, kinds[c.name], layout, path) for c in text])
            if all(column.has_nulls() for column in rows):
                rows = rows.filter(pl.any_horizontal(pl.all().is_not_null()))
            yield rows, len(data) / text_size(path)


_DIRECT: dict[str, pl.DataType] = {
    "number": pl.Float64(),
    "whole": pl.Int64(),
    "flag": pl.Boolean(),
    "text": pl.String(),
}


def _quickly(layout: _Layout, data: bytes, kinds: dict[str, str]) -> pl.DataFrame | None:
    """Most blocks hold nothing that needs a second look."""
    if not _DIRECT.keys() >= set(kinds.values()):
        return None
    try:
        rows = layout.read(data, {name: _DIRECT[kind] for name, kind in kinds.items()})
    except pl.exceptions.PolarsError:
        return None
    return pl.DataFrame([_trimmed(c) if c.dtype == pl.String else c for c in rows])


def _as_text(layout: _Layout, data: bytes, path: Path) -> pl.DataFrame:
    try:
        data.decode()
        rows = layout.read(data)
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None
    except pl.exceptions.PolarsError as error:
        lines = csv.reader(io.StringIO(data.decode(), newline=""), delimiter=layout.separator)
        for cells in (cells for cells in lines if len(cells) > len(layout.header)):
            raise InputError(
                f"{path} has {len(layout.header)} columns, and a row with {len(cells)}: "
                f"{layout.separator.join(cells)[:200]!r}. Mend it."
            ) from None
        raise InputError(
            f"{path} has a quote that is not closed, or stands inside a cell. Mend it."
        ) from error
    rows = pl.DataFrame(list(map(_trimmed, rows)))
    # Files that were joined repeat their header.
    first, last = layout.header[0], layout.header[-1]
    again = rows.get_column(first).eq_missing(first) & rows.get_column(last).eq_missing(last)
    return rows.filter(~again)


def _trimmed(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().replace("", None)


def _kind(text: pl.Series, is_name: bool, layout: _Layout) -> str:
    known = text.drop_nulls()
    if is_name:
        return (
            "whole" if len(known) and known.str.contains(r"^(0|-?[1-9]\d{0,17})$").all() else "text"
        )
    if not len(known := known.filter(~known.is_in(_MISSING))):
        return "text" if text.is_in(["none", "None", "-", "?", "."]).any() else "empty"
    if known.str.to_lowercase().is_in(_FLAGS).all():
        return "flag"
    if known.str.contains(
        r"^(array\(|tensor\()?[\[(][^a-zA-Z]*(nan|[eE][-+]?\d|[^a-zA-Z])*[\])]"
    ).all():
        return "list"
    if known.str.contains(r"^-?\d{16,18}$").all():
        return "whole"
    plain, comma = (_numbers(known, decimal).count() / len(known) for decimal in ".,")
    if comma > max(plain, _MOSTLY):
        return "comma"
    # Those that cannot be read are then refused, and not left out as text.
    dressed = known.str.contains(_DRESSED) | _numbers(known, ",").is_not_null()
    return "number" if dressed.sum() > _MOSTLY * len(known) else "text"


def _numbers(text: pl.Series, decimal: str) -> pl.Series:
    text = text.str.replace("\N{MINUS SIGN}", "-", literal=True)
    return (text.str.replace(",", ".", literal=True) if decimal == "," else text).cast(
        pl.Float64, strict=False
    )


def _parsed(text: pl.Series, kind: str, layout: _Layout, path: Path) -> pl.Series:
    if kind == "text":
        return text
    text = text.set(text.is_in(_MISSING).fill_null(False), None) if text.count() else text
    # Where a comma does not part the cells, it can only be a decimal one, unless points are too.
    mixed = (
        text.str.contains(".", literal=True).any() and text.str.contains(",", literal=True).any()
    )
    comma = kind == "comma" or (kind == "number" and layout.separator != ",")
    match kind:
        case "list":
            _refuse_any(
                text, text.str.contains("...", literal=True), path, "an array that was cut short"
            )
            return (
                text.str.replace(r",? ?(dtype|device)=.*", "")
                .str.extract_all(_LISTED)
                .cast(pl.List(pl.Float64))
            )
        case "flag":
            flags = text.str.to_lowercase()
            parsed = flags.replace_strict(
                {"true": True, "false": False, "1": True, "0": False}, default=None
            )
        case "whole":
            parsed = text.cast(pl.Int64, strict=False)
        case _:
            if kind == "comma" and layout.separator == ",":
                unclear = text.str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
                if unclear.sum() == text.str.contains(",", literal=True).sum():
                    _refuse_any(
                        text, unclear, path, "a comma that could mark thousands or decimals"
                    )
            parsed = _numbers(text, "," if comma and not mixed else ".")
    unread = parsed.is_null() & text.is_not_null()
    _refuse_any(text, unread & text.str.contains(_DRESSED), path, "which is no plain number")
    _refuse_any(text, unread, path, "unlike its other values")
    return parsed


def _refuse_any(text: pl.Series, faulty: pl.Series, path: Path, fault: str) -> None:
    for value in text.filter(faulty)[:1]:
        raise InputError(
            f"The column {text.name!r} of {path} holds {value[:80]!r}, {fault}. Mend it."
        )


def _not_utf8(path: Path, error: UnicodeDecodeError) -> InputError:
    return InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.")


def _layout(path: Path) -> _Layout:
    with opened(path) as file:
        sample = file.read(8 * _SAMPLE_BYTES)
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(sample)
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator, rows = max(
        ((s, _rows(text, s)) for s in _SEPARATORS), key=lambda tried: _evenness(tried[1])
    )
    if not (filled := [(cells, end) for cells, end in rows if any(cells)]):
        raise InputError(f"{path} is empty.")
    width = Counter(len(cells) for cells, _ in filled).most_common(1)[0][0]
    used = max(sum(map(bool, cells)) for cells, _ in filled)
    # A title fills few cells, and pandas leaves the index's unnamed.
    headers = (
        row
        for row in filled
        if len(row[0]) >= width - 1 and sum(map(bool, row[0])) >= max(used - 1, min(used, 2))
    )
    cells, end = next(headers, filled[0])
    if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) == sum(map(bool, cells)):
        raise InputError(f"{path} has no row of column names above its numbers. Add one.")
    names = [
        cell or f"Unnamed: {at}" for at, cell in enumerate(cells + [""] * (width - len(cells)))
    ]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{path} has {count} columns named {name!r}. Rename them.")
    start = len(text[:end].encode()) + len(codecs.BOM_UTF8) * sample.startswith(codecs.BOM_UTF8)
    return _Layout(separator, "\r" if text[:end].endswith("\r") else "\n", names, start)


def _rows(text: str, separator: str) -> list[tuple[list[str], int]]:
    """The first rows that are no comments, each with where it ends."""
    lines = io.StringIO(text, newline="")
    rows = islice(csv.reader(iter(lines.readline, ""), delimiter=separator), _SAMPLE_ROWS)
    found = [([cell.strip() for cell in cells], lines.tell()) for cells in rows]
    return [(cells, end) for cells, end in found if cells and not cells[0].startswith("# ")]


def _evenness(rows: list[tuple[list[str], int]]) -> tuple[float, int]:
    """How well a separator fits. The header counts, as decimal commas can make the rows even."""
    counts = Counter(len(cells) for cells, _ in rows if any(cells))
    width, even = (counts.most_common(1) or [(0, 0)])[0]
    named = any(
        len(c) >= width - 1
        and len(c) > 1
        and not any(map(_NUMBER.fullmatch, c[-1:]))
        and not any(";" in x or "\t" in x for x in c)
        for c, _ in rows[:20]
    )
    return even / max(counts.total(), 1) * (width > 1) + named, width
