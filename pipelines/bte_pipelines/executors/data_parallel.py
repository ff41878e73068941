"""Joining Ray Train's workers into one JAX runtime."""

import socket

import jax
import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero

from bte_pipelines.executors.private_apis import bind_jax_collectives


def join_workers() -> None:
    """Ray Train skips this on CPUs, and its workers would silently fit a model each.

    JAX's coordinator and Gloo are both told Ray's address for this node. Left alone they
    listen on other interfaces, even when Ray is on loopback.
    """
    context = ray.train.get_context()
    if context.get_world_size() == 1:
        return
    host = ray.util.get_node_ip_address()
    with socket.create_server((host, 0)) as probe:
        offered = f"{host}:{probe.getsockname()[1]}"
    coordinator = broadcast_from_rank_zero(offered)
    jax.distributed.initialize(
        coordinator,
        context.get_world_size(),
        context.get_world_rank(),
        coordinator_bind_address=coordinator,
        local_device_ids=[0] if ray.get_gpu_ids() else None,
        cluster_detection_method="deactivate",
    )
    bind_jax_collectives(host)
    assert jax.process_count() == context.get_world_size()
