"""The backend against the fake and the real kernel: what it writes, mends and removes."""

import subprocess
from contextlib import suppress

import pytest
from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.backends.api import UnsupportedError
from proxy.backends.ipvs import MODE
from proxy.kernel.ipset.api import Entry, SetSpec, SetType
from proxy.kernel.iptables.api import FILTER, NAT, SetChain
from proxy.kernel.ipvs.api import Change, Listener, RealServer, Timeouts, Verb, VirtualServer
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Cidr, Family, Transport, parse_address
from proxy.settings import DetectLocal, IpvsSettings, Settings
from simulator.walk.engines import engines_of
from tests.support.iptables import chain
from tests.support.ipvs import Proxy, bound, state, weights, with_loopback
from tests.support.planning import endpoints, every_feature, service

V4, V6 = Family
# Emulated, each test spends seconds in iptables programs.
REAL = [pytest.mark.root, pytest.mark.full_kernel, pytest.mark.slow]
WEB = service("web", "10.96.0.1"), endpoints("web", "10.244.1.1")
LISTENER = Listener(parse_address("10.96.0.1"), Transport.TCP, 80)
POD = RealServer(LISTENER, parse_address("10.244.1.1"), 8080)
DAMAGE = {
    "virtual server": lambda k: k.ipvs.apply([Change(Verb.DELETE, VirtualServer(LISTENER, "rr"))]),
    "scheduler": lambda k: k.ipvs.apply([Change(Verb.EDIT, VirtualServer(LISTENER, "lc"))]),
    "weight": lambda k: k.ipvs.apply([Change(Verb.EDIT, replace(POD, weight=0))]),
    "stranger": lambda k: k.ipvs.apply([Change(Verb.ADD, replace(POD, port=1))]),
    "device": lambda k: k.links.delete(IPVS_DEVICE),
    "address": lambda k: k.links.unbind(IPVS_DEVICE, [LISTENER.address]),
    "set entry": lambda k: k.ipsets.remove("KUBE-BOUND", [Entry(LISTENER.address)]),
    "chain": lambda k: k.iptables.commit(V4, NAT, [SetChain("PREROUTING")]),
}


@pytest.fixture(params=["fake", pytest.param("linux", marks=REAL)])
def kernel(request):
    is_fake = request.param == "fake"
    return FakeKernel() if is_fake else with_loopback(request.getfixturevalue("linux"))


def add_foreign_server(kernel, address):
    listener = replace(LISTENER, address=parse_address(address))
    servers = VirtualServer(listener, "lc"), replace(POD, listener=listener, weight=5)
    kernel.ipvs.apply(Change(Verb.ADD, server) for server in servers)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (V4, {"detect_local": DetectLocal.INTERFACE_NAME_PREFIX, "pod_interface": "veth"}),
        (V6, {"ipvs": {"scheduler": "mh"}}),
        (V4, {"cluster_cidrs": (Cidr.parse("0.0.0.0/0"),)}),
    ],
    ids=["IPv4", "IPv6", "everything is a pod"],
)
def test_a_restart_finds_nothing_to_change(kernel, family, settings):
    assert Proxy(kernel, *every_feature(), family=family, **settings).differed
    assert not Proxy(kernel, *every_feature(), family=family, **settings).differed


def test_each_kind_of_damage_is_noticed_and_mended(kernel):
    proxy = Proxy(kernel, *WEB)
    intact = state(kernel)
    assert not proxy.backend.has_drifted()
    for name, damage in DAMAGE.items():
        damage(kernel)
        assert any(proxy.backend.has_drifted() for _ in range(8)), name
        with suppress(OSError):  # which an audit takes for a fault too
            assert proxy.backend.survey(proxy.plan)(kernel), name
        assert proxy.backend.reconcile(proxy.plan), name
        assert not proxy.backend.survey(proxy.plan)(kernel), name
        assert not proxy.backend.has_drifted(), name
        assert weights(kernel) == intact["real servers"], name
    assert state(kernel) == intact


def test_a_shared_address_stays_bound_until_its_last_service_goes(kernel):
    first = service("first", "10.96.0.1", externalIPs=["198.51.100.1"])
    second = service("second", "10.96.0.2", externalIPs=["198.51.100.1"], ports=[{"port": 81}])
    proxy = Proxy(kernel, first, second)
    proxy.change(deleted=[first])
    assert bound(kernel) == {"10.96.0.2", "198.51.100.1"}
    assert weights(kernel).keys() == {"10.96.0.2:81/TCP", "198.51.100.1:81/TCP"}
    proxy.change(deleted=[second])
    assert (bound(kernel), weights(kernel)) == (set(), {})


def test_foreign_servers_go_unless_they_are_excluded(kernel):
    add_foreign_server(kernel, "203.0.113.1")
    add_foreign_server(kernel, "198.51.100.1")
    kernel.links.add_dummy(IPVS_DEVICE)
    kernel.links.bind(IPVS_DEVICE, [parse_address("10.96.9.9")])
    spared = {"203.0.113.1:80/TCP": {"10.244.1.1:8080": 5}}
    proxy = Proxy(kernel, *WEB, ipvs={"exclude_cidrs": (Cidr.parse("203.0.113.0/24"),)})
    assert weights(kernel) == spared | {"10.96.0.1:80/TCP": {"10.244.1.1:8080": 1}}
    assert bound(kernel) == {"10.96.0.1"}
    assert MODE.clean_up(kernel, V4, proxy.settings, None) == []
    assert weights(kernel) == spared


def test_our_own_servers_go_even_if_they_are_excluded(kernel):
    add_foreign_server(kernel, "10.96.9.9")
    spared = weights(kernel)
    excluding = {"ipvs": {"exclude_cidrs": (Cidr.parse("10.96.0.0/12"),)}}
    Proxy(kernel, *WEB, **excluding)
    Proxy(kernel, **excluding)
    assert weights(kernel) == spared
    MODE.clean_up(kernel, V4, Proxy(kernel, *WEB, **excluding).settings, None)
    assert weights(kernel) == spared


def test_without_the_device_clean_up_deletes_only_our_own_servers(kernel):
    Proxy(kernel, *WEB)
    add_foreign_server(kernel, "198.51.100.1")
    kernel.links.delete(IPVS_DEVICE)
    MODE.clean_up(kernel, V4, Settings(), None)
    assert weights(kernel).keys() == {"198.51.100.1:80/TCP"}


def test_clean_up_leaves_nothing_and_takes_one_family_at_a_time(kernel):
    Proxy(kernel, *every_feature(), family=V6)
    only_v6 = state(kernel)
    Proxy(kernel, *every_feature(), family=V4)
    kernel.ipsets.create(SetSpec("KUBE-CLUSTER-IP", SetType.IP_PORT, V4))
    assert MODE.clean_up(kernel, V4, Settings(), "nftables") == []
    assert state(kernel) == only_v6
    kernel.ipsets.create(SetSpec("KUBE-6-LOAD-BALANCER-SOURCE-CID", SetType.IP_PORT_NET, V6))
    assert MODE.clean_up(kernel, V6, Settings(), None) == []
    assert state(kernel) == {}


def test_clean_up_spares_the_servers_of_a_node_that_never_ran_this_mode(kernel):
    add_foreign_server(kernel, "198.51.100.1")
    kernel.ipsets.create(SetSpec("KUBE-DST-POLICY", SetType.IP, V4))
    before = state(kernel)
    assert MODE.clean_up(kernel, V4, Settings(), None) == []
    assert state(kernel) == before


def test_a_set_that_another_programs_rule_uses_is_kept_with_a_warning(kernel):
    kernel.ipsets.create(SetSpec("KUBE-CLUSTER-IP", SetType.IP_PORT, V4))
    theirs = chain("FIREWALL", "-m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT")
    kernel.iptables.commit(V4, FILTER, [theirs])
    [warning] = MODE.clean_up(kernel, V4, Settings(), "iptables")
    assert "KUBE-CLUSTER-IP" in warning
    assert kernel.ipsets.names() == ["KUBE-CLUSTER-IP"]


def test_timeouts_are_set(kernel):
    Proxy(kernel, ipvs={"tcp_timeout": 7200, "udp_timeout": 10})
    assert kernel.ipvs.timeouts() == Timeouts(7200, 120, 10)


def test_checking_support_leaves_nothing_and_names_a_missing_scheduler(kernel):
    for family in Family:
        MODE.check_support(kernel, family, Settings())
    with pytest.raises(UnsupportedError, match="no IPVS scheduler 'fastest'"):
        MODE.check_support(kernel, V4, Settings(ipvs=IpvsSettings(scheduler="fastest")))
    assert state(kernel) == {}
    assert not kernel.links.exists("kube-probe0")


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.full_kernel
def test_the_real_tools_load_the_simulators_listings(linux):
    fake = FakeKernel()
    for family in Family:
        Proxy(fake, *every_feature(), family=family, ipvs={"scheduler": "sh"})
    with_loopback(linux)
    for engine in engines_of(fake).values():
        for listing in engine.listings(fake):
            command = listing.tool.replace("-batch", "-batch -").split()
            subprocess.run(command, input=listing.text, text=True, check=True)
    assert state(linux) == state(fake)
