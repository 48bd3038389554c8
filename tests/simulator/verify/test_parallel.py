import os
import signal
import subprocess
import sys

import pytest

from simulator.verify import parallel
from simulator.verify.report import Failure


def test_a_long_run_is_shared_out_and_comes_back_in_order(monkeypatch):
    monkeypatch.setattr(parallel, "_usable_cores", lambda: 2)
    found = list(parallel.results_of(lambda n: (Failure(str(n), "why"), os.getpid()), 5000))
    assert [failure for failure, _ in found] == [Failure(str(n), "why") for n in range(5000)]
    assert os.getpid() not in {pid for _, pid in found}


def test_a_short_run_stays_in_this_process():
    assert set(parallel.results_of(lambda _: os.getpid(), 100)) == {os.getpid()}


def test_a_worker_that_is_killed_is_an_error_of_the_system(monkeypatch):
    monkeypatch.setattr(parallel, "_usable_cores", lambda: 2)
    with pytest.raises(OSError, match="a worker was killed"):
        list(parallel.results_of(lambda _: os.kill(os.getpid(), signal.SIGKILL), 5000))


def test_workers_end_with_a_parent_that_is_terminated():
    script = """
import time
from simulator.verify import parallel
parallel._usable_cores = lambda: 2
list(parallel.results_of(lambda _: (print(flush=True), time.sleep(0.01)), 5000))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.terminate()
        # The workers hold the pipe open for as long as they live.
        printed, _ = parent.communicate(timeout=20)
    assert len(printed) < 4000
