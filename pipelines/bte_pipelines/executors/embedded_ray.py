"""Starting a Ray of our own that listens on loopback only and contacts nothing outside."""

import os
import secrets
import site
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bte_pipelines.executors.private_apis import forbid_ray_to_start_itself, ray_on_loopback

_LONGEST_SCRATCH = 32
"""Ray puts sockets 70 characters below it, and a socket's path can have little over 100."""


@contextmanager
def embedded_ray(options: Mapping[str, Any], worker_env: Mapping[str, str]) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="bte-ray-") as home:
        # Without this file in its HOME, a head asks three clouds' metadata services where it is,
        # even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, "token").write_text(secrets.token_hex(32))
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            # Despite its name, this is what keeps every server on 127.0.0.1 on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_TOKEN_PATH": str(Path(home, "token")),
        }
        scratch = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
        if len(os.fsencode(scratch)) > _LONGEST_SCRATCH:
            settings["RAY_TMPDIR"] = "/tmp"
        # Workers get the real HOME back, since it holds cloud credentials.
        runtime_env = {"env_vars": {**worker_env, "HOME": str(Path.home())}}
        away = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        imported_before = "ray" in sys.modules
        with _environment(settings):
            import ray

            with ray_on_loopback(imported_before):
                try:
                    with _environment(away), warnings.catch_warnings():
                        # JAX warns of any fork, though Ray's are safe: each starts a new program.
                        warnings.filterwarnings("ignore", r"os\.fork\(\) was called")
                        ray.init(
                            "local", include_dashboard=False, runtime_env=runtime_env, **options
                        )
                    yield
                except KeyboardInterrupt:
                    # Threads that watch training are left behind, and may still call on Ray.
                    forbid_ray_to_start_itself()
                    raise
                finally:
                    ray.shutdown()


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Afterwards the environment is as it was, without whatever Ray has added to it."""
    before = dict(os.environ)
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
