"""What a worker checks before it works for a driver: the same code, and the same lake."""

import gc
import hashlib
import importlib
import importlib.metadata
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from bte import user_code
from bte.holdings import OURS
from bte_pipelines.executors.compile_cache import cached_compiles
from bte_pipelines.memory import RARE_COLLECTIONS, release_memory
from bte_schemas.errors import InputError
from bte_storage import Study
from bte_storage.folder import Folder
from bte_storage.study import STAGING

T = TypeVar("T")

_LIBRARIES = ("jax", "jumanji", "jaxmarl", "flax", "optax")
"""Those whose version can change an episode or a model."""

_passed: set[str] = set()


def package_folders() -> list[Path]:
    return [Path(importlib.import_module(name).__path__[0]) for name in sorted(OURS)]


@cache
def code_versions() -> dict[str, str]:
    digest = hashlib.sha256()
    for folder in package_folders():
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_bytes())
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"bte": f"source {digest.hexdigest()[:12]}", **versions}


@dataclass(frozen=True)
class WorkerSetup:
    versions: Mapping[str, str]
    plug_ins: Mapping[str, Mapping[str, bytes]]
    """The source files of the user's policies and games, by their folder."""
    given_objects: Mapping[str, bytes]
    staging: Folder
    token: str
    """A file that the driver has put in the lake for its workers to find."""

    @classmethod
    def publish(cls, study: Study) -> "WorkerSetup":
        staging, token = study.folder / STAGING, uuid.uuid4().hex
        staging.publish(token, b"")
        return cls(code_versions(), {}, {}, staging, token)

    def with_code(self, folders: Sequence[str]) -> "WorkerSetup":
        """With all that the driver has loaded so far."""
        sources = {folder: user_code.loaded_sources(folder) for folder in folders}
        return replace(self, plug_ins=sources, given_objects=dict(user_code.given_objects))

    def withdraw(self) -> None:
        self.staging.remove(self.token)

    def run(self, task: Callable[..., T], *arguments: object) -> T:
        self.accept()
        with cached_compiles():
            result = task(*arguments)
        release_memory()
        return result

    def accept(self) -> None:
        if self.token not in _passed:
            gc.set_threshold(*RARE_COLLECTIONS)
            self._verify()
            _passed.add(self.token)
        for folder, files in self.plug_ins.items():
            user_code.receive(folder, files)
        user_code.given_objects.update(self.given_objects)

    def _verify(self) -> None:
        for name, own in code_versions().items():
            if own != self.versions[name]:
                raise InputError(
                    f"{this_node()} has {name} {own}, and the driver has {self.versions[name]}. "
                    "Install the same on every node."
                )
        try:
            visible, reason = self.staging.has(self.token), ""
        except OSError as error:
            visible, reason = False, f" ({error})"
        if not visible:
            raise InputError(
                f"{this_node()} cannot see {self.staging.url().removesuffix('/' + STAGING)}"
                f"{reason}. Give a --lake that all nodes share, and can log in to."
            )


def this_node() -> str:
    import ray

    node = ray.get_runtime_context().get_node_id()
    return f"Ray node {ray.util.get_node_ip_address()} ({node[:8]})"
