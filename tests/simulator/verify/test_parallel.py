import os

from simulator.verify import parallel
from simulator.verify.report import Failure


def test_a_long_run_is_shared_out_and_comes_back_in_order(monkeypatch):
    monkeypatch.setattr(parallel, "_usable_cores", lambda: 2)
    found = list(parallel.results_of(lambda n: (Failure(str(n), "why"), os.getpid()), 5000))
    assert [failure for failure, _ in found] == [Failure(str(n), "why") for n in range(5000)]
    assert os.getpid() not in {pid for _, pid in found}


def test_a_short_run_stays_in_this_process():
    assert set(parallel.results_of(lambda _: os.getpid(), 100)) == {os.getpid()}
