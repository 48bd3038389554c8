"""`doctor` where real CNI plugins attach the pods, with outages that real sockets meet."""

import re

import pytest

from e2e.lab.pod_networks import PluginNetwork
from e2e.tests.test_pod_networks import FAULTS, MASQUERADING, OBJECTS, PROBES, broken
from tests.support.doctor_lab import doctor
from tests.support.simulations import cluster_with

pytestmark = pytest.mark.slow

# What doctor must find on the broken node, and words that it must use.
EXPECTED = {
    "the VXLAN port blocked on the peer": (
        "error firewall-drop",
        "from 192.168.0.1 (UDP port 8472",
    ),
    "the VXLAN port rejected on the way out": ("error firewall-drop", "to 192.168.0.2 (UDP port"),
    "IPIP blocked on the peer": ("error firewall-drop", "IP protocol 4"),
    "ufw on the peer": ("error firewall-drop", "the policy of chain"),
    "the route to the peer's pods gone": ("error no-route", "10.244.2.11 on node-2"),
    "hairpin mode off": ("error bridge-hairpin", "10.244.1.12 on veth"),
    "a promiscuous bridge in its place": ("warning bridge-hairpin", "promiscuous"),
    "bridged packets unseen": ("error bridge-netfilter", "bridge-nf-call-iptables is 0"),
    "no forwarding": ("error forwarding-off", "ip_forward is 0"),
    "none from the uplink": ("error forwarding-off", "eth0.forwarding"),
    "the peer's end of the tunnel forgotten": ("error no-route", "`bridge fdb`"),
    "a table that swallows the peer's pods": ("error no-route", "10.244.1.0/24 lookup 7"),
    "only bridged packets dropped": ("error firewall-drop", "physdev"),
    "what comes in by a bridge dropped": ("error firewall-drop", "physdev"),
}


@pytest.mark.parametrize(
    ("plugin", "underlay", "program", "mode"),
    [
        ("bridge", "vxlan", "upstream", "iptables"),
        ("ptp", "vxlan", "ours", "nftables"),
        pytest.param("bridge", "ipip", "upstream", "ipvs", marks=pytest.mark.full_kernel),
    ],
)
def test_each_outage_is_found_on_the_node_that_has_it(make_lab, plugin, underlay, program, mode):
    cluster = cluster_with(*OBJECTS)
    lab = make_lab(cluster, PluginNetwork(cluster, plugin, underlay))
    for number, host in enumerate(lab.nodes.values(), start=1):
        rules = MASQUERADING.replace("10.244.1.", f"10.244.{number}.")
        host.run("iptables-nft-restore", "--noflush", stdin=rules)
    lab.start_proxies(program, mode)
    assert [doctor(lab, "--probe", node=name) for name in lab.nodes] == [{}, {}]

    def failures():
        return sum(each.verdict != "delivered" for each in lab.send_all(PROBES))

    usual, wrong = failures(), {}
    for name, fault in FAULTS.items():
        if re.search(fault.networks, f"{plugin}-{underlay}") and (
            name in EXPECTED or not fault.words
        ):
            with broken(lab.network, fault):
                found, is_outage = doctor(lab, "--settle=0", node=fault.node), failures() > usual
            kind, words = EXPECTED.get(name, ("", ""))
            if mode == "ipvs" and "hairpin" in kind:
                kind = "warning bridge-hairpin"
            kinds = {each.removeprefix("another ") for each in found}
            is_right = (
                kinds == {kind} and words in found[kind] if is_outage else "error" not in str(kinds)
            )
            if not is_right:
                wrong[name] = is_outage, found
    assert not wrong
