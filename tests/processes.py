"""The command as a process that a test can watch and kill."""

import contextlib
import signal
import subprocess
import time

import psutil

from support import BTE, assignments, user_environment


@contextlib.contextmanager
def running(lake, overrides, until, *more, env=None):
    command = [BTE, "run", "demo", "--lake", lake.url, "--until", until, *assignments(overrides)]
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    process = psutil.Popen([*command, *more], env=env or user_environment(), **pipes)
    try:
        yield process
    finally:
        if process.poll() is None:
            stop(process, signal.SIGKILL)


def stop(process, how):
    started = process.children(recursive=True)
    process.send_signal(how)
    process.wait(60)
    for survivor in psutil.wait_procs(started, timeout=2)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            survivor.kill()


def wait_for(process, lake, folder, name, count=1):
    while sum(name in f for f in (lake.place("demo").folder / folder).files()) < count:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.05)


def kill_worker(process, title):
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if title in " ".join(child.cmdline()):
                child.kill()
                return True
    return False


def finishes(process):
    said = process.communicate(timeout=400)[1]
    assert (process.returncode, "Traceback" in said) == (0, False), said
    return said
