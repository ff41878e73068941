"""Bringing together the rows that share a key, in more rows than fit in memory."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa

from bte_pipelines.sources.importers.overlap import one_ahead
from bte_pipelines.sources.importers.part import PART_BYTES

_MOST_PILES = 800
"""Each is an open file."""
_PILE = "\x1fpile"


class ScatteredError(Exception):
    """A key has come again after others, so the rows must be dealt into piles."""


def in_runs(blocks: Iterable[pl.DataFrame], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    """What `in_piles` gives, with no pass over a disk, where each key's rows come together."""
    held: list[pl.DataFrame] = []
    given = pl.Series(dtype=pl.UInt64)
    for block in chain(one_ahead(blocks), [None]):
        held += [] if block is None else [block]
        if not held or (block is not None and sum(b.estimated_size() for b in held) < PART_BYTES):
            continue
        rows = pl.concat(held, how="vertical_relaxed")
        hashes = rows.select(keys).hash_rows()
        if given.is_in(hashes.unique().implode()).any():
            raise ScatteredError
        # The last key's rows can go on in the next block.
        stop = len(rows) if block is None else (hashes == hashes[-1]).arg_true()[0]
        given, held = given.append(hashes[:stop].unique()), [rows[stop:]]
        if stop:
            yield rows[:stop]


def in_piles(
    blocks: Iterable[pl.DataFrame], keys: Sequence[str], size: float
) -> Iterator[pl.DataFrame]:
    """Frames that each hold all the rows of some keys. `size` is about the blocks' bytes."""
    count = min(math.ceil(size / (2 * PART_BYTES)), _MOST_PILES)
    if count <= 1:
        if held := list(blocks):
            yield pl.concat(held, how="vertical_relaxed")
        return
    with tempfile.TemporaryDirectory(prefix="bte-import-") as folder, ExitStack() as stack:
        files = [stack.enter_context(Path(folder, str(n)).open("w+b")) for n in range(count)]
        for block in one_ahead(blocks):
            dealt = block.with_columns((block.select(keys).hash_rows() % count).alias(_PILE))
            for (pile,), rows in dealt.partition_by(_PILE, as_dict=True, include_key=False).items():
                rows.write_ipc_stream(files[pile])
        for file in files:
            end, pieces = file.tell(), []
            file.seek(0)
            data = pa.BufferReader(file.read())
            while data.tell() < end:
                pieces.append(pl.DataFrame(pa.ipc.open_stream(data).read_all()))
            file.truncate(0)
            if pieces:
                yield pl.concat(pieces, how="vertical_relaxed")
