"""iptables mode on a live node: takeover, repair, privileges, and the rules beyond Services."""

import re
from contextlib import closing

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service, small_cluster
from e2e.lab.waiting import wait_until
from proxy.kernel.iptables.api import FILTER, MANGLE, NAT, SetChain
from proxy.kernel.iptables.linux import LinuxIptables
from proxy.kernel.iptables.programs import Variant
from proxy.net import Family
from tests.support.iptables import contents

NODE = "node-1"
POD = probe("default/pod-1-1", "10.96.0.10", 80)
POD_IPV6 = probe("default/pod-1-1", "fd00:10:96::10", 80)
OUTSIDER = probe("203.0.113.9", "192.168.0.1", 30080)
LOCALHOST = probe(NODE, "127.0.0.1", 30080)
EMPTY = probe("default/pod-1-1", "10.96.0.11", 80)


@pytest.fixture
def lab(make_lab):
    lab = make_lab(small_cluster())
    lab.apply(
        service("web", "10.96.0.10", "fd00:10:96::10", node_port=30080),
        endpoint_slice("web", [endpoint("10.244.2.11", "node-2")]),
        endpoint_slice("web", [endpoint("fd00:10:244:2::11", "node-2")], family="IPv6"),
        service("empty", "10.96.0.11"),
    )
    return lab


def switch_to(lab, program="ours", mode="iptables", **options):
    if NODE in lab.proxies:
        lab.proxies[NODE].stop()
    proxy = lab.start_proxy(NODE, program, mode, **options)
    lab.settle(NODE)
    return proxy


def chains(lab):
    """The chains in use in either family. Endpoints' count as one, as the marker's keeps moving."""
    with lab.nodes[NODE].entered():
        found = [key for family in Family for key in contents(LinuxIptables(Variant.NFT), family)]
    return {(table, re.sub(r"SEP-\w{16}", "SEP-*", name)) for table, name in found}


def verdicts(lab, *probes):
    return [outcome.verdict for outcome in lab.send_all(probes)]


def metric(lab, name):
    lines = lab.http_get(NODE, 10249, "/metrics")[2].splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"kubeproxy_{name}"))


def test_modes_and_programs_replace_each_other_without_a_gap_or_leftovers(lab):
    # Enough that our trees branch, which gives upstream chains of ours to delete.
    for n in range(100, 140):
        lab.apply(service(f"s{n}", f"10.96.0.{n}"))
    switch_to(lab, "upstream")
    upstreams = chains(lab)
    with lab.stream(POD, POD_IPV6, OUTSIDER) as stream, closing(lab.flow(OUTSIDER)) as flow:
        assert flow.ask().verdict == "delivered"
        switch_to(lab)
        wait_until(lambda: not any("CANARY" in name for _, name in chains(lab)), "the takeover")
        ours = chains(lab)
        assert {name[:9] for table, name in ours - upstreams if table == NAT} == {
            "KUBE-SVC-",
            "KUBE-SEP-",
        }
        # Only the marker's endpoints, whose slices name no node, have chains.
        assert {name for _, name in ours if "-SEP-" in name} == {"KUBE-SEP-HAIRPIN", "KUBE-SEP-*"}

        switch_to(lab, "upstream")
        # Upstream deletes none from filter. Nothing leads to ours there any more.
        expected = upstreams | {(table, name) for table, name in ours if table == FILTER}
        wait_until(lambda: chains(lab) == expected, "upstream's chains")

        switch_to(lab, mode="nftables")
        guard = {(FILTER, name) for name in ("INPUT", "OUTPUT", "KUBE-FIREWALL")}
        wait_until(lambda: chains(lab) == guard, "the clean-up")

        switch_to(lab)
        wait_until(lambda: chains(lab) == ours, "our chains")
        run = lab.nodes[NODE].run
        wait_until(lambda: "kube-proxy" not in run("nft", "list", "tables").stdout, "the clean-up")
        stream.wait_for(9)
        assert flow.ask().verdict == "delivered"
    assert stream.failures == []


def test_clients_keep_their_endpoints_across_takeover_and_restart(lab):
    pods = [endpoint(f"10.244.{n}.{m}") for n in (1, 2) for m in (11, 12)]
    sticky = service("sticky", "10.96.0.12", node_port=30012, sessionAffinity="ClientIP")
    lab.apply(sticky, endpoint_slice("sticky", pods))
    clients = [probe(f"203.0.113.{n}", "192.168.0.1", 30012) for n in range(1, 11)]
    switch_to(lab, "upstream")
    chosen = [outcome.destination for outcome in lab.send_all(clients)]
    assert len(set(chosen)) > 1
    for _ in range(2):
        switch_to(lab)
        assert [outcome.destination for outcome in lab.send_all(clients)] == chosen


@pytest.mark.parametrize(
    ("variant", "capabilities"),
    [(Variant.NFT, "+net_admin"), (Variant.LEGACY, "+net_admin,+net_raw")],
)
def test_with_least_privilege_it_serves_and_repairs_each_table(lab, variant, capabilities):
    host = lab.nodes[NODE]
    with host.entered():
        LinuxIptables(variant).commit(Family.IPV4, MANGLE, [SetChain("KUBE-IPTABLES-HINT")])
    proxy = switch_to(lab, prefix=["setpriv", f"--bounding-set=-all,{capabilities}"])
    assert f'variant="{variant}"' in proxy.log
    probes, expected = (POD, LOCALHOST, EMPTY), ["delivered", "delivered", "rejected"]
    assert verdicts(lab, *probes) == expected
    for count, table in enumerate((NAT, FILTER), start=1):
        host.run(f"iptables-{variant}", "--wait", "-t", table, "--flush")
        wait_until(lambda n=count: metric(lab, "sync_proxy_rules_repairs_total") == n, "a repair")
        assert verdicts(lab, *probes) == expected
    assert metric(lab, "iptables_localhost_nodeports_accepted_packets_total") == 3


def test_an_earlier_proxys_rules_go_from_the_other_variant_too(lab):
    with lab.nodes[NODE].entered():
        legacy = LinuxIptables(Variant.LEGACY)
        legacy.commit(Family.IPV4, NAT, [SetChain("KUBE-SERVICES")])
        LinuxIptables(Variant.NFT).commit(Family.IPV4, MANGLE, [SetChain("KUBE-IPTABLES-HINT")])
    switch_to(lab)
    with lab.nodes[NODE].entered():
        wait_until(lambda: not contents(legacy, Family.IPV4), "the clean-up")
    assert verdicts(lab, POD) == ["delivered"]


def test_node_ports_and_health_checks_pass_a_firewall_that_drops_by_default(lab):
    local = {"externalTrafficPolicy": "Local", "healthCheckNodePort": 30999}
    lab.apply(service("lb", "10.96.0.13", node_port=30013, ingress=["198.51.100.1"], **local))
    switch_to(lab)
    assert lab.send(OUTSIDER).verdict == "delivered"
    run = lab.nodes[NODE].run
    run("iptables", "-P", "FORWARD", "DROP")
    run("iptables", "-A", "INPUT", "-i", "eth0", "-p", "tcp", "-j", "DROP")
    assert verdicts(lab, OUTSIDER, POD) == ["delivered", "dropped"]
    assert lab.http_get("node-2", 30999, address="192.168.0.1")[0] == 503


@pytest.mark.parametrize(
    ("family", "pods", "service_ips"),
    [("IPv4", "10.244.1.", "10.96.0."), ("IPv6", "fd00:10:244:1::", "fd00:10:96::")],
)
def test_among_many_endpoints_only_a_pod_that_reaches_itself_is_masqueraded(
    lab, family, pods, service_ips
):
    # The tree holds the endpoints that are said to be on other nodes.
    crowd = [endpoint(f"{pods}{n}", "node-2") for n in range(2, 100)]
    lab.apply(
        service("crowd", f"{service_ips}20"),
        endpoint_slice("crowd", crowd, family=family),
        service("one", f"{service_ips}21"),
        endpoint_slice("one", [endpoint(f"{pods}11", "node-2")], family=family),
    )
    switch_to(lab)
    assert any(name.startswith("KUBE-SVC-H-") for _, name in chains(lab))
    itself, neighbour = lab.send_all(
        [probe(f"default/pod-1-{n}", f"{service_ips}21", 80) for n in (1, 2)]
    )
    assert (itself.verdict, itself.source) == ("delivered", f"{pods}1")
    assert (neighbour.verdict, neighbour.source) == ("delivered", f"{pods}12")


@pytest.mark.parametrize("mode", ["iptables", "nftables"])
def test_an_endpoint_may_have_its_frontends_own_address_and_port(lab, mode):
    """Linux doesn't count a translation that changes nothing, so the filter chains see these."""
    ingress, local = ["192.168.0.2"], {"externalTrafficPolicy": "Local"}
    ranges = {"loadBalancerSourceRanges": ["203.0.113.9/32"]}
    for n, (name, spec) in enumerate({"local": local, "ranges": ranges}.items()):
        port, pool = 443 + n, [endpoint("192.168.0.2", "node-2")]
        lab.apply(
            service(name, f"10.96.0.2{n}", port=port, ingress=ingress, **spec),
            endpoint_slice(name, pool, port=port),
        )
    lab.start_proxies("ours", mode)
    senders = (NODE, 443), ("default/pod-1-1", 443), ("203.0.113.9", 444), ("203.0.113.8", 444)
    probes = [probe(sender, "192.168.0.2", port) for sender, port in senders]
    assert verdicts(lab, *probes) == ["delivered", "delivered", "delivered", "dropped"]
