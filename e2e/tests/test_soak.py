"""Twenty minutes of churn at 5,000 Services. Run with -s to see the figures."""

import itertools
import os
import re
import time
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest

from e2e.bench import loads
from e2e.bench.knocker import Knocker
from e2e.bench.loads import NODE, Load, Workload
from e2e.bench.node import CLIENT, one_node
from e2e.lab import bulk
from e2e.lab.api import key_of
from proxy.kernel.linux import LinuxKernel
from proxy.net import Transport, family_of, parse_address
from tests.support.daemon_lab import metric
from tests.support.kernel_state import differences, kernel_state

SECONDS = float(os.environ.get("SOAK_SECONDS", "1200"))
LOAD = Load.parse(os.environ.get("SOAK_LOAD", "mixed-5000x5"))
ROUNDS = 10
CHANGES_PER_SECOND = 10
# One node for each. A sync of iptables mode starts a program, so it keeps its default rest.
MIN_SYNC_PERIODS = {"nftables": "0s", "iptables": "1s"}
PATIENCE = 600


class Churn:
    """Changes that leave the cluster its size, and never use a name or an address again."""

    def __init__(self):
        self.workload = Workload(LOAD)
        self.groups = []  # each is a Service and its slices
        self.changes = 0
        self._random = Random(0)
        self._numbers = itertools.count(LOAD.services)
        for document in self.workload.documents:
            if document["kind"] == "Service":
                self.groups.append([])
            self.groups[-1].append(document)

    def run(self, api, seconds):
        started = time.monotonic()
        for number in itertools.count(1):
            if time.monotonic() - started > seconds:
                return
            group = self._random.choice(self.groups)
            if self._random.random() < 0.2 and group[0]["spec"]["type"] == "ClusterIP":
                self._replace_service(api, group)
            else:
                self._replace_endpoint(api, self._random.choice(group[1:]))
            self.changes += 1
            time.sleep(max(started + number / CHANGES_PER_SECOND - time.monotonic(), 0))

    def _replace_endpoint(self, api, document):
        endpoints = document["endpoints"]
        old = endpoints.pop(self._random.randrange(len(endpoints)))
        new = self.workload.new_endpoint(family_of(parse_address(old["addresses"][0])))
        endpoints.append(new | {"nodeName": old["nodeName"]})
        api.apply(document)

    def _replace_service(self, api, group):
        for document in group:
            api.delete(document["kind"], key_of(document))
        size = len(addresses_of(group)) // len(group[0]["spec"]["clusterIPs"])
        kind = self._random.choices(["plain", "udp", "dual", "affinity"], [11, 2, 2, 1])[0]
        service = self.workload.service(next(self._numbers), "plain" if size > 100 else kind)
        group[:] = [service, *self.workload.slices(service, size)]
        api.apply(*group)


class Sample(NamedTuple):
    megabytes: float
    descriptors: int
    threads: int
    rules_and_elements: int


class Node:
    def __init__(self, lab, mode):
        self.lab = lab
        self.mode = mode
        flags = [f"--iptables-min-sync-period={MIN_SYNC_PERIODS[mode]}"]
        self.proxy = lab.start_proxy(NODE, mode=mode, flags=flags)
        self.samples = []
        self._kernel = LinuxKernel()

    def state(self):
        with self.lab.nodes[NODE].entered():
            return kernel_state(self._kernel, self.mode)

    def is_current(self):
        kinds = ("service", "endpoint")
        if any(metric(self.lab, f"sync_proxy_rules_{kind}_changes_pending") for kind in kinds):
            return False
        self.proxy.wait_until_idle()
        return True

    def sample(self):
        process = Path(f"/proc/{self.proxy.pid}")
        kilobytes = int(re.findall(r"VmRSS:\s*(\d+)", (process / "status").read_text())[0])
        counts = (len(list((process / each).iterdir())) for each in ("fd", "task"))
        # An iptables chain is a tuple of rules. Nearly all else is one element.
        size = sum(len(each) if isinstance(each, tuple) else 1 for each in self.state().values())
        self.samples.append(Sample(round(kilobytes * 1024 / 1e6, 1), *counts, size))
        print(self.mode, self.samples[-1], flush=True)

    def misled_frontends(self, groups):
        """Those where a connection doesn't arrive at one of the Service's present endpoints."""
        network = self.lab.network
        servers = {cidr.family: network.add_range(NODE, cidr) for cidr in loads.ENDPOINT_RANGES}
        with closing(Knocker(network.pods[CLIENT.key], servers)) as knocker:
            return [
                frontend
                for group in groups
                for frontend in loads.frontends_of(group[0])
                if not any(_arrives(knocker, frontend, group) for _ in range(3))
            ]


def addresses_of(group):
    return {each["addresses"][0] for document in group[1:] for each in document["endpoints"]}


def _arrives(knocker, frontend, group):
    address = knocker.knock(frontend)
    return address and (frontend.protocol is Transport.UDP or address in addresses_of(group))


def catch_up(nodes):
    for node in nodes:
        node.lab.settle(timeout=PATIENCE)
    # Each `settle` changes the marker Service once more, for every node.
    for node in nodes:
        node.proxy.wait_until(node.is_current, "the last change", PATIENCE)


def assert_flat(samples):
    # The first round warms caches and the allocator.
    first, *later = samples[1:]
    assert max(each.megabytes for each in later) < 1.05 * first.megabytes
    # A watch may be renewing, or a conntrack dump open.
    assert all(abs(each.descriptors - first.descriptors) <= 2 for each in later)
    assert {each.threads for each in later} == {first.threads}
    # As addresses scatter, iptables mode's search trees need more branches. So does a fresh start.
    sizes = [each.rules_and_elements / first.rules_and_elements for each in later]
    assert sizes == pytest.approx([1] * len(later), abs=0.03)


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 3600)
def test_churn_leaves_resources_flat_and_the_kernel_right(make_lab, control_plane):
    churn = Churn()
    with ExitStack() as stack:
        stack.callback(control_plane.wipe)
        bulk.load(control_plane, itertools.chain(*churn.groups))
        nodes = [Node(make_lab(one_node()), mode) for mode in MIN_SYNC_PERIODS]
        for seconds in (0, *[SECONDS / ROUNDS] * ROUNDS):
            churn.run(control_plane.api, seconds)
            catch_up(nodes)
            for node in nodes:
                node.sample()
        print(f"{churn.changes} changes in {SECONDS:g} s")
        for node in nodes:
            fresh = Node(make_lab(one_node()), node.mode)
            catch_up([node, fresh])
            assert differences(node.state(), fresh.state()) == []
            fresh.proxy.kill()
            assert node.misled_frontends(churn.groups) == []
            # A repair would have hidden a partial sync's mistake.
            assert metric(node.lab, "sync_proxy_rules_repairs_total") == 0
            assert [line for line in node.proxy.log.splitlines() if line[0] != "I"] == []
            print(f"{node.mode}: the kernel is right", flush=True)
    for node in nodes:
        assert_flat(node.samples)
