"""Faults that IPVS proxies have shipped, with real sockets.

The planner and backend run in this process, in node-1's namespace, with no API server.
"""

from contextlib import closing

import pytest

from e2e.lab.network import Network
from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.probing import Flow, send_all
from e2e.lab.waiting import wait_until
from proxy.kernel.ipset.api import DEFAULT_MAX_ENTRIES
from proxy.kernel.linux import LinuxKernel
from proxy.net import parse_address
from proxy.settings import IpvsSettings, Settings
from simulator.model.outcome import Verdict
from simulator.running.node_proxy import NodeProxy, changes_between
from tests.support.ipvs import weights
from tests.support.simulations import cluster_with

pytestmark = [pytest.mark.full_kernel, pytest.mark.slow]

NODE, POD, OUTSIDER = "node-1", "default/pod-1-1", "203.0.113.1"
VIP, BALANCER = "10.96.0.1", "198.51.100.1"
A, B = "10.244.2.11:8080", "10.244.2.12:8080"
WEB = probe(POD, VIP, 80)


class Node:
    def __init__(self, network):
        self.network = network
        self.host = network.nodes[NODE]
        self.kernel = LinuxKernel()
        self.cluster = cluster_with()

    def start(self, *documents, scheduler="rr"):
        self._take(documents)
        settings = Settings(mode="ipvs", ipvs=IpvsSettings(scheduler=scheduler))
        with self.host.entered():
            self.proxy = NodeProxy(NODE, self.kernel, self.cluster, settings)

    def sync(self, *documents):
        before = self.cluster
        self._take(documents)
        with self.host.entered():
            self.proxy.sync(self.cluster, changes_between(before, self.cluster))

    def tidy(self):
        with self.host.entered():
            self.proxy.tidy()
        return self.weights()

    def weights(self, protocol="TCP"):
        return weights(self.kernel)[f"{VIP}:80/{protocol}"]

    def endings(self, *probes):
        return {each.destination or each.verdict for each in send_all(self.network, probes)}

    def _take(self, documents):
        self.cluster = cluster_with(*documents)
        self.network.serve_slices(self.cluster.slices.values())


@pytest.fixture
def node():
    with closing(Network(cluster_with())) as network:
        yield Node(network)


def web(*servers, protocol="TCP", **spec):
    pods = [endpoint(server.removesuffix(":8080"), "node-2") for server in servers]
    return [
        service("web", VIP, protocol=protocol, **spec),
        endpoint_slice("web", pods, protocol=protocol),
    ]


def test_tcp_drains_through_a_restart_and_the_endpoint_can_return(node):
    node.start(*web(A))
    with Flow(node.network, WEB) as connection:
        assert connection.ask().destination == A
        node.sync(*web(B))
        assert node.tidy() == {A: 0, B: 1}
        node.start(*web(B))
        assert node.weights() == {A: 0, B: 1}
        assert (connection.ask().destination, node.endings(*[WEB] * 4)) == (A, {B})
        node.sync(*web(A, B))
        assert node.tidy() == {A: 1, B: 1}
        assert (connection.ask().destination, node.endings(*[WEB] * 4)) == (A, {A, B})


def test_a_drain_ends_after_its_last_connection(node):
    node.start(*web(A))
    with Flow(node.network, WEB) as connection:
        connection.ask()
        node.sync(*web(B))
    # IPVS remembers a connection for ten seconds after a reset.
    assert node.tidy() == {A: 0, B: 1}
    wait_until(lambda: node.tidy() == {B: 1}, "the drain to end")


def test_udp_moves_at_once(node):
    node.start(*web(A, protocol="UDP"))
    with Flow(node.network, probe(POD, VIP, 80, "UDP")) as flow:
        assert flow.ask().destination == A
        node.sync(*web(B, protocol="UDP"))
        assert node.weights("UDP") == {B: 1}
        assert flow.ask().destination == B


@pytest.mark.parametrize("scheduler", ["mh", "sh"])
def test_a_hashing_scheduler_serves_everyone_while_a_server_drains(node, scheduler):
    node.start(*web(A, ingress=[BALANCER]), scheduler=scheduler)
    with Flow(node.network, probe(POD, BALANCER, 80)) as connection:
        connection.ask()
        node.sync(*web(B, ingress=[BALANCER]))
        assert weights(node.kernel)[f"{BALANCER}:80/TCP"] == {A: 0, B: 1}
        clients = [probe(f"203.0.113.{n}", BALANCER, 80, via=NODE) for n in range(1, 13)]
        assert node.endings(*clients) == {B}


def test_a_daemon_on_the_wildcard_is_not_reached_through_a_services_address(node):
    node.start(*web(A, ingress=[BALANCER], externalIPs=["192.168.0.1"]))
    node.network.serve(parse_address("192.168.0.1"), 22)
    assert node.endings(probe(POD, "192.168.0.1", 22)) == {"192.168.0.1:22"}
    probes = [
        probe(sender, address, 22, via=NODE)
        for sender in (POD, NODE, OUTSIDER)
        for address in (VIP, BALANCER)
    ]
    assert node.endings(*probes) == {Verdict.REJECTED}


def test_local_policies_never_leave_a_node_that_has_no_endpoint(node):
    policies = {"internalTrafficPolicy": "Local", "externalTrafficPolicy": "Local"}
    node.start(*web(A, ingress=[BALANCER], node_port=30080, **policies))
    refused = [probe(OUTSIDER, BALANCER, 80, via=NODE), probe(OUTSIDER, "192.168.0.1", 30080)]
    assert node.endings(*refused, WEB, probe(NODE, VIP, 80)) == {Verdict.DROPPED}
    assert node.endings(probe(NODE, BALANCER, 80)) == {A}


def test_a_set_serves_past_the_kernels_default_limit(node):
    ranges = [f"172.16.{n}.0/24" for n in range(255)] + ["203.0.113.0/31"]
    balancers = [f"198.18.{n // 200}.{n % 200 + 1}" for n in range(257)]
    node.start(*web(A, ingress=balancers, loadBalancerSourceRanges=ranges))
    assert node.kernel.ipsets.size("KUBE-ALLOWED-SOURCES") > DEFAULT_MAX_ENTRIES
    for address in (balancers[0], balancers[-1]):
        assert node.endings(probe(OUTSIDER, address, 80, via=NODE)) == {A}
        assert node.endings(probe("203.0.113.2", address, 80, via=NODE)) == {Verdict.DROPPED}
