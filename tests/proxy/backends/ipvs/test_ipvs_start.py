"""What IPVS mode asks of a host, and how it behaves on one that lacks it."""

import pytest

from fakes.kernel import FakeKernel
from proxy.backends.api import UnsupportedError
from proxy.backends.ipvs import MODE
from proxy.kernel.iptables.api import FILTER, NAT
from proxy.kernel.iptables.rules import Source
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Cidr, Family
from proxy.settings import IpvsSettings, Settings
from tests.support.iptables import chain, contents
from tests.support.ipvs import Proxy, weights
from tests.support.planning import service

REUSE = "net.ipv4.vs.conn_reuse_mode"


def sysctls(release=(6, 1), **settings):
    kernel = FakeKernel()
    kernel.sysctls.release = release
    return MODE.sysctls(kernel, Proxy(kernel).plan, Settings(ipvs=IpvsSettings(**settings)))


def test_a_kernel_without_ipvs_gets_one_line_and_a_quiet_clean_up():
    kernel = FakeKernel()
    kernel.ipvs.is_present = False
    with pytest.raises(UnsupportedError, match=r"^this kernel has no IPVS \(the module ip_vs\)$"):
        MODE.check_support(kernel, Family.IPV4, Settings())
    kernel.links.add_dummy(IPVS_DEVICE)
    assert MODE.clean_up(kernel, Family.IPV4, Settings(), None) == []
    assert not kernel.links.exists(IPVS_DEVICE)


def test_a_kernel_without_dummy_interfaces_is_told_so():
    kernel = FakeKernel()
    kernel.links.has_dummy_driver = False
    with pytest.raises(UnsupportedError, match="the module dummy"):
        MODE.check_support(kernel, Family.IPV4, Settings())


def test_clean_up_of_a_clean_host_neither_loads_ipvs_nor_runs_iptables():
    kernel = FakeKernel()
    assert MODE.clean_up(kernel, Family.IPV4, Settings(), "nftables") == []
    assert not {"ipvs", "iptables"} & vars(kernel).keys()


@pytest.mark.parametrize(("release", "value"), [((4, 0), None), ((5, 8), 0), ((5, 9), None)])
def test_port_reuse_is_changed_only_on_the_kernels_that_stall_on_it(release, value):
    assert sysctls(release).get(REUSE) == value


def test_strict_arp_adds_two_sysctls():
    assert sysctls(strict_arp=True).items() - sysctls().items() == {
        ("net.ipv4.conf.all.arp_ignore", 1),
        ("net.ipv4.conf.all.arp_announce", 2),
    }


def chains_when_servers_are_added(kernel):
    seen, apply = [], kernel.ipvs.apply
    kernel.ipvs.apply = lambda changes: seen.append(contents(kernel.iptables)) or apply(changes)
    Proxy(kernel, service("web", "10.96.0.1"))
    return seen[0]


def test_a_bare_node_has_its_firewall_before_any_virtual_server():
    assert (FILTER, "KUBE-PROXY-FIREWALL") in chains_when_servers_are_added(FakeKernel())


def test_a_predecessors_rules_stay_until_the_virtual_servers_are_there():
    kernel = FakeKernel()
    kernel.iptables.commit(Family.IPV4, NAT, [chain("KUBE-POSTROUTING", "-j RETURN")])
    before = contents(kernel.iptables)
    assert chains_when_servers_are_added(kernel) == before


def test_no_rule_negates_a_pod_range_that_holds_every_address():
    kernel, everything = FakeKernel(), Cidr.parse("0.0.0.0/0")
    Proxy(kernel, cluster_cidrs=(everything,))
    rules = [rule for rules in contents(kernel.iptables).values() for rule in rules]
    assert rules
    assert not [rule for rule in rules if Source(everything, negated=True) in rule.matches]


def test_timeouts_that_the_kernel_refuses_cost_only_a_warning(caplog):
    kernel = FakeKernel()
    Proxy(kernel, service("web", "10.96.0.1"), ipvs={"tcp_timeout": 2**30})
    assert list(weights(kernel)) == ["10.96.0.1:80/TCP"]
    assert "IPVS timeouts" in caplog.text
