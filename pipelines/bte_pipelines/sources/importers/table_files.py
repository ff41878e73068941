"""Parquet and JSON Lines, read a block at a time. polars would map a whole file into memory."""

import codecs
import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from bte_pipelines.sources.importers.part import PART_BYTES

_GZIP_RATIO = 6


def opened(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))


def text_size(path: Path) -> int:
    return path.stat().st_size * (_GZIP_RATIO if path.suffix.lower() == ".gz" else 1)


def line_blocks(
    file: IO[bytes], size: int, end: bytes = b"\n", quoted: bool = False
) -> Iterator[bytes]:
    """Runs of whole lines. In `quoted` text, a line can go on inside quotes."""
    rest = b""
    while more := file.read(size):
        data = rest + more
        cut = data.rfind(end) + 1
        if quoted and b'"' in data and len(more) == size:
            inside = data.count(b'"', 0, cut) % 2
            while cut and inside:
                before = data.rfind(end, 0, cut - 1) + 1
                cut, inside = before, (inside + data.count(b'"', before, cut)) % 2
        elif len(more) < size:
            cut = len(data)
        rest = data[cut:]
        if cut:
            yield data[:cut]
    if rest.strip():
        yield rest


def json_blocks(path: Path) -> Iterator[tuple[pl.DataFrame, float]]:
    """Each with the share of the file that it is."""
    with opened(path) as file:
        for data in line_blocks(file, PART_BYTES // 4):
            if data := data.removeprefix(codecs.BOM_UTF8).strip():
                yield (
                    pl.read_ndjson(io.BytesIO(_without_nan(data)), infer_schema_length=None),
                    len(data) / text_size(path),
                )


def _without_nan(data: bytes) -> bytes:
    """Python's `json` writes NaN, which is no JSON."""
    for before in (b": ", b":", b", ", b",", b"[") if b"NaN" in data else ():
        data = data.replace(before + b"NaN", before + b"null")
    return data


def parquet_blocks(path: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        if not (rows := file.metadata.num_rows):
            return
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        # Encoded sizes say little of decoded ones, so numbers are counted.
        size = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
        for batch in file.iter_batches(max(PART_BYTES * rows // max(size, 1), 1), columns=columns):
            yield pa.Table.from_batches([batch])
