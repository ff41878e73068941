"""A study: one folder holding one consistent set of episodes, and what was derived from them."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from safetensors import SafetensorError

from bte_schemas.digests import policy_digest
from bte_schemas.errors import InputError
from bte_schemas.names import check_study_name, slug
from bte_schemas.record import FORMAT_VERSION, ObsLayout, PolicyRecord, Role, StudyRecord
from bte_storage import checksums, shards
from bte_storage.folder import Folder, Stamps
from bte_storage.locks import confirm_lease
from bte_storage.results import Result
from bte_storage.set_aside import set_aside
from bte_storage.shards import Shard
from bte_storage.verified import Verified

RECORD = "study.json"
REPORT = "report.html"
STAGING = ".staging"
NEXT = ".next"
"""Where a study's replacement is built."""
IMPORTED_CHECKPOINT = "imported/encoder.safetensors"
SHARD_LISTING = "shards.txt"


@dataclass(frozen=True)
class Study:
    name: str
    folder: Folder

    @property
    def exists(self) -> bool:
        return self.folder.has(RECORD)

    @property
    def home(self) -> str:
        return self.folder.url().removesuffix(f"/{NEXT}")

    def sibling(self, name: str) -> "Study":
        """Another study of its lake."""
        root = f"{self.folder.root.rpartition('/')[0]}/{check_study_name(name)}"
        return Study(name, Folder(self.folder.fs, root, staging=f"{root}/{STAGING}"))

    def record(self) -> StudyRecord:
        try:
            fields = json.loads(self.folder.read(RECORD))
            version = int(fields["format_version"])
            if version <= FORMAT_VERSION:
                # Formats 1 and 2 have none.
                if fields.pop("checksum", None) not in (None, checksums.of_fields(fields)):
                    raise ValueError
                return StudyRecord.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.folder.url(RECORD)} is damaged or was edited. Restore it, or start over "
                "with --replace."
            ) from None
        raise InputError(
            f"Study {self.name!r} has lake format {version}, and this bte reads up to "
            f"{FORMAT_VERSION}. Upgrade bte."
        )

    def save(self, record: StudyRecord) -> None:
        confirm_lease(self.folder)
        fields = json.loads(record.model_dump_json())
        fields["checksum"] = checksums.of_fields(fields)
        self.folder.publish_if_changed(
            RECORD, json.dumps(fields, indent=1, ensure_ascii=False).encode()
        )

    def check_vacant(self, replace: bool) -> None:
        if self.exists and not replace:
            raise InputError(f"Study {self.name!r} exists. Use another --name, or --replace.")

    @staticmethod
    def policy_path(role: Role | Literal["guests"], teammate: str) -> str:
        return f"policies/{role}/{slug(teammate)}.safetensors"

    def policy_params(self, path: str, entry: PolicyRecord) -> dict[str, np.ndarray] | None:
        """None if the file is missing or damaged."""
        with suppress(KeyError, FileNotFoundError, SafetensorError):
            params = safetensors.numpy.load(self.folder.read(path))
            if policy_digest(entry.kind, params) == entry.digest:
                return params
        return None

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
        found = (re.match(r"(\w+)/([0-9a-f]{12})/", path) for path in root.files())
        places = {match.groups() for match in found if match}
        return [self.result(stage, key) for stage, key in sorted(places)]

    def show_report(self, page: bytes) -> None:
        if self.report_was_changed():
            set_aside(self.folder, REPORT)
        self.folder.publish_if_changed(REPORT, page + _page_checksum(page))

    def report_was_changed(self) -> bool:
        if not self.folder.has(REPORT):
            return False
        data, size = self.folder.read(REPORT), len(_page_checksum(b""))
        return data[-size:] != _page_checksum(data[:-size])

    @property
    def verified_shards(self) -> Verified:
        return Verified(self.folder, "episodes")

    def episode_files(self) -> Stamps:
        """Every file that a glob would read, by its path in the study."""
        stamps = (self.folder / "episodes").stamps().items()
        return {f"episodes/{name}": stamp for name, stamp in stamps if name.endswith(".parquet")}

    def shards(self, record: StudyRecord) -> list[Shard]:
        return sorted(filter(None, shards_at(self.episode_files(), record).values()))

    def selected_shards(self, record: StudyRecord) -> list[Shard]:
        """The shards that hold an episode that the settings ask for. One may hold more."""
        return selected(self.shards(record), record)

    def publish_shard(self, shard: Shard, table: pa.Table, obs: ObsLayout) -> None:
        metadata = {"bte.format_version": str(FORMAT_VERSION), "bte.obs": obs.model_dump_json()}
        self.folder.publish(shard.path, shards.encode(shard, table, metadata))

    def read_shard(self, shard: Shard, columns: Sequence[str] | None) -> pa.Table:
        data = pa.BufferReader(self._intact_bytes(shard))
        return pq.ParquetFile(data).read(
            None if columns is None else list(columns), use_threads=False
        )

    def verify_shard(self, shard: Shard) -> None:
        self._intact_bytes(shard)

    def _intact_bytes(self, shard: Shard) -> bytes:
        if not shards.is_intact(shard, data := self.folder.read(shard.path)):
            self.verified_shards.forget()
            raise InputError(f"{self.folder.url(shard.path)} is damaged. {self.record().remedy}")
        return data

    def imported_classifier(self, record: StudyRecord) -> bytes | None:
        """The classifier's weights, unless missing or damaged. Format 2 has no checksum."""
        assert record.imported
        with suppress(FileNotFoundError, SafetensorError):
            safetensors.numpy.load(data := self.folder.read(IMPORTED_CHECKPOINT))
            if record.imported.classifier_checksum in (None, hashlib.sha256(data).hexdigest()):
                return data
        return None

    def listed_shards(self, record: StudyRecord) -> set[Shard]:
        """The shards stored when `collect` last finished, by which a deletion is noticed."""
        with suppress(FileNotFoundError):
            paths = self.folder.read(SHARD_LISTING).decode(errors="replace").split()
            return {shard for shard in shards_at(paths, record).values() if shard}
        return set()

    def list_shards(self, stored: Iterable[Shard]) -> None:
        lines = "".join(f"{shard.path}\n" for shard in sorted(stored))
        self.folder.publish_if_changed(SHARD_LISTING, lines.encode())


def selected(stored: Iterable[Shard], record: StudyRecord) -> list[Shard]:
    pairs, counts = set(record.pairs), record.config.episodes
    return [s for s in stored if (s.teammate, s.partner) in pairs and s.first < counts.of(s.split)]


def _page_checksum(page: bytes) -> bytes:
    return f"<!-- sha256 {hashlib.sha256(page).hexdigest()} -->\n".encode()


def shards_at(paths: Iterable[str], record: StudyRecord) -> dict[str, Shard | None]:
    names = {slug(name): name for name in record.names}
    return {path: Shard.at(path, names) for path in paths}
