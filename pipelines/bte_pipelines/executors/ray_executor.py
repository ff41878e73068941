"""Ray, as the stages use it. It starts on first use, so a finished run never pays for it."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from bte_pipelines.executors.base import Arguments, Count, Executor, Placement, T
from bte_pipelines.executors.capacity import Capacity
from bte_pipelines.executors.embedded_ray import embedded_ray
from bte_pipelines.executors.gpus import jax_has_gpu_plugin, map_on_gpus
from bte_pipelines.executors.in_process import InProcessExecutor
from bte_pipelines.executors.ray_training import run_training
from bte_pipelines.executors.worker_setup import WorkerSetup, package_folders
from bte_pipelines.progress import Advance, say
from bte_pipelines.threads import in_background
from bte_schemas.errors import InputError
from bte_storage import Study
from bte_storage.study import STAGING

if TYPE_CHECKING:
    from ray.actor import ActorHandle
    from ray.remote_function import RemoteFunction

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
WORKER_ENV = {
    # Ray does not hide a node's GPUs from a task that asked for none.
    "JAX_PLATFORMS": "cpu",
    # A task holds one CPU, but XLA and the BLAS would each start a thread for every core.
    "PJRT_NPROC": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # XLA allocates its scratch memory on every call, and glibc would map and fault it in afresh.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


class RayExecutor(ExitStack, Executor):
    """The Ray that this process has joined, else the one at `address`, else one of our own."""

    def __init__(
        self, address: str | None = None, gpus: int | None = None, demanded: bool = False
    ) -> None:
        super().__init__()
        self._address = address or os.environ.get("RAY_ADDRESS")
        self._gpus, self._demanded, self._embedded = gpus, demanded, False
        self._subject: tuple[Study, tuple[str, ...]] | None = None
        self._setup: WorkerSetup | None = None

    @property
    def foreign(self) -> bool:
        """Whether it may have other machines, which can differ from this one."""
        if _ray_is_up():
            return len(sys.modules["ray"].nodes()) > 1 or self._address not in (None, "local")
        return self._address not in (None, "local")

    def ray(self) -> ModuleType:
        if _ray_is_up():
            return sys.modules["ray"]
        # Under `uv run`, Ray would copy the working folder and start its workers in the copy.
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        if not self.foreign:
            # A plain install cannot use this machine's GPUs, and must still run on it.
            options = _QUIET if jax_has_gpu_plugin() else _QUIET | {"num_gpus": 0}
            self.enter_context(embedded_ray(options, WORKER_ENV))
            self._embedded = True
            return sys.modules["ray"]
        import ray

        shipped = {"env_vars": WORKER_ENV, "py_modules": list(map(str, package_folders()))}
        try:
            ray.init(self._address, runtime_env=shipped, **_QUIET)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"Cannot join Ray at {self._address}: {error}") from None
        self.callback(ray.shutdown)
        return ray

    def capacity(self) -> Capacity:
        return Capacity.of(self.ray(), self._gpus, may_scale=not self._embedded)

    def check(self, training_workers: int = 0) -> None:
        # A Ray of our own can always run one worker, and need not be started to learn that.
        if self.foreign or self._gpus or training_workers > 1:
            (capacity := self.capacity()).check()
            if training_workers:
                capacity.for_training(training_workers)

    @contextmanager
    def working_on(self, study: Study, *code_folders: str) -> Iterator[None]:
        """Every node of a foreign Ray is checked at once."""
        self._subject = study, code_folders
        try:
            if self.foreign:
                self._check_nodes()
            yield
        finally:
            if self._setup:
                with suppress(OSError):
                    self._setup.withdraw()
            self._subject = self._setup = None

    @property
    def setup(self) -> WorkerSetup:
        assert self._subject
        self._setup = self._setup or WorkerSetup.publish(self._subject[0])
        return self._setup.with_code(self._subject[1])

    def share(self, value: T) -> T:
        return self.ray().put(value)

    def map(
        self, task: Callable[..., T], arguments: Arguments, waiting_only: int | None = None
    ) -> Iterator[T]:
        """A failure lets the tasks under way finish, as `ray.cancel` can crash the driver."""
        ray, setup = self.ray(), self.share(self.setup)
        # A task publishes to a path fixed by its arguments, so a retry cannot repeat rows.
        remote = self._remote(max_retries=3, num_cpus=0 if waiting_only else 1)
        waiting, most = iter(arguments), waiting_only or 4 * max(self.capacity().cpus, 1)
        running: list[object] = []
        with _users_errors(ray):
            while running := running + [
                remote.remote(setup, task, *args) for args in islice(waiting, most - len(running))
            ]:
                (finished,), running = ray.wait(running)
                yield ray.get(finished)

    def accelerate(self, task: Callable[..., T], arguments: Arguments) -> Iterator[T]:
        if not self.capacity().gpus:
            yield from self.map(task, arguments)
            return
        with _users_errors(ray := self.ray()):
            if not ray.cluster_resources().get("GPU"):
                say("note", "Waiting for the autoscaler to start a GPU node.")
            setup = self.share(self.setup)
            yield from map_on_gpus(lambda: self.capacity().gpus, WORKER_ENV, setup, task, arguments)

    def watch(self, work: Callable[[Advance], None], advance: Advance) -> None:
        assert self._subject
        ray, tally = self.ray(), self._tally()
        outcome = in_background(partial(work, lambda amount: tally.add.remote(amount)))
        while True:
            finished = wait([outcome], timeout=0.5).done
            advance(ray.get(tally.drain.remote()))
            if finished:
                ray.kill(tally)
                return outcome.result()

    def counter(self) -> Count:
        return partial(_add_to, self._tally())

    def train(self, loop: Callable[[Placement], None], workers: int) -> None:
        assert self._subject
        resources = self.capacity().for_training(workers)
        scratch = self._subject[0].folder / STAGING / "train"
        run_training(loop, self.setup, workers, resources, WORKER_ENV, scratch, self._embedded)

    def for_little_work(self) -> Executor:
        """This process, unless a Ray was asked for or is there already."""
        asked = self._address or self._gpus or self._demanded or jax_has_gpu_plugin()
        return self if _ray_is_up() or asked else InProcessExecutor()

    def has_room_beside_training(self) -> bool:
        """Only a Ray of our own, as on a cluster training must hold its CPUs against others."""
        self.ray()
        return self._embedded and not self.capacity().gpus and bool(self.setup)

    def _tally(self) -> "ActorHandle":
        """An actor that workers add to. It is on the driver's node, so it outlives any other."""

        class Tally:  # Local, so that its process imports nothing of ours.
            count = 0

            def add(self, amount: int) -> int:
                self.count += amount
                return self.count

            def drain(self) -> int:
                count, self.count = self.count, 0
                return count

        ray = self.ray()
        here = _on_node(ray.get_runtime_context().get_node_id(), soft=False)
        return ray.remote(num_cpus=0, scheduling_strategy=here)(Tally).remote()

    def _remote(self, **options: object) -> "RemoteFunction":
        ray = self.ray()
        if not WORKER_ENV.items() <= ray.get_runtime_context().runtime_env.env_vars().items():
            options["runtime_env"] = {"env_vars": WORKER_ENV}
        return ray.remote(**options)(_run_task)

    def _check_nodes(self) -> None:
        ray = self.ray()
        checks = {
            node["NodeManagerAddress"] + f" ({node['NodeID'][:8]})": self._remote(
                num_cpus=0, scheduling_strategy=_on_node(node["NodeID"])
            ).remote(self.setup, bool)
            for node in ray.nodes()
            if node["Alive"]
        }
        for node, check in checks.items():
            try:
                with _users_errors(ray):
                    ray.get(check)
            except ray.exceptions.RayError as error:
                raise InputError(
                    f"Ray node {node} cannot run bte: {str(error).strip().splitlines()[-1]}. "
                    "Install the driver's bte there."
                ) from None


def _ray_is_up() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _run_task(setup: WorkerSetup, task: Callable[..., T], *arguments: object) -> T:
    return setup.run(task, *arguments)


def _add_to(tally: "ActorHandle", amount: int) -> int:
    import ray

    return cast(int, ray.get(tally.add.remote(amount)))


def _on_node(node_id: str, soft: bool = True) -> object:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=soft)


@contextmanager
def _users_errors(ray: ModuleType) -> Iterator[None]:
    """What the user can put right is raised as it was in the worker, without Ray's traceback."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):
            raise error.cause from None
        raise
