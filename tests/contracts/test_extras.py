"""The annotations and the counters, with real sockets on the real kernel."""

import socket
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

from proxy.kernel.nftables.api import TableId
from proxy.net import Family, format_address, parse_address
from simulator.walk.jenkins import jenkins_hash
from tests.support.lone_node import LoneNode, client_address
from tests.support.planning import endpoint, endpoints, service

pytestmark = pytest.mark.root
WEB = "10.96.0.1"
TABLE = TableId(Family.IPV4, "kube-proxy")
with_and_without_affinity = pytest.mark.parametrize("affinity", ["None", "ClientIP"])


@pytest.fixture
def node(linux):
    return LoneNode("nftables", "--service-metrics", "--iptables-min-sync-period=0s")


def pods(*numbers, **conditions):
    return [
        endpoint(f"10.244.2.{n}", pod=f"{'canary' if n < 10 else 'web'}-{n}", **conditions)
        for n in numbers
    ]


def change(node, *objects, deleted=()):
    node.rig.deliver(*objects, deleted=deleted)
    node.rig.flows[Family.IPV4].run_pass()
    assert [result.error for _, result in node.rig.syncs if result.error] == []


@with_and_without_affinity
def test_a_groups_share_does_not_depend_on_its_size(node, affinity):
    web = service("web", WEB, extras={"split": "canary-*=75,web-*=25"}, sessionAffinity=affinity)
    change(node, web, endpoints("web", *pods(1, 11, 12, 13), "10.244.2.99"))
    met = Counter(each for n in range(1200) for each in node.endpoints_met(n, WEB, times=1))
    # Six standard deviations either way.
    assert 810 < met.pop("10.244.2.1") < 990
    assert (len(met), all(42 < count < 158 for count in met.values())) == (3, True)


@with_and_without_affinity
def test_a_client_gets_the_endpoint_that_the_plan_gives_its_hash(node, affinity):
    web = service("web", WEB, extras={"balance": "source-hash"}, sessionAffinity=affinity)
    change(node, web, endpoints("web", *pods(*range(1, 200))))
    runs = node.rig.planner.plans[Family.IPV4].services["ns/web"].ports[0].cluster_spread.runs
    for client in range(500):
        hashed = jenkins_hash(parse_address(client_address(client)), 0x6B707079) >> 16
        owner = next(run.endpoint for run in runs if hashed < run.end)
        assert node.endpoints_met(client, WEB, times=2) == {format_address(owner.address)}


def reached(address, port):
    """Where a datagram arrives, if it keeps its port."""
    with (
        socket.socket(type=socket.SOCK_DGRAM) as server,
        socket.socket(type=socket.SOCK_DGRAM) as client,
    ):
        server.setsockopt(socket.IPPROTO_IP, 8, 1)  # IP_PKTINFO
        server.bind(("", port))
        server.settimeout(0.1)
        with suppress(OSError):
            client.sendto(b"?", (address, port))
            return socket.inet_ntoa(server.recvmsg(1, 64)[1][0][2][-4:])
    return None


@with_and_without_affinity
def test_a_range_keeps_its_ports_and_spares_declared_ones_and_the_nodes_own(node, affinity):
    udp = [{"name": "", "protocol": "UDP", "port": 1500}]
    own, external = client_address(7), "198.51.100.1"
    spec = {"externalIPs": [own, external], "sessionAffinity": affinity}
    change(
        node,
        service("web", WEB, extras={"port-ranges": "1000-2000/UDP,65535/UDP"}, **spec),
        endpoints("web", "10.244.2.1"),
        service("other", "10.96.0.2", ports=udp, externalIPs=[external]),
        endpoints("other", "10.244.2.2", ports=udp),
    )
    ports = (999, 1000, 1500, 2000, 2001, 65535)
    web, other = "10.244.2.1", "10.244.2.2"
    assert [reached(WEB, port) for port in ports] == [None, web, web, web, None, web]
    assert [reached(external, port) for port in ports] == [None, web, other, web, None, web]
    assert reached(own, 1000) == own


def test_a_flow_to_a_range_leaves_an_endpoint_that_has_gone(node):
    change(node, service("web", WEB, extras={"port-ranges": "1000-2000/UDP"}))
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        for pod in ("10.244.2.1", "10.244.2.2"):
            change(node, endpoints("web", pod))
            with socket.socket(type=socket.SOCK_DGRAM) as server:
                server.bind((pod, 1234))
                server.settimeout(2)
                client.sendto(b"?", (WEB, 1234))
                assert server.recv(1) == b"?"


def is_open(client, server):
    try:
        client.send(b"?")
        server.send(server.recv(1, socket.MSG_DONTWAIT))
        return client.recv(1) == b"?"
    except BlockingIOError:
        with pytest.raises(ConnectionResetError):
            client.recv(1)
        return False


@pytest.mark.parametrize("successors", [(), (12,)])
@pytest.mark.parametrize("way", [(WEB, 80), (WEB, 8080), ("192.0.2.1", 30080)])
@pytest.mark.parametrize("closes", [True, False])
def test_a_connection_is_reset_once_its_endpoint_has_left(node, closes, way, successors):
    extras = {"close-connections": str(closes), "port-ranges": "8000-8100"}
    web = service("web", WEB, ports=[{"port": 80, "nodePort": 30080}], extras=extras)
    change(node, web, endpoints("web", *pods(11)))
    with socket.create_connection(way, 2) as client, node.server.accept()[0] as server:
        ending = pods(11, ready=False, serving=False, terminating=True)
        change(node, endpoints("web", *ending, *pods(*successors)))
        assert is_open(client, server)
        change(node, endpoints("web", *pods(*successors)))
        assert is_open(client, server) is not closes


def counts(node):
    return {labels[1:]: n for labels, n in node.rig.status.services.count_connections().items()}


def knock(address, times, port=80):
    for _ in range(times):
        with socket.socket() as client:
            client.setblocking(False)
            client.connect_ex((address, port))


def test_each_outcome_is_counted_once_and_outlasts_changes_and_repairs(node):
    ports = [{"name": "", "port": 80, "nodePort": 30080}]
    guarded = {"ingress": ["203.0.113.1"], "loadBalancerSourceRanges": ["198.18.0.0/16"]}
    change(
        node,
        service("web", WEB, ports=ports, extras={"port-ranges": "8000-8100"}, **guarded),
        service("cart", "10.96.0.2", sessionAffinity="ClientIP"),
        service("empty", "10.96.0.3"),
        service("far", "10.96.0.4", internalTrafficPolicy="Local"),
        service("idle", "10.96.0.5"),
        *(endpoints(name, *pods(11)) for name in ("web", "cart", "far", "idle")),
    )
    for times, address in enumerate([WEB, "10.96.0.2", "10.96.0.3", "10.96.0.4", "203.0.113.1"], 1):
        knock(address, times)
    knock("192.0.2.1", 10, port=30080)
    knock(WEB, 6, port=8080)
    expected = {
        ("web", "80", "forwarded"): 11,
        ("cart", "80", "forwarded"): 2,
        ("empty", "80", "no_endpoints"): 3,
        ("far", "80", "no_local_endpoint"): 4,
        ("web", "80", "source_not_allowed"): 5,
        ("web", "TCP-ranges", "forwarded"): 6,
    }
    change(node, endpoints("web", *pods(12, 13)))
    subprocess.run(["nft", "flush chain ip kube-proxy dispatch"], check=True)
    node.rig.run_for(2)
    assert counts(node) == expected
    subprocess.run(["nft", "flush ruleset"], check=True)
    node.rig.run_for(5)
    knock("10.96.0.2", 1)
    change(node, deleted=[service("empty", "10.96.0.3")])
    del expected["empty", "80", "no_endpoints"]
    assert counts(node) == expected | {("cart", "80", "forwarded"): 3}


def test_a_restart_counts_from_zero(node):
    objects = service("web", WEB), endpoints("web", *pods(11))
    for times in (5, 2):
        change(node, *objects)
        knock(WEB, times)
        assert counts(node) == {("web", "80", "forwarded"): times}
        node.restart()
