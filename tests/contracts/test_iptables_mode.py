"""The backend against the fake and both real variants: what it writes, mends and removes."""

import subprocess
from pathlib import Path

import pytest

from fakes.kernel import FakeKernel
from proxy.backends.iptables import MODE
from proxy.kernel.iptables.api import FILTER, NAT, PrependRule, SetChain, SetPolicy
from proxy.kernel.iptables.linux import LinuxIptables
from proxy.kernel.iptables.parser import parse_save
from proxy.kernel.iptables.programs import Variant
from proxy.kernel.iptables.rules import Verdict
from proxy.net import Cidr, Family
from proxy.settings import DetectLocal, Settings
from simulator.walk.engines.iptables import listings
from tests.support.iptables import VARIANTS, chain, contents, kernel_of_variant, load, rule
from tests.support.planning import changes, endpoints, every_feature, planner, service

V4 = Family.IPV4
OTHERS = """
*nat
:DOCKER - [0:0]
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A DOCKER -i docker0 -j RETURN
COMMIT
*mangle
:KUBE-KUBELET-CANARY - [0:0]
COMMIT
"""
EARLIER_PROXIES = """
*nat
:KUBE-SERVICES - [0:0]
:KUBE-NODE-PORT - [0:0]
:KUBE-LOAD-BALANCER - [0:0]
:KUBE-SVC-AAAAAAAAAAAAAAAA - [0:0]
:KUBE-SEP-AAAAAAAAAAAAAAAA - [0:0]
-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A KUBE-SERVICES -j KUBE-NODE-PORT
-A KUBE-SERVICES -j KUBE-SVC-AAAAAAAAAAAAAAAA
-A KUBE-SVC-AAAAAAAAAAAAAAAA -j KUBE-SEP-AAAAAAAAAAAAAAAA
COMMIT
*filter
:KUBE-IPVS-FILTER - [0:0]
:KUBE-PROXY-FIREWALL - [0:0]
-A INPUT -m comment --comment "kubernetes ipvs access filter" -j KUBE-IPVS-FILTER
-A INPUT -m comment --comment "kube-proxy firewall rules" -j KUBE-PROXY-FIREWALL
COMMIT
*mangle
:KUBE-PROXY-CANARY - [0:0]
COMMIT
"""


@pytest.fixture(params=VARIANTS)
def kernel(request):
    return kernel_of_variant(request)


def planned(*objects, **settings):
    return planner(*objects, capabilities=MODE.capabilities, **settings)


def start(kernel, plan):
    backend = MODE.create(kernel, plan.node.family, Settings())
    assert backend.reconcile(plan)
    return backend


def is_settled(kernel, plan):
    backend = MODE.create(kernel, plan.node.family, Settings())
    surveyed, differed = backend.survey(plan)(kernel), backend.reconcile(plan)
    assert bool(surveyed) == differed
    return not differed


def simple_plan():
    objects = service("web", "10.96.0.1"), endpoints("web", "10.244.1.1")
    return planned(*objects, localhost_node_ports=False).plans[V4]


@pytest.mark.parametrize("family", Family)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"masquerade_all": True, "masquerade_bit": 31, "node_ports_on_primary": True},
        {"detect_local": DetectLocal.INTERFACE_NAME_PREFIX, "pod_interface": "veth"},
        {"cluster_cidrs": (Cidr.parse("0.0.0.0/0"), Cidr.parse("::/0"))},
    ],
    ids=["default", "masquerade all", "interfaces", "everything is a pod"],
)
def test_a_restart_finds_nothing_to_write(kernel, family, settings):
    MODE.check_support(kernel, family, Settings())
    plan = planned(*every_feature(), **settings).plans[family]
    start(kernel, plan)
    assert is_settled(kernel, plan)


@pytest.mark.parametrize(
    ("family", "services", "pods", "balancer"),
    [
        (V4, "10.96.0.", "10.244.1.", "203.0.113.1"),
        (Family.IPV6, "fd00:10:96::", "fd00:10:244:1::", "2001:db8:1b::1"),
    ],
    ids=["IPv4", "IPv6"],
)
def test_trees_grow_and_shrink_to_what_a_fresh_start_writes(
    kernel, family, services, pods, balancer
):
    objects = []
    for n in range(1, 120):
        ports = [{"port": 1000 + n, "nodePort": 30000 + n}]
        objects.append(service(f"s{n}", f"{services}{n}", ports=ports, ingress=[balancer]))
        objects += [endpoints(f"s{n}", f"{pods}{n}", family=family.value)] if n % 2 else []
    live = planned()
    backend = start(kernel, live.plans[family])
    empty = contents(kernel.iptables, family)
    for change in (changes(*objects), changes(deleted=objects[40:]), changes(deleted=objects)):
        backend.apply(live.plans[family], live.update(change).changed[family])
        assert is_settled(kernel, live.plans[family])
    assert contents(kernel.iptables, family) == empty


def test_taking_over_removes_other_proxies_chains_and_no_one_elses(kernel):
    load(kernel.iptables, OTHERS)
    others = contents(kernel.iptables)
    start(kernel, simple_plan())
    fresh = contents(kernel.iptables)
    assert MODE.clean_up(kernel, V4, Settings(), None) == []
    assert contents(kernel.iptables) == others

    load(kernel.iptables, EARLIER_PROXIES)
    load(kernel.iptables, OTHERS.replace("COMMIT", "-A OUTPUT -j KUBE-SERVICES\nCOMMIT", 1))
    start(kernel, simple_plan())
    assert contents(kernel.iptables) == fresh


def test_jumps_stay_behind_a_plugin_that_put_itself_first(kernel):
    start(kernel, simple_plan())
    kernel.iptables.commit(V4, FILTER, [SetChain("CNI"), PrependRule("FORWARD", rule("-j CNI"))])
    assert is_settled(kernel, simple_plan())


@pytest.mark.parametrize("table", [NAT, FILTER])
@pytest.mark.parametrize("polls_before", [0, 3, 20])
def test_a_flush_is_noticed_at_the_next_poll(kernel, table, polls_before):
    backend = start(kernel, simple_plan())
    whole = contents(kernel.iptables)
    assert not any(backend.has_drifted() for _ in range(polls_before))
    names = kernel.iptables.read(V4, table).chains
    kernel.iptables.commit(V4, table, [SetChain(name) for name in names])
    assert backend.has_drifted()
    assert backend.reconcile(simple_plan())
    assert contents(kernel.iptables) == whole
    assert not backend.has_drifted()


def test_an_edit_of_a_top_level_chain_is_noticed_within_a_sync_period(kernel):
    backend = start(kernel, simple_plan())
    assert not any(backend.has_drifted() for _ in range(12))
    kernel.iptables.commit(V4, NAT, [chain("KUBE-POSTROUTING", "-j RETURN")])
    backend.tidy()
    assert any(backend.has_drifted() for _ in range(12))


def test_clean_up_keeps_the_guard_that_route_localnet_needs(kernel):
    start(kernel, planned().plans[V4])
    MODE.clean_up(kernel, V4, Settings(), None)
    assert {name for _, name in contents(kernel.iptables)} == {"INPUT", "OUTPUT", "KUBE-FIREWALL"}


def test_forwarding_survives_a_move_to_nftables_under_a_policy_of_drop(kernel):
    start(kernel, simple_plan())
    kernel.iptables.commit(V4, FILTER, [SetPolicy("FORWARD", Verdict.DROP)])
    [warning] = MODE.clean_up(kernel, V4, Settings(), "nftables")
    assert "KUBE-FORWARD" in warning
    assert set(contents(kernel.iptables)) == {(FILTER, "FORWARD"), (FILTER, "KUBE-FORWARD")}
    assert MODE.clean_up(kernel, V4, Settings(), None) == []
    assert contents(kernel.iptables) == {}


def test_clean_up_empties_a_chain_that_a_plugin_still_uses(kernel):
    start(kernel, simple_plan())
    kernel.iptables.commit(V4, NAT, [chain("CNI-HOSTPORT", "-j KUBE-MARK-MASQ")])
    [warning] = MODE.clean_up(kernel, V4, Settings(), None)
    assert "KUBE-MARK-MASQ" in warning
    assert contents(kernel.iptables) == {
        (NAT, "CNI-HOSTPORT"): (rule("-j KUBE-MARK-MASQ"),),
        (NAT, "KUBE-MARK-MASQ"): (),
    }


@pytest.mark.root
@pytest.mark.parametrize("variant", Variant)
def test_the_simulators_listing_loads_into_a_fresh_host(linux, variant):
    fake = FakeKernel()
    for plan in planned(*every_feature()).plans.values():
        start(fake, plan)
    for family, listing in zip(Family, listings(fake), strict=True):
        tool = listing.tool.replace("-", f"-{variant}-")
        subprocess.run([tool], input=listing.text, text=True, check=True)
        loaded = {name: LinuxIptables(variant).read(family, name) for name in (NAT, FILTER)}
        assert loaded == parse_save(listing.text).tables
        assert loaded[NAT].chains.keys() == fake.iptables.read(family, NAT).chains.keys()


@pytest.mark.root
def test_clean_up_covers_both_variants(linux):
    for each in linux.iptables.variants():
        load(each, EARLIER_PROXIES)
    MODE.clean_up(linux, V4, Settings(), "nftables")
    assert [contents(each) for each in linux.iptables.variants()] == [{}, {}]


@pytest.mark.root
def test_a_chain_that_only_nft_can_read_stops_nothing(linux):
    linux.iptables = LinuxIptables(Variant.NFT)
    load(linux.iptables, EARLIER_PROXIES)
    native = "add chain ip filter vpn; add rule ip filter vpn ct state new accept"
    subprocess.run(["nft", native], check=True)
    backend = start(linux, simple_plan())
    assert not any(backend.has_drifted() for _ in range(12))
    backend.reconcile(simple_plan())
    assert len(linux.iptables.read_chain(V4, FILTER, "FORWARD")) == 4
    MODE.clean_up(linux, V4, Settings(), "nftables")
    assert set(contents(linux.iptables)) == {(FILTER, "vpn")}


@pytest.mark.root
def test_a_chain_that_only_nft_can_read_doesnt_multiply_the_localnet_guard(linux):
    linux.iptables = LinuxIptables(Variant.NFT)
    subprocess.run(["nft", "table ip filter { chain vpn { ct state new accept; }; }"], check=True)
    plan = planned().plans[V4]
    start(linux, plan).reconcile(plan)
    assert len(linux.iptables.read_chain(V4, FILTER, "KUBE-FIREWALL")) == 1


@pytest.mark.root
def test_clean_up_is_quiet_about_built_in_chains_that_only_nft_can_read(linux):
    hooked = "chain INPUT { type filter hook input priority 0; ct state new accept; }"
    subprocess.run(["nft", f"table ip filter {{ {hooked}; }}"], check=True)
    assert MODE.clean_up(linux, V4, Settings(), "nftables") == []


@pytest.mark.parametrize("kernel", VARIANTS[1:], indirect=True)
def test_the_kernel_remembers_clients_while_their_pool_is_rewritten(kernel):
    sticky = service("web", "10.96.0.1", sessionAffinity="ClientIP")
    live = planned(sticky, endpoints("web", "10.244.1.1"))
    backend = start(kernel, live.plans[V4])
    [clients] = Path("/proc/thread-self/net/xt_recent").iterdir()
    clients.write_text("+192.0.2.9")
    update = live.update(changes(endpoints("web", "10.244.1.1", "10.244.1.2")))
    backend.apply(live.plans[V4], update.changed[V4])
    assert "src=192.0.2.9" in clients.read_text()
