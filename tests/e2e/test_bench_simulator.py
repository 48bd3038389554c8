"""The simulator's benchmark: its clusters are what they claim to be, and its meter sees workers."""

import subprocess
import sys
from collections import Counter

import pytest

from e2e.bench.simulator import files
from e2e.bench.simulator.clusters import FORMS
from simulator.cli import main
from simulator.inputs import load_cluster

_SHARES_AND_WORKS = """
import os, time
shared = b"x" * 100_000_000
for _ in range(2):
    if not os.fork():
        own = b"y" * 50_000_000
        while time.process_time() < 0.3:
            pass
        time.sleep(2)
        os._exit(0)
os.wait(), os.wait()
"""


@pytest.fixture
def usage_of():
    if sys.platform != "linux":
        pytest.skip("the meter reads /proc")
    from e2e.bench.simulator.usage import usage_of

    return usage_of


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_a_sound_cluster_of_the_size_that_it_names(tmp_path, form, suffix):
    path = files.cached(tmp_path, f"{form}-40x5-on-6.{suffix}")
    cluster = load_cluster([path])
    agents = form == "daemonset"
    assert (len(cluster.services), len(cluster.pods)) == (40 + agents, 200 + 6 * agents)
    assert {pod.node for pod in cluster.pods.values()} == set(cluster.nodes)
    policies = Counter(
        document["spec"].get("externalTrafficPolicy")
        for (kind, _), document in cluster.documents.items()
        if kind == "Service"
    )
    assert (len(cluster.nodes), policies["Local"], policies["Cluster"]) == (6, 2, 2)
    assert main(["check", "-q", str(path)]) == 0


def test_workers_are_counted_and_the_pages_that_they_share_only_once(usage_of):
    usage = usage_of([sys.executable, "-c", _SHARES_AND_WORKS], subprocess.DEVNULL, 100)
    assert usage.status == 0
    assert usage.cpu_seconds >= 0.6
    assert 200 <= usage.megabytes < 280


def test_a_command_is_stopped_at_the_cap(usage_of):
    assert usage_of(["sleep", "100"], subprocess.DEVNULL, 0.1).status is None
