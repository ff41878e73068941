"""A Ray cluster of several nodes on loopback, in a process of its own."""

import contextlib
import json
import secrets
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

_LOCAL_NODES = "ray.autoscaler._private.fake_multi_node"
_COMMANDS = [
    "initialization",
    "setup",
    "head_setup",
    "worker_setup",
    "head_start_ray",
    "worker_start_ray",
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class Nodes:
    process: subprocess.Popen
    env: dict
    """What a driver needs to join."""
    address: str = ""
    dashboard: str = ""

    def _ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(next(line for line in self.process.stdout if line.startswith("{")))

    def add(self, **options):
        reply = self._ask(add=options)
        self.address, self.dashboard = reply["address"], reply["dashboard"]
        return reply["node"]

    def remove(self, node):
        self._ask(remove=node)


@contextlib.contextmanager
def _kept_on_loopback(env):
    with tempfile.TemporaryDirectory(prefix="bte-", ignore_cleanup_errors=True) as home:
        # Without this file a head asks three clouds' metadata services where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, "token").write_text(secrets.token_hex(32))
        yield (
            home,
            env
            | {
                "HOME": home,
                "RAY_TMPDIR": home,
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN_PATH": str(Path(home, "token")),
            },
        )


@contextlib.contextmanager
def autoscaling_head(env, workers):
    """Ray's own autoscaler, whose nodes are processes."""
    with _kept_on_loopback(env) as (home, env):
        head, port = "f" * 51 + "0" * 5, free_port()
        config = {
            "cluster_name": "local",
            "max_workers": 9,
            "provider": {
                # By its own name, it would need a file of defaults that Ray's wheel lacks.
                "type": "external",
                "module": f"{_LOCAL_NODES}.node_provider.FakeMultiNodeProvider",
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
                "launch_multiple": True,
                "head_node_id": head,
                "gcs_address": f"127.0.0.1:{port}",
            },
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            "idle_timeout_minutes": 5,
            **{f"{kind}_commands": [] for kind in _COMMANDS},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
                "worker": {"node_config": {}, "min_workers": 0, **workers},
            },
        }
        Path(home, "cluster.yaml").write_text(json.dumps(config))
        own = {
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": head,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head,
        }
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", "--num-cpus=1", "--include-dashboard=false"]
        command += ["--disable-usage-stats", f"--autoscaling-config={home}/cluster.yaml"]
        process = psutil.Popen(command, env=env | own, cwd=home, stdout=subprocess.PIPE, text=True)
        try:
            assert any("Ray runtime started" in line for line in process.stdout)
            yield Nodes(process, env, f"127.0.0.1:{port}")
        finally:
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


@contextlib.contextmanager
def loopback_nodes(env):
    with _kept_on_loopback(env) as (home, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, __file__], env=env, cwd=home, **pipes) as process:
            yield Nodes(process, env)


def serve():
    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), {}
    try:
        for request in map(json.loads, sys.stdin):
            if "add" in request:
                node = cluster.add_node(**request["add"])
                nodes[node.node_id] = node
            else:
                cluster.remove_node(node := nodes.pop(request["remove"]), allow_graceful=False)
            about = {"address": cluster.address, "dashboard": f"http://{cluster.webui_url}"}
            print(json.dumps({"node": node.node_id, **about}), flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    serve()
