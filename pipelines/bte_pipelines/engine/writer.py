"""The one way in which episodes and policies enter a study, whatever their source."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from bte.policies.policy import Policy
from bte_pipelines.engine.source import source_of
from bte_schemas.errors import InputError
from bte_schemas.record import PolicyRecord, Role, StudyRecord
from bte_storage import Shard, Study
from bte_storage.replacement import importing

Batch = tuple[Shard, pa.Table]

_WRITERS = 2


@dataclass
class StudyWriter:
    study: Study
    record: StudyRecord
    changed: bool = False

    def write(self, batches: Iterable[Batch]) -> list[Shard]:
        """Publish each as it comes. A retry writes the same paths, so it cannot repeat rows."""
        shards: list[Shard] = []
        for shard, rows in batches:
            if not shards and self.study.exists:
                self._refuse_if_replaced(shard)
            self.study.publish_shard(shard, rows, self.record.obs)
            shards.append(shard)
        return shards

    def store_policy(self, role: Role, name: str, policy: Policy, entry: PolicyRecord) -> None:
        self.study.folder.publish(self.study.policy_path(role, name), policy.to_bytes())
        self.record.policies[role][name], self.changed = entry, True
        self.study.save(self.record)

    def _refuse_if_replaced(self, shard: Shard) -> None:
        """A task can outlive its run."""
        terms = source_of(self.record.config, bool(self.record.imported)).terms
        if terms(self.record, shard) != terms(self.study.record(), shard):
            raise InputError(f"Study {self.study.name!r} was replaced during this run. Run again.")


def write_study(
    study: Study,
    record: StudyRecord,
    batches: Iterable[Batch],
    replace: bool,
    files: Mapping[str, bytes] | None = None,
) -> None:
    """A whole study from its batches. It exists, or replaces another, only once all is written."""
    with importing(study, replace) as new:
        writer, written = StudyWriter(new, record), list[Future[list[Shard]]]()
        with ThreadPoolExecutor(_WRITERS) as threads:
            for batch in batches:
                # Waiting for an earlier one bounds the batches that are held.
                if len(written) >= _WRITERS:
                    written[-_WRITERS].result()
                written.append(threads.submit(writer.write, [batch]))
        new.list_shards([shard for each in written for shard in each.result()])
        for name, data in (files or {}).items():
            new.folder.publish(name, data)
        new.save(record)
