"""A shard: one Parquet file holding a range of one pair's episodes in one split."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from bte_schemas.config import SPLITS, Split
from bte_schemas.names import slug

SHARD_PATH = re.compile(r"episodes/(\w+)/([^/+]+)\+([^/+]+)\+(\d{9})-(\d{9})\.parquet")
_MARK = b"bte-sha256:"
_BLANK = b"0" * 64
_CONSTANT = ["split", "teammate", "partner"]


@dataclass(frozen=True, order=True)
class Shard:
    teammate: str
    partner: str
    split: Split
    first: int
    stop: int

    @property
    def indices(self) -> range:
        return range(self.first, self.stop)

    @property
    def series(self) -> tuple[str, str, Split]:
        """The shards of one series share a numbering of episodes."""
        return self.teammate, self.partner, self.split

    @property
    def path(self) -> str:
        """Fixed by the content, so a retry replaces its own file and cannot repeat rows."""
        pair = f"{slug(self.teammate)}+{slug(self.partner)}"
        return f"episodes/{self.split}/{pair}+{self.first:09}-{self.stop:09}.parquet"

    @classmethod
    def at(cls, path: str, names_by_slug: Mapping[str, str]) -> "Shard | None":
        """The shard that `path` names, if it names one."""
        if not (match := SHARD_PATH.fullmatch(path)):
            return None
        split, teammate, partner, first, stop = match.groups()
        if split not in SPLITS or not {teammate, partner} <= names_by_slug.keys():
            return None
        return cls(names_by_slug[teammate], names_by_slug[partner], split, int(first), int(stop))


def gaps(stored: Iterable[range], count: int) -> Iterator[range]:
    """The parts of `range(count)` that no stored range covers."""
    covered = 0
    for span in [*sorted(stored, key=lambda span: span.start), range(count, count)]:
        if covered < min(span.start, count):
            yield range(covered, min(span.start, count))
        covered = max(covered, span.stop)


def encode(shard: Shard, table: pa.Table, metadata: Mapping[str, str]) -> bytes:
    """Parquet bytes that carry their own checksum, so one rename commits both."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=[*_CONSTANT, "actions.list.element.list.element", "rewards.list.element"],
        column_encoding={
            "episode_id": "DELTA_BYTE_ARRAY",
            "episode_index": "DELTA_BINARY_PACKED",
        },
        write_statistics=[*_CONSTANT, "own_br", "episode_index"],
        write_batch_size=1 << 16,
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({**metadata, "bte.checksum": (_MARK + _BLANK).decode()})
    return _stamped(shard, sink.getvalue().to_pybytes())


def is_intact(shard: Shard, data: bytes) -> bool:
    at = data.rfind(_MARK) + len(_MARK)
    return at >= len(_MARK) and data[at : at + len(_BLANK)] == _checksum(shard, data, at)


def _stamped(shard: Shard, data: bytes) -> bytes:
    at = data.rfind(_MARK) + len(_MARK)
    return b"".join([data[:at], _checksum(shard, data, at), data[at + len(_BLANK) :]])


def _checksum(shard: Shard, data: bytes, at: int) -> bytes:
    """The checksum covers the path and every byte but its own, so a moved file fails too."""
    digest, view = hashlib.sha256(shard.path.encode()), memoryview(data)
    digest.update(view[: at - len(_MARK)])
    digest.update(view[at + len(_BLANK) :])
    return digest.hexdigest().encode()
