"""Every name of Ray's and JAX's that they do not promise to keep, and why it is needed.

pyproject.toml holds both to the minor version that these were tested with. Each is imported where
it is used, as Ray must not be imported before it has been set up.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType


@contextmanager
def ray_on_loopback(imported_before: bool) -> Iterator[None]:
    """Ray reads its loopback setting and its token once, which a caller may have made it do."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    could_cluster = ray_constants.ENABLE_RAY_CLUSTER or not imported_before
    ray_constants.ENABLE_RAY_CLUSTER = False
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        AuthenticationTokenLoader.instance().reset_cache()
        ray_constants.ENABLE_RAY_CLUSTER = could_cluster


def forbid_ray_to_start_itself() -> None:
    """Any call on a stopped Ray starts one with Ray's defaults, and the setting is read once."""
    from ray._private import auto_init_hook

    auto_init_hook.enable_auto_connect = False


HEAD_RESOURCE = "node:__internal_head__"
"""Nothing else tells the head from the other nodes."""

KUBERAY_SETTINGS = "ray.autoscaler._private.kuberay.autoscaling_config:AutoscalingConfigProducer"
"""No public call gives the nodes that KubeRay may start."""


def ray_train_api() -> tuple[ModuleType, ModuleType, ModuleType]:
    """Ray Train's plain trainer. JaxTrainer gives a node's workers one GPU, and joins no CPUs."""
    from ray.train.v2.api import config, data_parallel_trainer, exceptions

    return config, data_parallel_trainer, exceptions


def jax_has_started() -> bool:
    """Every public way to ask would start it."""
    from jax._src import xla_bridge

    return xla_bridge.backends_are_initialized()


def jax_backend_errors() -> list[str]:
    """JAX only logs why a backend did not start, and a worker's log reaches nobody."""
    from jax._src import xla_bridge

    return list(xla_bridge._backend_errors.values())


def bind_jax_collectives(host: str) -> None:
    """Gloo has no public setting for its interface, and would listen beyond loopback."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    assert distributed.global_state.client
    gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=host)
    xla_bridge.register_backend_factory(
        "cpu", partial(xla_bridge.make_cpu_client, collectives=gloo), fail_quietly=False
    )
