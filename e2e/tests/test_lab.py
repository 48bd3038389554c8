"""The lab itself, shown to work with upstream's proxy, so that it can judge ours."""

import itertools

import pytest

from e2e.lab import bulk, probing
from e2e.lab.echo import open_socket
from e2e.lab.network import Network
from e2e.lab.objects import endpoint, endpoint_slice, probe, service, small_cluster
from e2e.lab.waiting import scaled
from proxy.net import Family, Transport, parse_address

POD = "default/pod-1-1"
LOSE_THE_FIRST_COOKIE_ACK = """
table inet test {
    chain input {
        type filter hook input priority 0
        sctp chunk cookie-ack exists numgen inc mod 1000 == 0 counter drop
    }
}
"""


def ending(outcome):
    return outcome.verdict, outcome.destination, outcome.source


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_each_verdict_is_told_apart(lab, protocol):
    ips = {"IPv4": "10.244.2.11", "IPv6": "fd00:10:244:2::11"}
    lab.apply(
        service(
            "web",
            "10.96.0.10",
            "fd00:10:96::10",
            protocol=protocol,
            node_port=30080,
            externalTrafficPolicy="Local",
        ),
        service("empty", "10.96.0.11", "fd00:10:96::11", protocol=protocol),
        *(
            endpoint_slice("web", [endpoint(ip, "node-2")], protocol=protocol, family=family)
            for family, ip in ips.items()
        ),
    )
    lab.start_proxies("upstream")
    v4, v6 = "10.244.2.11:8080", "[fd00:10:244:2::11]:8080"
    cases = {
        (POD, "10.96.0.10", 80, None): ("delivered", v4, "10.244.1.11"),
        (POD, "fd00:10:96::10", 80, None): ("delivered", v6, "fd00:10:244:1::11"),
        ("default/pod-2-1", "10.96.0.10", 80, None): ("delivered", v4, "10.244.2.1"),
        ("default/pod-2-2", "fd00:10:96::10", 80, None): ("delivered", v6, "fd00:10:244:2::12"),
        ("203.0.113.9", "10.96.0.10", 80, "node-1"): ("delivered", v4, "192.168.0.1"),
        ("203.0.113.9", "10.96.0.10", 80, "node-2"): ("delivered", v4, "10.244.2.1"),
        ("2001:db8::9", "fd00:10:96::10", 80, "node-1"): ("delivered", v6, "fd00:192:168::1"),
        ("203.0.113.9", "192.168.0.2", 30080, None): ("delivered", v4, "203.0.113.9"),
        (POD, "10.244.2.12", 99, None): ("delivered", "10.244.2.12:99", "10.244.1.11"),
        ("203.0.113.9", "192.168.0.1", 30080, None): ("dropped", None, None),
        ("2001:db8::9", "fd00:192:168::1", 30080, None): ("dropped", None, None),
        (POD, "10.96.0.11", 80, None): ("rejected", None, None),
        (POD, "fd00:10:96::11", 80, None): ("rejected", None, None),
        ("node-1", "10.96.0.11", 80, None): ("rejected", None, None),
        ("node-1", "fd00:10:96::11", 80, None): ("rejected", None, None),
        (POD, "198.51.100.1", 80, None): ("unreachable", None, None),
        ("2001:db8::9", "2001:db8:1::1", 80, "node-2"): ("unreachable", None, None),
    }
    probes = [probe(who, ip, port, protocol, via) for who, ip, port, via in cases]
    assert dict(zip(cases, map(ending, lab.send_all(probes)), strict=True)) == cases
    # A burst meets no rate limit and no full queue.
    assert list(map(ending, lab.send_all(probes * 50))) == list(cases.values()) * 50


@pytest.mark.full_kernel
def test_a_slow_sctp_handshake_is_not_taken_for_a_drop(lab):
    client, server = lab.network.pods[POD], lab.network.pods["default/pod-2-1"]
    open_socket(client, Family.IPV4, Transport.SCTP).close()  # loads SCTP, with its sysctls
    client.run("nft", "-f", "-", stdin=LOSE_THE_FIRST_COOKIE_ACK)
    client.set_sysctls({"sctp/rto_initial": round(scaled(50))})
    # An answer that came before the handshake's end would not be sent again in time.
    server.set_sysctls({"sctp/rto_initial": 60_000, "sctp/rto_min": 60_000})
    with lab.flow(probe(POD, "10.244.2.11", 99, "SCTP")) as flow:
        for _ in range(2):
            assert ending(flow.ask(patience=2)) == ("delivered", "10.244.2.11:99", "10.244.1.11")
    assert "counter packets 1 " in client.run("nft", "list", "ruleset").stdout


def test_objects_loaded_in_bulk_are_served_and_can_be_edited(lab):
    names = {f"web-{n}": f"10.96.1.{n}" for n in range(1, 6)}
    slices = [endpoint_slice(name, [endpoint("10.244.2.11")]) for name in names]
    bulk.load(lab.control_plane, [*(service(*each) for each in names.items()), *slices])
    lab.network.serve(parse_address("10.244.2.11"), 8080)
    lab.apply(endpoint_slice("web-5", [endpoint("10.244.2.12")]))
    lab.start_proxies("upstream")
    outcomes = lab.send_all(probe(POD, ip, 80) for ip in names.values())
    reached = [outcome.destination for outcome in outcomes]
    assert reached == ["10.244.2.11:8080"] * 4 + ["10.244.2.12:8080"]


def test_a_stream_counts_failures_and_a_flow_keeps_its_socket(lab):
    lab.apply(service("web", "10.96.0.10"), endpoint_slice("web", [endpoint("10.244.2.11")]))
    lab.start_proxies("upstream")
    web = probe(POD, "10.96.0.10", 80)
    with lab.stream(web) as stream, lab.flow(web) as flow:
        assert flow.ask().verdict == "delivered"
        stream.wait_for(20)
        assert not stream.failures
        lab.apply(endpoint_slice("web", []))
        lab.settle()
        stream.wait_for(2)
        assert flow.ask().verdict == "delivered"
    assert stream.failures[-1][2].verdict == "rejected"


def test_a_probe_passes_over_the_port_of_a_flow_that_is_still_open(lab, monkeypatch):
    monkeypatch.setattr(probing, "_source_ports", itertools.cycle(range(33000, 33003)))
    to_pod = probe(POD, "10.244.2.11", 80)
    with lab.flow(to_pod) as flow:
        assert flow.ask().verdict == "delivered"
        assert [lab.send(to_pod).verdict for _ in range(4)] == ["delivered"] * 4


def test_a_partitioned_proxy_has_not_caught_up_until_it_is_healed(lab):
    lab.start_proxies("upstream")
    lab.partition("node-1")
    lab.settle("node-2")
    with pytest.raises(TimeoutError, match="proxy on node-1"):
        lab.settle("node-1", timeout=0.3)
    lab.heal("node-1")
    lab.settle()


def test_the_lab_refuses_to_start_outside_its_sandbox(monkeypatch):
    monkeypatch.delenv("LAB_OUTER_NETWORK")
    with pytest.raises(RuntimeError, match="only in its sandbox"):
        Network(small_cluster())
