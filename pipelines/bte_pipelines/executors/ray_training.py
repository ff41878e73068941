"""A Ray Train job whose workers form one JAX runtime."""

import os
import pickle
import uuid
from collections.abc import Callable
from functools import partial

from bte_pipelines.executors.base import Placement, WorkerLostError
from bte_pipelines.executors.compile_cache import cached_compiles
from bte_pipelines.executors.gpus import gpu_env, require_gpu
from bte_pipelines.executors.private_apis import ray_train_api
from bte_pipelines.executors.worker_setup import WorkerSetup
from bte_schemas.errors import InputError
from bte_storage.folder import Folder

_QUICK_CONTROLLER = {
    # By default it notices the end up to 2 s late, and starts a watcher that nothing here asks.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.3",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


def run_training(
    loop: Callable[[Placement], None],
    setup: WorkerSetup,
    workers: int,
    resources: dict[str, int],
    env: dict[str, str],
    scratch: Folder,
    sharing: bool,
) -> None:
    """Run the job once. Ray Train's retries repeat a user's error, and can lose checkpoints.

    With `sharing`, workers leave their CPUs open to tasks, which fill the time of starting up.
    """
    config, trainers, exceptions = ray_train_api()
    on_gpu, cpus = "GPU" in resources, resources["CPU"]
    # XLA cannot spread an LSTM's small products over cores, but it can run two half-batches.
    threads = {"PJRT_NPROC": str(cpus), "JAX_NUM_CPU_DEVICES": str(min(cpus, 2))}
    threads["MALLOC_ARENA_MAX"] = "8"  # With one, those threads would queue for its lock.
    # Ray Train refuses a worker that holds nothing.
    held = {"CPU": 0, "memory": 1} if sharing and not on_gpu else resources
    for name, value in _QUICK_CONTROLLER.items():
        os.environ.setdefault(name, value)
    try:
        trainers.DataParallelTrainer(
            # Only this goes through the controller, which then imports nothing of ours.
            _deferred(partial(_work, setup, loop)),
            scaling_config=config.ScalingConfig(
                num_workers=workers, use_gpu=on_gpu, resources_per_worker=held
            ),
            run_config=config.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=scratch.root,
                storage_filesystem=scratch.for_arrow(),
                worker_runtime_env={"env_vars": env | (gpu_env() if on_gpu else threads)},
            ),
        ).fit()
    except exceptions.WorkerGroupError as error:
        for failure in error.worker_failures.values():
            if isinstance(failure, InputError | OSError):
                raise failure from None
        raise WorkerLostError(error) from error
    scratch.clear()


def _deferred(work: Callable[[], None]) -> Callable[[], None]:
    from ray import cloudpickle

    data = cloudpickle.dumps(work)
    return lambda: pickle.loads(data)()


def _work(setup: WorkerSetup, loop: Callable[[Placement], None]) -> None:
    import ray.train

    from bte_pipelines.executors.data_parallel import join_workers

    setup.accept()
    join_workers()
    if on_gpu := ray.get_gpu_ids():
        require_gpu()
    node, rank = ray.get_runtime_context().get_node_id(), ray.train.get_context().get_world_rank()
    with cached_compiles():
        loop(Placement(rank, node, os.environ.get("CUDA_VISIBLE_DEVICES", "") if on_gpu else ""))
