"""Running every task in this process, with no Ray and on the CPU."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice, starmap
from threading import Lock

from bte_pipelines.executors.base import Arguments, Count, Executor, Placement, T
from bte_pipelines.progress import Advance
from bte_schemas.errors import InputError
from bte_storage import Study

_MOST_THREADS = 4


@dataclass(frozen=True)
class InProcessExecutor(Executor):
    gpus: int | None = None

    def check(self, training_workers: int = 0) -> None:
        if self.gpus or training_workers > 1:
            raise InputError("GPUs and several training workers need Ray. Unset BTE_EXECUTOR.")

    def working_on(self, study: Study, *code_folders: str) -> AbstractContextManager[None]:
        return nullcontext()

    def share(self, value: T) -> T:
        return value

    def map(
        self, task: Callable[..., T], arguments: Arguments, waiting_only: int | None = None
    ) -> Iterator[T]:
        if not waiting_only:
            yield from starmap(task, arguments)
            return
        # Arguments are drawn only as threads come free, as they can depend on earlier results.
        waiting, running = iter(arguments), set[Future[T]]()
        with ThreadPoolExecutor(waiting_only) as pool:
            while running := running | {
                pool.submit(task, *args) for args in islice(waiting, waiting_only - len(running))
            }:
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)

    def in_threads(self, task: Callable[..., T], arguments: Arguments) -> Iterator[T]:
        """For tasks that spend their time compiling or in compiled code."""
        return self.map(task, arguments, min(os.cpu_count() or 1, _MOST_THREADS))

    def accelerate(self, task: Callable[..., T], arguments: Arguments) -> Iterator[T]:
        return self.map(task, arguments)

    def watch(self, work: Callable[[Advance], None], advance: Advance) -> None:
        work(advance)

    def counter(self) -> Count:
        lock, total = Lock(), 0

        def add(amount: int) -> int:
            nonlocal total
            with lock:
                total += amount
                return total

        return add

    def train(self, loop: Callable[[Placement], None], workers: int) -> None:
        loop(Placement())
