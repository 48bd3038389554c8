"""Two nodes on an overlay, as `ip` shows them. The lab holds such walks to real sockets."""

import pytest

from e2e.lab.objects import probe
from proxy.settings import Settings
from simulator.dumps.reader import WHOLE_NETWORK, parse_dump
from simulator.dumps.simulation import simulate_dumps
from simulator.views.story import tell
from tests.support.dumps import OBJECTS, section
from tests.support.simulations import cluster_with

NETWORK = """2: eth0: <BROADCAST,UP> mtu 1500
    inet 192.168.0.{own}/24 scope global eth0
3: cni0: <BROADCAST,UP> mtu 1450
    link/ether 02:00:00:00:01:0{own} promiscuity 0
    bridge forward_delay 1500 nf_call_iptables 0 addrgenmode eui64
    inet 10.244.{own}.1/24 scope global cni0
4: flannel.1: <BROADCAST,UP> mtu 1450
    link/ether 02:00:00:00:00:0{own} promiscuity 0
    vxlan id 1 local 192.168.0.{own} dev eth0 srcport 0 0 dstport 8472 addrgenmode eui64
    inet 10.244.{own}.0/32 scope global flannel.1
5: veth1@if2: <BROADCAST,UP> mtu 1450 master cni0
    veth
    bridge_slave state forwarding hairpin on guard off addrgenmode eui64
default via 192.168.0.254 dev eth0
192.168.0.0/24 dev eth0 proto kernel src 192.168.0.{own}
10.244.{own}.0/24 dev cni0 proto kernel src 10.244.{own}.1
10.244.{peer}.0/24 via 10.244.{peer}.0 dev flannel.1 onlink
10.244.{peer}.0 dev flannel.1 lladdr 02:00:00:00:00:0{peer} PERMANENT
02:00:00:00:00:0{peer} dev flannel.1 dst 192.168.0.{peer} self permanent
net.ipv4.ip_forward = 1
net.bridge.bridge-nf-call-iptables = 1
"""
RULES = section("upstream-iptables.txt", "iptables")
NEAR, FAR = "10.244.1.12", "10.244.2.11"
ROUTE = "10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink\n"


def dropping(chain, rule):
    return "net.ipv4.ip_f", f"*raw\n-A {chain} {rule} -j DROP\nCOMMIT\nnet.ipv4.ip_f"


def endings(sender, edit=("", ""), at="node-1", nodes=("node-1", "node-2")):
    """By endpoint, for Service `web`."""
    dumps = {}
    for own, peer, name in zip((1, 2), (2, 1), nodes, strict=False):
        text = NETWORK.format(own=own, peer=peer)
        assert edit[0] in text or name != at
        text = text.replace(*edit) if name == at else text
        dumps[name] = parse_dump({name: f"{RULES}{text}{WHOLE_NETWORK}\n"})
    simulation = simulate_dumps(cluster_with(*OBJECTS), Settings(), dumps)
    story = tell(simulation, probe(f"default/{sender}", "10.96.0.20", 80))
    return dict(zip((NEAR, FAR), (each.outcome for each in story.endings), strict=True))


@pytest.mark.parametrize("sender", ["pod-1-1", "pod-1-2"])
def test_a_healthy_overlay_delivers_without_a_guess(sender):
    found = endings(sender)
    assert [each.verdict for each in found.values()] == ["delivered"] * 2
    assert not [text for each in found.values() for text in each.caveats if "assumes" in text]
    outer = {(hop.node, hop.header.destination_port) for hop in found[FAR].hops if hop.tunnel}
    assert outer == {("node-1", 8472), ("node-2", 8472)}


@pytest.mark.parametrize(
    ("sender", "edit", "at", "endpoint", "words"),
    [
        ("pod-1-1", dropping("PREROUTING", "-p udp --dport 8472"), "node-2", FAR, "VXLAN to UDP"),
        ("pod-1-1", dropping("OUTPUT", "-p udp --dport 8472"), "node-2", FAR, "the reply is lost"),
        ("pod-1-1", (ROUTE, ""), "node-1", FAR, "node-1 has no route to 10.244.2.11 on node-2"),
        ("pod-1-1", ("dstport 8472", "dstport 4789"), "node-2", FAR, "no vxlan interface that"),
        ("pod-1-1", ("ether 02:00:00:00:00", "ether 06:00:00:00:00"), "node-2", FAR, "has 06:00"),
        ("pod-1-1", ("dst 192.168.0.2", "dst 192.168.0.9"), "node-1", FAR, "no other node's"),
        ("pod-1-2", ("hairpin on", "hairpin off"), "node-1", NEAR, "hairpin mode is off"),
        ("pod-1-1", ("iptables = 1", "iptables = 0"), "node-1", NEAR, "iptables is 0 on node-1"),
        (
            "pod-1-1",
            (ROUTE, f"{ROUTE}9: from all to {FAR} prohibit\n32766: from all lookup main\n"),
            *("node-1", FAR, "has no route"),
        ),
    ],
)
def test_an_outage_is_named_and_spares_the_other_endpoint(sender, edit, at, endpoint, words):
    found = endings(sender, edit, at)
    assert words in found.pop(endpoint).reason
    assert [each.verdict for each in found.values()] == ["delivered"]


def test_a_peer_without_a_dump_is_owned_up_to():
    found = endings("pod-1-1", nodes=["node-1"])
    assert "the firewall and routes of node-2 let it through" in " ".join(found[FAR].caveats)
    assert "node-2" not in " ".join(found[NEAR].caveats)


def test_its_replies_still_come_through_the_tunnel():
    found = endings("pod-1-1", dropping("PREROUTING", "-p udp --dport 8472"), nodes=["node-1"])
    assert "the reply is lost: it travels in VXLAN" in found[FAR].reason
