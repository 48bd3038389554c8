"""IPVS mode and the other modes, ours and upstream's, taking a live node from each other."""

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family
from tests.support.ipvs import state

pytestmark = [pytest.mark.full_kernel, pytest.mark.slow]

NODE = "node-1"
OUTSIDER = probe("203.0.113.9", "192.168.0.1", 30080)
PROBES = (
    probe("default/pod-1-1", "10.96.0.10", 80),
    probe("default/pod-1-1", "fd00:10:96::10", 80),
    OUTSIDER,
)
# The kubelet shares this chain, so it and the jumps to it stay.
GUARD = {("filter", name) for name in ("INPUT", "OUTPUT", "KUBE-FIREWALL")}


@pytest.fixture
def node(lab):
    lab.apply(
        service("web", "10.96.0.10", "fd00:10:96::10", node_port=30080),
        endpoint_slice("web", [endpoint("10.244.2.11", "node-2")]),
        endpoint_slice("web", [endpoint("fd00:10:244:2::11", "node-2")], family="IPv6"),
    )
    return Node(lab)


class Node:
    def __init__(self, lab):
        self.lab = lab
        self.host = lab.nodes[NODE]
        self._kernel = LinuxKernel()

    def switch_to(self, program, mode):
        if NODE in self.lab.proxies:
            self.lab.proxies[NODE].stop()
        proxy = self.lab.start_proxy(NODE, program, mode)
        self.lab.settle()
        self.lab.settle()
        if program == "ours":
            proxy.wait_for_log("Finished cleaning up")
        assert {each.verdict for each in self.lab.send_all(PROBES)} == {"delivered"}

    def state(self):
        with self.host.entered():
            return state(self._kernel)

    def outline(self):
        """All that doesn't depend on the lab's marker Service, whose port keeps changing."""
        found = self.state()
        chains = {
            (family, *name): rules
            for family in Family
            for name, rules in found.get(family, {}).items()
        }
        tables = self.host.run("nft", "list", "tables").stdout.count("kube-proxy")
        return chains, set(found.get("sets", ())), found.get("addresses"), tables

    def kinds(self):
        """The kinds of state that it holds, leaving out iptables if only the guard is there."""
        return {
            kind
            for kind, found in self.state().items()
            if not (isinstance(kind, Family) and found.keys() <= GUARD)
        }


def jumps(outline):
    chains, *_ = outline
    return {name: rules for name, rules in chains.items() if not name[-1].startswith("KUBE-")}


def without_guard(chains):
    return {
        name: tuple(rule for rule in rules if rule.next_chain != "KUBE-FIREWALL")
        for name, rules in chains.items()
        if name[-1] != "KUBE-FIREWALL"
    }


def test_ours_and_upstreams_replace_each_other_under_traffic(node):
    node.switch_to("upstream", "ipvs")
    upstreams = node.outline()
    with node.lab.stream(*PROBES, interval=0.2) as stream, node.lab.flow(OUTSIDER) as flow:
        assert flow.ask().verdict == "delivered"
        node.switch_to("ours", "ipvs")
        ours = node.outline()
        assert not ours[1] & upstreams[1]
        assert flow.ask().verdict == "delivered"

        node.switch_to("upstream", "ipvs")
        assert node.outline()[0].keys() == upstreams[0].keys()
        assert {name: set(rules) for name, rules in jumps(node.outline()).items()} == {
            name: set(rules) for name, rules in jumps(upstreams).items()
        }
        assert flow.ask().verdict == "delivered"
    assert stream.failures == []

    node.switch_to("ours", "nftables")
    assert node.kinds() == set()


def test_no_switch_between_modes_leaves_anything_behind(node):
    node.switch_to("ours", "ipvs")
    fresh = node.outline()

    def come_back():
        with node.lab.flow(OUTSIDER) as flow:
            assert flow.ask().verdict == "delivered"
            node.switch_to("ours", "ipvs")
            assert flow.ask().verdict == "delivered"
        chains, *rest = node.outline()
        assert rest == list(fresh[1:])
        assert without_guard(chains) == fresh[0]

    node.switch_to("ours", "nftables")
    assert node.kinds() == set()
    come_back()

    node.switch_to("ours", "iptables")
    assert node.kinds() == set(Family)
    assert not any("IPVS" in name for *_, name in node.outline()[0])
    come_back()

    for mode in ("iptables", "nftables"):
        node.switch_to("upstream", mode)
        come_back()

    node.lab.proxies[NODE].stop()
    assert node.lab.start_proxy(NODE, "ours", "ipvs", ["--cleanup"]).wait() == 0
    assert node.kinds() == set()


def test_upstreams_ipvs_mode_gives_way_to_our_iptables_mode(node):
    node.switch_to("upstream", "ipvs")
    node.switch_to("ours", "iptables")
    assert node.kinds() == set(Family)
