"""A change runs about as many lines of the planner and the backend, whatever the cluster's size."""

import sys
from functools import partial
from pathlib import Path

import pytest

import proxy
from fakes.kernel import FakeKernel
from proxy.backends import load_mode, mode_names
from proxy.net import Family
from proxy.settings import Settings
from tests.support.planning import changes, endpoints, planner, service

CHANGES = {
    "replace": [endpoints("s1", "10.244.9.1")],
    "scale": [endpoints("s1", "10.244.9.1", "10.244.9.2")],
    "add": [service("new", "10.97.0.1"), endpoints("new", "10.244.9.3")],
}


def lines_run(work):
    count, home = 0, str(Path(proxy.__file__).parent)

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        return on_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(home) else None)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def costs(mode, size):
    objects = []
    for n in range(size):
        place = f"{n >> 8}.{n & 255}"
        objects += [service(f"s{n}", f"10.96.{place}"), endpoints(f"s{n}", f"10.244.{place}")]
    cluster = planner(*objects, capabilities=mode.capabilities)
    plan, backend = cluster.plans[Family.IPV4], mode.create(FakeKernel(), Family.IPV4, Settings())
    backend.reconcile(plan)

    def sync(objects):
        backend.apply(plan, cluster.update(changes(*objects)).changed[Family.IPV4])

    return {name: lines_run(partial(sync, objects)) for name, objects in CHANGES.items()}


@pytest.mark.parametrize("mode", mode_names())
def test_thirty_times_the_services_cost_a_change_less_than_twice_the_lines(mode):
    small, large = (costs(load_mode(mode), size) for size in (50, 1500))
    for name in CHANGES:
        assert 100 < large[name] < 2 * small[name], name
