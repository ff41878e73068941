"""The command as a process of its own, with the Ray that it starts."""

import compileall
import contextlib
import http.server
import shutil
import subprocess
import sys
import threading
import time

import psutil
import pytest

from bte_storage import Lake
from support import ROOT, SMALL, TINY, addresses, assignments, user_environment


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
        with contextlib.suppress(psutil.NoSuchProcess):
            seen |= addresses(process)
        time.sleep(1)
    return seen


@pytest.fixture(scope="module")
def installed(tmp_path_factory, finished):
    """A run of the built wheel, with two training workers, from a folder full of name clashes.

    It follows `finished`, so that its workers find most of their programs compiled.
    """
    place = tmp_path_factory.mktemp("wheel")
    site, folder, home = place / "site", place / "project", place / "home"
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", place, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(place.glob("*.whl")), site, "zip")
    compileall.compile_dir(site, quiet=1)  # As pip would.
    home.mkdir()
    (scratch := place / ("long" * 16)).mkdir()  # As under Slurm.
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
        env = user_environment(PYTHONPATH=str(site), HOME=str(home), TMPDIR=str(scratch), **proxy)
        process = psutil.Popen(command, cwd=folder, env=env, stdout=out, stderr=err)
        seen = addresses_in_use(process)
    assert process.returncode == 0, (place / "err").read_text()
    return place, seen, asked


def test_the_wheel_runs_from_any_folder_with_only_progress_on_stderr(installed):
    place, _, _ = installed

    assert (place / "out").read_text().endswith(f"Report: {place}/project/lake/demo/report.html\n")
    said = [line.split()[0] for line in (place / "err").read_text().splitlines()]
    # Those between run beside training, and end in any order.
    assert " ".join(said[:2] + said[-4:]) == "population collect encode embed describe report"
    assert sorted(said[2:-4]) == ["baseline", "ceiling", "metrics", "roster", "stats", "train"]
    assert not list((place / "home").glob("*ray*"))


def test_the_embedded_ray_stays_on_loopback(installed):
    _, seen, asked = installed

    assert seen
    assert [address for address in seen if not address.is_loopback] == []
    assert asked == []


def test_two_training_workers_fit_as_well_as_one_does(installed, finished):
    lake = Lake(installed[0] / "project" / "lake")
    two, one = (each.table("demo", "curves").collect() for each in (lake, finished.lake))

    assert len(lake.table("demo", "updates").collect()) == len(finished.table("updates").collect())
    assert two["val_accuracy"][-1] == pytest.approx(one["val_accuracy"][-1], abs=0.08)
    assert two["val_loss"][-1] == pytest.approx(one["val_loss"][-1], rel=0.08)


def test_a_small_study_is_run_without_starting_ray(lake):
    script = "import sys, bte_pipelines.cli as c, atexit; "
    script += "atexit.register(lambda: print('ray' in sys.modules)); c.main()"
    command = [sys.executable, "-c", script, "run", "demo", "--until=stats", "--lake", lake.url]

    said = subprocess.check_output(
        [*command, *assignments(TINY)], env=user_environment(BTE_EXECUTOR=""), text=True
    )

    assert said.endswith("False\n")
    assert lake.table("demo", "pairs").collect()["n"].sum() == 4 * 45
