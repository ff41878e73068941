"""Putting JAX on a GPU where a stage has been given one, and keeping it off them elsewhere."""

import importlib.metadata
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from bte_pipelines.executors.base import T
from bte_pipelines.executors.compile_cache import cached_compiles
from bte_pipelines.executors.private_apis import jax_backend_errors, jax_has_started
from bte_pipelines.executors.worker_setup import WorkerSetup, this_node
from bte_schemas.errors import InputError

_PRETEND = "BTE_PRETEND_GPUS"
_MOST_DEATHS = 4


def gpu_env() -> dict[str, str]:
    return {
        "JAX_PLATFORMS": "",
        # The default rounds products to 10 bits, which would change what a policy does.
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        # A worker of the stage before may still be exiting.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        _PRETEND: os.environ.get(_PRETEND, ""),
    }


def jax_has_gpu_plugin() -> bool:
    return bool(importlib.metadata.entry_points(group="jax_plugins"))


@contextmanager
def driver_on_cpu() -> Iterator[None]:
    with _without_gpus(), cached_compiles():
        yield


@contextmanager
def _without_gpus() -> Iterator[None]:
    """The driver traces users' code, for which JAX would otherwise claim most of a GPU."""
    import jax
    from jax.extend.backend import clear_backends

    if not jax_has_gpu_plugin() or jax_has_started():
        yield
        return
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", "cpu")
    try:
        yield
    finally:
        jax.config.update("jax_platforms", before)
        clear_backends()


def require_gpu() -> None:
    import jax

    try:
        if not os.environ.get(_PRETEND):
            jax.devices("gpu")
    except RuntimeError as error:
        causes = [str(error), *jax_backend_errors(), *_plugin_errors()]
        raise InputError(
            f"{this_node()} has a GPU, but its JAX sees only the CPU ({' '.join(causes)[:1500]}). "
            "Install bte's `cuda` extra there, with NVIDIA's driver on LD_LIBRARY_PATH, or set "
            "gpus=0."
        ) from None


def _plugin_errors() -> Iterator[str]:
    """JAX only logs why a plugin did not start, and a worker's log reaches nobody."""
    for plugin in importlib.metadata.entry_points(group="jax_plugins"):
        try:
            plugin.load().initialize()
        except Exception as error:
            yield f"{plugin.name}: {error}"


def map_on_gpus(
    gpus: Callable[[], int],
    env: Mapping[str, str],
    setup: WorkerSetup,
    task: Callable[..., T],
    arguments: Iterable[tuple[object, ...]],
) -> Iterator[T]:
    """Run tasks on one actor a GPU, so each compiles once and frees its memory at the end.

    Ray's own means do not fit. ActorPool binds a task to one actor, so a lost node fails it though
    another GPU is free. A plain task compiles anew each time, or with `max_calls=0` leaves its
    process on the GPU after the stage. Here work goes only to an actor that has answered.
    """
    import ray
    from ray.actor import ActorHandle

    worker = ray.remote(num_gpus=1, num_cpus=0, runtime_env={"env_vars": {**env, **gpu_env()}})
    waiting, actors = deque((args, 0) for args in arguments), []
    calls: dict[object, tuple[ActorHandle, tuple[tuple[object, ...], int] | None]] = {}
    idle: list[ActorHandle] = []
    unfinished, deaths_at_start = len(waiting), 0

    def hire() -> None:
        actors.append(actor := cast(Any, worker(_GpuWorker)).remote())
        calls[actor.run.remote(setup, require_gpu)] = actor, None

    try:
        for _ in range(min(gpus(), unfinished)):
            hire()
        while unfinished:
            while idle and waiting:
                actor, turn = idle.pop(), waiting.popleft()
                calls[actor.run.remote(setup, task, *turn[0])] = actor, turn
            (answer,), _ = ray.wait(list(calls))
            actor, given = calls.pop(answer)
            try:
                result = ray.get(answer)
            except ray.exceptions.RayActorError:
                deaths = given[1] + 1 if given else (deaths_at_start := deaths_at_start + 1)
                if deaths >= _MOST_DEATHS:
                    raise
                if not gpus():
                    raise InputError("Ray has lost all its GPUs. Run again to go on.") from None
                if given:
                    waiting.appendleft((given[0], deaths))
                ray.kill(actor)
                hire()
                continue
            idle.append(actor)
            if given:
                unfinished, deaths_at_start = unfinished - 1, 0
                yield result
    finally:
        for actor in actors:
            ray.kill(actor)


class _GpuWorker:
    def run(self, setup: WorkerSetup, task: Callable[..., T], *arguments: object) -> T:
        return setup.run(task, *arguments)
