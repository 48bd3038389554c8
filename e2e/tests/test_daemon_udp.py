"""UDP clients that keep one socket, and so one tracked flow."""

import os
import signal
import subprocess
from contextlib import contextmanager
from itertools import product

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.waiting import wait_until
from proxy.backends import modes_of
from tests.support.daemon_lab import NODE, POD, metric, start

CLIENTS = (
    probe(POD, "10.96.0.53", 53, "UDP"),
    probe(POD, "fd00:10:96::53", 53, "UDP"),
    probe("203.0.113.9", "192.168.0.1", 30053, "UDP"),
)
DNS = service("dns", "10.96.0.53", "fd00:10:96::53", port=53, protocol="UDP", node_port=30053)
# Like a CNI's masquerade rule, it keeps flows tracked and translated whatever the proxy's rules.
OTHER_NAT = """
table inet cni {
    chain post { type nat hook postrouting priority 110; ip daddr 192.0.2.1 masquerade; }
}
"""
# On a slow machine, flows would otherwise expire while a proxy starts.
LASTING_FLOWS = ["--conntrack-udp-timeout=1h", "--conntrack-udp-timeout-stream=1h"]
HOST_PORT = """
table ip host-port {
    chain pre { type nat hook prerouting priority -90; udp dport 5353 dnat to 10.244.1.12:8080; }
}
"""


def slices(*hosts):
    """Endpoints on the other node, in both families."""
    forms = {"IPv4": "10.244.2.{}", "IPv6": "fd00:10:244:2::{}"}
    return [
        endpoint_slice(
            "dns", [endpoint(form.format(host)) for host in hosts], protocol="UDP", family=family
        )
        for family, form in forms.items()
    ]


def at(host):
    return [f"10.244.2.{host}:8080", f"[fd00:10:244:2::{host}]:8080", f"10.244.2.{host}:8080"]


def wait_for_first_passes(lab):
    passes = "conntrack_reconciler_sync_duration_seconds_count"
    wait_until(lambda: metric(lab, passes) >= 2, "both families' flows to be checked")


@pytest.fixture
def reached(lab):
    """Sends on the same three sockets each time, and gives the endpoints that answered."""
    lab.nodes[NODE].run("nft", "-f", "-", stdin=OTHER_NAT)
    flows = [lab.flow(client) for client in CLIENTS]
    yield lambda: [flow.ask().destination for flow in flows]
    for flow in flows:
        flow.close()


@pytest.mark.parametrize("is_deleted", [False, True], ids=["scaled to zero", "deleted"])
def test_a_flow_stops_reaching_a_pod_that_has_left(lab, reached, is_deleted):
    lab.apply(DNS, *slices(11))
    start(lab)
    assert reached() == at(11)
    if is_deleted:
        lab.api.delete("Service", "default/dns")
    else:
        lab.apply(*slices())
    wait_until(lambda: reached() == [None] * 3, "the flows to end")


def successions():
    modes = modes_of("linux")
    for program, old, new in product(("ours", "released", "upstream"), modes, modes):
        marks = [pytest.mark.full_kernel] if "ipvs" in (old, new) else []
        if marks or (program == "ours") == (old == new):
            marks.append(pytest.mark.slow)
        if program == "ours" or old == new:
            yield pytest.param(program, old, new, marks=marks)


@pytest.mark.parametrize(("program", "old_mode", "new_mode"), list(successions()))
def test_flows_end_if_their_service_was_deleted_while_no_proxy_ran(
    lab, reached, program, old_mode, new_mode
):
    lab.apply(DNS, *slices(11))
    # Another program's translation, which no proxy's rules show, to a pod that listens.
    pod = endpoint_slice("other", [endpoint("10.244.1.12")], protocol="UDP")
    lab.apply(service("other", "10.96.0.54", protocol="UDP"), pod)
    lab.nodes[NODE].run("nft", "-f", "-", stdin=HOST_PORT)
    old = start(lab, program, old_mode, LASTING_FLOWS)
    with lab.flow(probe("203.0.113.9", "192.168.0.1", 5353, "UDP")) as others:
        assert others.ask().destination == "10.244.1.12:8080"
        lab.nodes[NODE].run("nft", "flush table ip host-port")  # so only its flow keeps it going
        assert reached() == at(11)
        old.stop()
        lab.api.delete("Service", "default/dns")
        assert reached() == at(11)
        start(lab, mode=new_mode, flags=LASTING_FLOWS)
        wait_until(lambda: reached() == [None] * 3, "the flows to end")
        assert others.ask().destination == "10.244.1.12:8080"


def test_a_client_that_started_before_its_service_is_served(lab, reached):
    start(lab)
    assert reached() == [None] * 3
    lab.apply(DNS)
    lab.settle()
    assert reached() == [None] * 3
    lab.apply(*slices(11))
    wait_until(lambda: reached() == at(11), "the flows to be served")


def test_a_client_that_started_between_a_flush_and_its_repair_is_served(lab, reached):
    lab.apply(DNS, *slices(11))
    proxy = start(lab)
    wait_for_first_passes(lab)
    os.kill(proxy.pid, signal.SIGSTOP)
    lab.nodes[NODE].run("nft", "-f", "-", stdin=f"flush ruleset\n{OTHER_NAT}")
    assert reached() == [None] * 3
    os.kill(proxy.pid, signal.SIGCONT)
    wait_until(lambda: reached() == at(11), "the flows to be served")


def test_a_restart_keeps_healthy_flows_and_affinity(lab, reached):
    sticky = service("sticky", "10.96.0.11", sessionAffinity="ClientIP")
    pool = endpoint_slice("sticky", [endpoint(f"10.244.2.{host}") for host in range(20, 40)])
    visits = [probe(f"203.0.113.{n}", "10.96.0.11", 80, via=NODE) for n in range(1, 6)]
    lab.apply(DNS, *slices(11), sticky, pool)
    proxy = start(lab)
    assert reached() == at(11)
    # A flow that was deleted would now be unlikely to find the same pod again.
    lab.apply(*slices(*range(11, 20)))
    lab.settle()
    pinned = [outcome.destination for outcome in lab.send_all(visits)]

    proxy.restart()
    lab.settle()
    wait_for_first_passes(lab)
    assert metric(lab, "conntrack_reconciler_deleted_entries_total") == 0
    assert reached() == at(11)
    assert all(pinned)
    assert [outcome.destination for outcome in lab.send_all(visits)] == pinned


@contextmanager
def table_held_by_another_program(lab):
    """The kernel refuses every write to a table that a living process owns."""
    with lab.nodes[NODE].entered():
        nft = subprocess.Popen(["nft", "-i"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with nft:
        nft.stdin.write(b"delete table ip kube-proxy; add table ip kube-proxy { flags owner; }\n")
        nft.stdin.flush()
        yield


def test_flows_are_cleared_by_the_retry_of_a_failed_sync(lab, reached):
    lab.apply(DNS, *slices(11))
    proxy = start(lab, flags=["--iptables-sync-period=1s"])
    assert reached() == at(11)
    with table_held_by_another_program(lab):
        proxy.wait_for_log("Sync failed")
        lab.apply(*slices(12))
        only_ipv6_moved = [at(11)[0], at(12)[1], at(11)[2]]
        wait_until(lambda: reached() == only_ipv6_moved, "the other family to carry on")
        proxy.wait_until(lambda: lab.http_get(NODE, 10256, "/livez")[0] == 503, "ill health")
    wait_until(lambda: reached() == at(12), "the flows to move")
    assert lab.http_get(NODE, 10256, "/livez")[0] == 200
