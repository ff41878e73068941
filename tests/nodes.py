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
def loopback_nodes(env):
    with tempfile.TemporaryDirectory(prefix="bte-", ignore_cleanup_errors=True) as home:
        # Without this file a head asks three clouds' metadata services where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, "token").write_text(secrets.token_hex(32))
        env = env | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(Path(home, "token")),
        }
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
