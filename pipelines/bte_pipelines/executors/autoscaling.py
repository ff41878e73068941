"""The nodes that a Ray cluster's autoscaler may start. Ray 2.61 tells a driver nothing of them."""

import os
import pkgutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from bte_pipelines.executors.private_apis import HEAD_RESOURCE, KUBERAY_SETTINGS
from bte_schemas.errors import InputError

_UNBOUNDED_NODES = 256

Resources = Mapping[str, float]
Settings = Mapping[str, Any]


def possible_workers(ray: ModuleType) -> list[Resources]:
    context = ray.get_runtime_context()
    config = _autoscaling_config(context.gcs_address, context.get_session_name())
    return workers_in(config) if config else []


def workers_in(config: Settings) -> list[Resources]:
    """The most that it allows, and of those the ones with most GPUs."""
    most = min(config.get("max_workers", _UNBOUNDED_NODES), _UNBOUNDED_NODES)
    nodes = [
        kind.get("resources") or {}
        for name, kind in config["available_node_types"].items()
        for _ in range(
            min(kind.get("max_workers", most * (name != config["head_node_type"])), most)
        )
    ]
    return sorted(nodes, key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)))[::-1][:most]


@cache
def _autoscaling_config(gcs_address: str, session: str) -> Settings | None:
    """The autoscaler's settings, read on the head from where it reads them itself."""
    import ray

    def read() -> Settings | None:  # Local, so that its process imports nothing of ours.
        import psutil
        import yaml

        for process in psutil.process_iter(["cmdline"]):
            words = process.info["cmdline"] or []
            flags = dict(
                word.split("=", 1) for word in words if word.startswith("--") and "=" in word
            )
            is_monitor = any(word.endswith("/monitor.py") for word in words)
            if is_monitor and session in flags.get("--logs-dir", ""):
                if not (path := flags.get("--autoscaling-config")):
                    return None
                return yaml.safe_load(Path(process.cwd(), Path(path).expanduser()).read_bytes())
        # KubeRay starts the head without a monitor only if it adds an autoscaler beside it.
        names = [os.environ.get(f"RAY_CLUSTER_{part}") for part in ("NAME", "NAMESPACE")]
        if not all(names):
            return None
        return pkgutil.resolve_name(KUBERAY_SETTINGS)(*names)()

    on_head = ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(read)
    try:
        return ray.get(on_head.remote())
    except ray.exceptions.RayTaskError as error:
        raise InputError(
            f"Cannot read the autoscaler's settings on the head of {gcs_address}: {error.cause}. "
            "Let the head read them, or start the workers without an autoscaler."
        ) from None
