"""A node whose FORWARD chain drops by default, as Docker leaves it."""

import socket
from contextlib import ExitStack, suppress

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from proxy.net import family_of
from tests.support.daemon_lab import NODE, POD, start

IPVS = pytest.param("ipvs", marks=[pytest.mark.full_kernel, pytest.mark.slow])
OUTSIDER = "203.0.113.9"
SINK, SINK_PORT = "default/pod-1-2", 8125
FAMILIES = {"IPv4": "10.244.1.{}", "IPv6": "fd00:10:244:1::{}"}


def slices(name, host, node=NODE, **options):
    return [
        endpoint_slice(name, [endpoint(form.format(host), node)], family=family, **options)
        for family, form in FAMILIES.items()
    ]


def drop_by_default(lab):
    for program in ("iptables", "ip6tables"):
        lab.nodes[NODE].run(program, "-P", "FORWARD", "DROP")


def add_sink(lab):
    """A Service whose pod never answers, among enough others that the trees branch."""
    ips, outer = ("10.96.0.20", "fd00:10:96::20"), ["198.51.100.1"]
    lab.api.apply(
        service("sink", *ips, protocol="UDP", node_port=30125, externalIPs=outer),
        *slices("sink", 12, port=SINK_PORT, protocol="UDP"),
    )
    for n in range(30, 64):
        ips = f"10.96.0.{n}", f"fd00:10:96::{n}"
        lab.api.apply(service(f"s{n}", *ips, protocol="UDP", node_port=30100 + n))


def arrivals(lab, sent):
    """How many of five datagrams, sent on one socket, reach the sink."""
    family = family_of(sent.address).socket_family
    with ExitStack() as stack:
        sink = stack.enter_context(lab.network.pods[SINK].socket(family, socket.SOCK_DGRAM))
        sink.bind(("", SINK_PORT))
        sink.settimeout(0.2)
        flow = stack.enter_context(lab.flow(sent))
        count = 0
        for _ in range(5):
            flow.send()
            with suppress(TimeoutError):
                count += len(sink.recv(1))
        return count


@pytest.mark.parametrize("mode", ["iptables", IPVS])
def test_a_pod_reaches_itself_and_one_way_datagrams_all_arrive(lab, mode):
    lab.apply(service("placed", "10.96.0.10", "fd00:10:96::10"), *slices("placed", 11))
    lab.apply(service("unplaced", "10.96.0.11"), *slices("unplaced", 11, node=None))
    add_sink(lab)
    start(lab, mode=mode)
    drop_by_default(lab)
    hairpins = [probe(POD, ip, 80) for ip in ("10.96.0.10", "fd00:10:96::10", "10.96.0.11")]
    assert [outcome.verdict for outcome in lab.send_all(hairpins)] == ["delivered"] * 3
    one_way = [
        probe(OUTSIDER, "192.168.0.1", 30125, "UDP"),
        probe("2001:db8::9", "fd00:192:168::1", 30125, "UDP"),
        probe(OUTSIDER, "198.51.100.1", 80, "UDP", via=NODE),
        probe(SINK, "10.96.0.20", 80, "UDP"),
        probe(SINK, "fd00:10:96::20", 80, "UDP"),
    ]
    assert [arrivals(lab, each) for each in one_way] == [5] * len(one_way)


def test_what_others_translate_or_must_judge_is_not_admitted(lab):
    add_sink(lab)
    start(lab, mode="iptables")
    drop_by_default(lab)
    to_sink = f"-j DNAT --to-destination 10.244.1.12:{SINK_PORT}"
    for rule in (
        f"PREROUTING -p udp --dport 7000 {to_sink}",
        "PREROUTING -p udp --dport 7001 -j KUBE-MARK-MASQ",  # as a hostPort plugin may
        f"PREROUTING -p udp --dport 7001 {to_sink}",
    ):
        lab.nodes[NODE].run("iptables", "-t", "nat", "-A", *rule.split())
    assert arrivals(lab, probe(OUTSIDER, "192.168.0.1", 7000, "UDP")) == 0
    assert arrivals(lab, probe(OUTSIDER, "192.168.0.1", 7001, "UDP")) == 1
    # Between two pods, the network plugin's policy decides, even through a Service.
    assert arrivals(lab, probe(POD, "10.96.0.20", 80, "UDP")) == 0


def test_an_upgrade_keeps_connections_and_pins_of_endpoints_that_gain_a_chain(lab):
    pods = [endpoint(f"10.244.1.{host}", NODE) for host in range(11, 16)]
    sticky = service("sticky", "10.96.0.12", node_port=30012, sessionAffinity="ClientIP")
    lab.apply(sticky, endpoint_slice("sticky", pods))
    lab.apply(service("own", "10.96.0.10"), *slices("own", 11))
    clients = [probe(f"203.0.113.{n}", "192.168.0.1", 30012) for n in range(1, 11)]
    hairpin = probe(POD, "10.96.0.10", 80)
    released = start(lab, "released", "iptables")
    chosen = [outcome.destination for outcome in lab.send_all(clients)]
    with lab.stream(hairpin, clients[0]) as stream, lab.flow(hairpin) as flow:
        assert flow.ask().verdict == "delivered"
        released.stop()
        start(lab, mode="iptables")
        stream.wait_for(9)
        assert flow.ask().verdict == "delivered"
    assert stream.failures == []
    assert all(chosen)
    assert [outcome.destination for outcome in lab.send_all(clients)] == chosen
