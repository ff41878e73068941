"""Ray, as the stages use it. It starts on first use, so a finished run never pays for it."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack
from itertools import islice
from typing import Any, TypeVar

from bte_pipelines.embedded_ray import embedded_ray
from bte_pipelines.progress import Advance
from bte_schemas.errors import InputError

T = TypeVar("T")

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
WORKER_ENV = {
    # A task holds one CPU, but XLA and the BLAS would each start a thread for every core.
    "PJRT_NPROC": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # XLA allocates its scratch memory on every call, and glibc would map and fault it in afresh.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
_MOST_TRAINING_CPUS = 8


class Cluster(ExitStack):
    """The Ray that this process has joined, else the one at `address`, else one of our own."""

    def __init__(self, address: str | None = None) -> None:
        super().__init__()
        self._address = address or os.environ.get("RAY_ADDRESS")

    def ray(self) -> Any:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            return sys.modules["ray"]
        # Under `uv run`, Ray would copy the working folder and start its workers in the copy.
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        if self._address in (None, "local"):
            self.enter_context(embedded_ray(_QUIET, WORKER_ENV))
            return sys.modules["ray"]
        import ray

        try:
            ray.init(self._address, runtime_env={"env_vars": WORKER_ENV}, **_QUIET)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"Cannot join Ray at {self._address}: {error}") from None
        self.callback(ray.shutdown)
        return ray

    def cpus_by_node(self) -> list[int]:
        return [
            int(node["Resources"].get("CPU", 0)) for node in self.ray().nodes() if node["Alive"]
        ]

    def cpus_each(self, workers: int) -> int:
        """The most CPUs that each of so many training workers can hold."""
        nodes = self.cpus_by_node()
        for cpus in range(_MOST_TRAINING_CPUS, 0, -1):
            if sum(available // cpus for available in nodes) >= workers:
                return cpus
        raise InputError(f"train.workers is {workers}, but Ray has {sum(nodes)} CPUs. Lower it.")

    def share(self, value: Any) -> Any:
        """A stand-in for an argument that many tasks take, so that it is sent once."""
        return self.ray().put(value)

    def map(self, task: Callable[..., T], arguments: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """Run `task` once for each tuple, on a CPU each, and yield results as they finish.

        A failure leaves the few tasks under way to finish, as `ray.cancel` can crash the driver.
        """
        ray = self.ray()
        # A task publishes to a path fixed by its arguments, so a retry cannot repeat rows.
        remote, waiting = ray.remote(max_retries=3)(task), iter(arguments)
        running: list[Any] = []
        most = 4 * max(sum(self.cpus_by_node()), 1)
        try:
            while running := running + [
                remote.remote(*args) for args in islice(waiting, most - len(running))
            ]:
                (finished,), running = ray.wait(running)
                yield ray.get(finished)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | OSError):
                raise error.cause from None
            raise

    def watch(self, work: Callable[[Advance], T], advance: Advance) -> T:
        """Run `work`, giving it a way to advance a progress bar from any Ray worker."""
        ray = self.ray()
        tally = ray.remote(num_cpus=0)(_Tally).remote()
        outcome: Future[T] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(work(lambda amount: tally.add.remote(amount)))
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon thread, so that Ctrl-C need not wait for it.
        threading.Thread(target=attempt, daemon=True).start()
        while True:
            finished = wait([outcome], timeout=0.5).done
            advance(ray.get(tally.drain.remote()))
            if finished:
                ray.kill(tally)
                return outcome.result()


class _Tally:
    def __init__(self) -> None:
        self._count = 0

    def add(self, amount: int) -> None:
        self._count += amount

    def drain(self) -> int:
        count, self._count = self._count, 0
        return count
