"""A study: one folder holding one consistent set of episodes, and what was derived from them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from bte_schemas.errors import InputError
from bte_schemas.names import slug
from bte_schemas.record import FORMAT_VERSION, ObsLayout, Role, StudyRecord
from bte_storage import shards
from bte_storage.folder import Folder
from bte_storage.locks import confirm_lease
from bte_storage.results import Result
from bte_storage.set_aside import set_aside
from bte_storage.shards import Shard

RECORD = "study.json"
REPORT = "report.html"
STAGING = ".staging"
IMPORTED_CHECKPOINT = "imported/encoder.safetensors"
SHARD_LISTING = "shards.txt"


@dataclass(frozen=True)
class Study:
    name: str
    folder: Folder

    @property
    def exists(self) -> bool:
        return self.folder.has(RECORD)

    def record(self) -> StudyRecord:
        try:
            fields = json.loads(self.folder.read(RECORD))
            version = int(fields["format_version"])
            if version <= FORMAT_VERSION:
                return StudyRecord.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.folder.url(RECORD)} is damaged. Restore it, or run under another --name."
            ) from None
        raise InputError(
            f"Study {self.name!r} has lake format {version}, and this bte reads up to "
            f"{FORMAT_VERSION}. Upgrade bte."
        )

    def save(self, record: StudyRecord) -> None:
        confirm_lease(self.folder)
        self._publish_if_changed(RECORD, record.model_dump_json(indent=1).encode())

    def check_vacant(self, replace: bool) -> None:
        if self.exists and not replace:
            raise InputError(f"Study {self.name!r} exists. Use another --name, or --replace.")

    @staticmethod
    def policy_path(role: Role, teammate: str) -> str:
        return f"policies/{role}/{slug(teammate)}.safetensors"

    def result(self, stage: str, key: str) -> Result:
        return Result(self.folder, f"results/{stage}/{key}")

    def present_results(self, record: StudyRecord, stage: str) -> dict[str, Result]:
        """The finished ones for the present settings. A stage can have several, as `stage/name`."""
        found = {
            name: self.result(stage, key)
            for name, key in record.keys.items()
            if name.partition("/")[0] == stage
        }
        return {name: result for name, result in found.items() if result.sealed}

    def results(self) -> list[Result]:
        """Every result, for present and earlier settings."""
        root = self.folder / "results"
        places = {tuple(path.split("/")[:2]) for path in root.files() if path.count("/") >= 2}
        return [self.result(stage, key) for stage, key in sorted(places)]

    def show_report(self, page: bytes) -> None:
        if self.report_was_changed():
            set_aside(self.folder, REPORT)
        self._publish_if_changed(REPORT, page + _page_checksum(page))

    def report_was_changed(self) -> bool:
        if not self.folder.has(REPORT):
            return False
        data, size = self.folder.read(REPORT), len(_page_checksum(b""))
        return data[-size:] != _page_checksum(data[:-size])

    def episode_files(self, record: StudyRecord) -> dict[str, Shard | None]:
        """Every file that a glob would read, with its shard if its path names one."""
        paths = (self.folder / "episodes").files()
        return _shards_at(
            (f"episodes/{path}" for path in paths if path.endswith(".parquet")), record
        )

    def shards(self, record: StudyRecord) -> list[Shard]:
        return sorted(shard for shard in self.episode_files(record).values() if shard)

    def selected_shards(self, record: StudyRecord) -> list[Shard]:
        """Those holding an episode that the present settings ask for. One may hold more."""
        pairs, counts = set(record.pairs), record.config.episodes
        return [
            shard
            for shard in self.shards(record)
            if (shard.teammate, shard.partner) in pairs and shard.first < counts.of(shard.split)
        ]

    def publish_shard(self, shard: Shard, table: pa.Table, obs: ObsLayout) -> None:
        metadata = {"bte.format_version": str(FORMAT_VERSION), "bte.obs": obs.model_dump_json()}
        self.folder.publish(shard.path, shards.encode(shard, table, metadata))

    def read_shard(self, shard: Shard, columns: Sequence[str]) -> pa.Table:
        data = self.folder.read(shard.path)
        if not shards.is_intact(shard, data):
            raise InputError(f"{self.folder.url(shard.path)} is damaged. {self.record().remedy}")
        return pq.ParquetFile(pa.BufferReader(data)).read(list(columns), use_threads=False)

    def listed_shards(self, record: StudyRecord) -> set[Shard]:
        """Those stored when `collect` last finished, by which a deletion is noticed."""
        with suppress(FileNotFoundError):
            paths = self.folder.read(SHARD_LISTING).decode(errors="replace").split()
            return {shard for shard in _shards_at(paths, record).values() if shard}
        return set()

    def list_shards(self, stored: Iterable[Shard]) -> None:
        lines = "".join(f"{shard.path}\n" for shard in sorted(stored))
        self._publish_if_changed(SHARD_LISTING, lines.encode())

    def _publish_if_changed(self, name: str, data: bytes) -> None:
        if not self.folder.has(name) or self.folder.read(name) != data:
            self.folder.publish(name, data)


def _page_checksum(page: bytes) -> bytes:
    return f"<!-- sha256 {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _shards_at(paths: Iterable[str], record: StudyRecord) -> dict[str, Shard | None]:
    names = {slug(name): name for name in record.names}
    return {path: Shard.at(path, names) for path in paths}
