"""Bringing together the rows that share a key, in more rows than fit in memory."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pyarrow as pa

from bte_pipelines.sources.importers.part import PART_BYTES

_MOST_PILES = 800
"""Each is an open file."""
_PILE = "\x1fpile"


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
        for block in blocks:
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
