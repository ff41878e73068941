"""The command as a process of its own, with the Ray that it starts."""

import contextlib
import http.server
import ipaddress
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from bte_pipelines import run
from bte_storage import Lake
from support import BTE, ROOT, SMALL, TINY, rows, user_environment


def assignments(overrides):
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


@contextlib.contextmanager
def recording_proxy():
    """Takes the place of the outside world for HTTP, so a stray request stays on loopback."""
    asked = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.requestline)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost,::1"}, asked
        server.shutdown()


def addresses_in_use(process):
    """Both ends of every socket of the process and its descendants, until it exits."""
    seen = set()
    while process.poll() is None:
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                for link in member.net_connections():
                    seen |= {end.ip for end in (link.laddr, link.raddr) if end}
        time.sleep(0.5)
    return {ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in seen}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A run of the built wheel, with two training workers, from a folder full of name clashes."""
    place = tmp_path_factory.mktemp("wheel")
    site, folder, home = place / "site", place / "project", place / "home"
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", place, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(place.glob("*.whl")), site, "zip")
    home.mkdir()
    for clash in ("storage.py", "schemas.py", "pipelines/__init__.py"):
        (folder / clash).parent.mkdir(parents=True, exist_ok=True)
        (folder / clash).write_text("raise SystemExit('the user\\'s own module was imported')")
    script = f"import bte_pipelines.cli as c; assert c.__file__.startswith({str(site)!r}); c.main()"
    command = [
        sys.executable,
        "-c",
        script,
        "run",
        "demo",
        *assignments(SMALL | {"train.workers": 2}),
    ]

    with (
        recording_proxy() as (proxy, asked),
        (place / "out").open("w") as out,
        (place / "err").open("w") as err,
    ):
        env = user_environment(PYTHONPATH=str(site), HOME=str(home), **proxy)
        process = psutil.Popen(command, cwd=folder, env=env, stdout=out, stderr=err)
        addresses = addresses_in_use(process)
    assert process.returncode == 0, (place / "err").read_text()
    return place, addresses, asked


def test_the_wheel_runs_from_any_folder_with_only_progress_on_stderr(installed):
    place, _, _ = installed

    assert (place / "out").read_text().endswith(f"Report: {place}/project/lake/demo/report.html\n")
    assert [line.split()[0] for line in (place / "err").read_text().splitlines()] == [
        "population", "collect", "stats", "train", "encode", "embed", "report",
    ]  # fmt: skip
    assert not list((place / "home").glob("*ray*"))


def test_the_embedded_ray_stays_on_loopback(installed):
    _, addresses, asked = installed

    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert asked == []


def test_two_training_workers_fit_the_model_that_one_does(installed, finished):
    two = Lake(installed[0] / "project" / "lake").table("demo", "curves").collect()
    one = finished.table("curves").collect()

    np.testing.assert_allclose(two["train_loss"][:3], one["train_loss"][:3], atol=1e-4)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=lambda how: how.name)
def test_a_killed_run_leaves_whole_shards_and_a_rerun_equals_a_clean_run(cluster, tmp_path, how):
    lake, overrides = Lake(tmp_path), TINY | {"episodes.train": 20_000}
    command = [BTE, "run", "demo", "--lake", lake.url, *assignments(overrides)]
    with (tmp_path / "err").open("w") as err:
        process = psutil.Popen(command, env=user_environment(), stderr=err)
    while len(list(tmp_path.glob("demo/episodes/train/*"))) < 2:
        assert process.poll() is None
        time.sleep(0.01)
    started = process.children(recursive=True)
    process.send_signal(how)
    assert process.wait(60) == {signal.SIGKILL: -9, signal.SIGINT: 130}[how]
    _, survivors = psutil.wait_procs(started, timeout=2)
    for survivor in survivors:
        with contextlib.suppress(psutil.NoSuchProcess):
            survivor.kill()
    assert "Traceback" not in (tmp_path / "err").read_text()

    left = pl.read_parquet(Path(lake.url, "demo/episodes/**/*.parquet")).sort("episode_id")
    run("demo", lake=lake, overrides=overrides, until="collect")
    run("demo", name="clean", lake=lake, overrides=overrides, until="collect")

    clean = rows(lake, "clean")
    assert 0 < len(left) < len(clean)
    assert_frame_equal(left, clean.filter(pl.col("episode_id").is_in(left["episode_id"].implode())))
    assert_frame_equal(rows(lake, table="stored_episodes"), clean)


def test_address_joins_a_running_ray(cluster, tmp_path):
    ray = cluster.ray()
    jobs = len(ray._private.state.jobs())
    address = ray.get_runtime_context().gcs_address
    command = [BTE, "run", "demo", "--lake", tmp_path, "--address", address, "--until=collect"]

    # With this process's environment, which holds that Ray's token and its loopback setting.
    subprocess.run([*command, *assignments(TINY)], check=True, capture_output=True)

    assert len(ray._private.state.jobs()) == jobs + 1
    assert len(rows(Lake(tmp_path))) == 4 * 45
