"""What a stage can ask of whatever runs its tasks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from bte_pipelines.progress import Advance
from bte_storage import Study

T = TypeVar("T")
Arguments = Iterable[tuple[object, ...]]
Count = Callable[[int], int]
"""Adds to a total that every worker shares, and returns it."""


class Placement(NamedTuple):
    """Where a training worker runs."""

    rank: int = 0
    node: str = ""
    gpus: str = ""


class WorkerLostError(RuntimeError):
    """A training worker died, for no fault of the user's."""


class Executor(Protocol):
    def check(self, training_workers: int = 0) -> None:
        """Refuse settings that it could never meet."""

    def working_on(self, study: Study, *code_folders: str) -> AbstractContextManager[None]:
        """Tasks run only within this."""

    def share(self, value: T) -> T:
        """A stand-in for an argument that many tasks take, so that it is sent once."""

    def map(
        self, task: Callable[..., T], arguments: Arguments, waiting_only: int | None = None
    ) -> Iterator[T]:
        """Run `task` once for each tuple, on a CPU each, and yield results as they finish.

        Tasks that mostly wait take no CPU, and `waiting_only` of them run at a time.
        """

    def accelerate(self, task: Callable[..., T], arguments: Arguments) -> Iterator[T]:
        """`map`, on GPUs if there are any."""

    def watch(self, work: Callable[[Advance], None], advance: Advance) -> None:
        """Run `work`, giving it a way to advance a progress bar from any worker."""

    def counter(self) -> Count: ...

    def for_little_work(self) -> "Executor":
        """The quickest way to do what takes about as long as starting Ray and Ray Train."""
        return self

    def has_room_beside_training(self) -> bool:
        """Whether other stages can run, from this thread, while `train` does from another."""
        return False

    def train(self, loop: Callable[[Placement], None], workers: int) -> None:
        """Run `loop` on so many workers, joined into one JAX runtime."""
