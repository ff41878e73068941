"""What one derived stage made from one set of settings and inputs."""

import hashlib
import json
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from bte_schemas.tables import DERIVED
from bte_storage.folder import Folder

PROGRESS = "progress.msgpack"
"""What an unfinished stage has saved to go on from."""

_MANIFEST = "manifest.json"
_NOTES = "notes.json"


@dataclass(frozen=True)
class Result:
    """A folder that counts only once its manifest is written, which happens last."""

    folder: Folder

    @property
    def sealed(self) -> bool:
        return self.folder.has(_MANIFEST)

    def seal(self) -> None:
        self.folder.publish(_MANIFEST, json.dumps(self._checksums(), indent=1).encode())
        self.folder.remove(PROGRESS)

    def reopen(self) -> None:
        """Remove all but its saved progress."""
        for name in [_MANIFEST, *self.folder.files()]:
            if name != PROGRESS:
                self.folder.remove(name)

    def clear(self) -> None:
        self.folder.remove(_MANIFEST)
        self.folder.clear()

    def damaged(self) -> list[str]:
        """The files of a sealed result that are missing or changed."""
        try:
            sealed = json.loads(self.folder.read(_MANIFEST))
        except ValueError:
            return [_MANIFEST]
        found = self._checksums()
        return [name for name, checksum in sealed.items() if found.get(name) != checksum]

    def publish_notes(self, notes: list[str]) -> None:
        self.folder.publish(_NOTES, json.dumps(notes).encode())

    def notes(self) -> list[str]:
        return list(json.loads(self.folder.read(_NOTES)))

    def publish_table(
        self, name: str, rows: pl.DataFrame, part: int = 0, others: bool = False
    ) -> None:
        """With `others`, columns that the table's schema lacks are kept."""
        schema = DERIVED[name][1]
        if others:
            schema = pa.schema([*schema, *rows.drop(schema.names).head(0).to_arrow().schema])
        sink = pa.BufferOutputStream()
        pq.write_table(rows.select(schema.names).to_arrow().cast(schema), sink, compression="zstd")
        self.folder.publish(f"{name}/{part:06}.parquet", sink.getvalue().to_pybytes())

    def table_urls(self, name: str) -> list[str]:
        table = self.folder / name
        return [table.url(part) for part in table.files() if part.endswith(".parquet")]

    def scan(self, name: str) -> pl.LazyFrame:
        return self.folder.scan(self.table_urls(name))

    def _checksums(self) -> dict[str, str]:
        return {
            name: hashlib.sha256(self.folder.read(name)).hexdigest()
            for name in self.folder.files()
            if name not in (_MANIFEST, PROGRESS)
        }
