import subprocess
import sys

SCRIPT = """
import os, signal, time, polars
from bte_pipelines.threads import in_background, wait_for
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.siginterrupt(signal.SIGINT, False)  # As polars leaves it.
outcome = in_background(lambda: time.sleep(20))
in_background(lambda: (time.sleep(0.3), os.kill(os.getpid(), signal.SIGINT)))
try:
    wait_for(outcome)
except KeyboardInterrupt:
    print(outcome.done())
"""


def test_ctrl_c_ends_the_wait_for_work_in_the_background():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "False\n"
