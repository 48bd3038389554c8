"""A real node's bridge of pods: which packets it switches, and which of those the rules see."""

from proxy.net import Address, Cidr, format_address
from simulator.model.outcome import Cause, Verdict
from simulator.network.sysctls import BRIDGE_NETFILTER
from simulator.walk.packet import Packet


def is_switched(packet: Packet) -> bool:
    """Whether a pod sent it straight to its neighbour, and not to the node as its gateway."""
    host, (source, _, destination, _) = packet.host, packet.header
    if packet.came_by_bridge is False or host.route(destination) != packet.in_interface:
        return False
    if own := host.wiring.fabric.peers.get(source):
        return destination in Cidr.around(source, own.prefix_length)
    route = host.wiring.lookup(destination)
    return route is None or (not route.has_gateway and source in route.destination)


def enter(packet: Packet) -> None:
    """Note what `-m physdev` can know of a packet that goes on to the rules."""
    wiring = packet.host.wiring
    if own := wiring.fabric.peers.get(packet.header.source):
        packet.in_port = own.interface
    is_off = wiring.sysctls.get(BRIDGE_NETFILTER[packet.family]) == 0
    if packet.came_by_bridge and is_off:
        packet.came_by_bridge = is_filtered(packet)


def is_filtered(packet: Packet) -> bool:
    """Whether the bridge shows its packets to netfilter."""
    wiring, name = packet.host.wiring, BRIDGE_NETFILTER[packet.family]
    link = wiring.fabric.links.get(packet.in_interface)
    if link and packet.family in link.filtered_families:
        return True
    if name not in wiring.sysctls:
        return packet.guess(f"{name} is 1 on {packet.host.name}{_if_bridged(packet)}", "`sysctl`")
    # Without a sign of a bridge, that setting is as likely to be off for lack of one.
    claim = f"{packet.host.name}'s pods are on no bridge"
    return bool(wiring.sysctls[name]) or (
        packet.came_by_bridge is None and packet.guess(claim, "`ip address`")
    )


def check_hairpin(packet: Packet, pod: Address) -> None:
    """A bridge sends no frame back out of the port that it came in by, unless it is told to."""
    fabric, bridge, node = packet.host.wiring.fabric, packet.in_interface, packet.host.name
    ports = [
        link
        for link in fabric.links.values()
        if link.master == bridge and packet.in_port in ("", link.name)
    ]
    modes = {port.has_hairpin for port in ports}
    claim = f"the bridge port of {format_address(pod)} is in hairpin mode{_if_bridged(packet)}"
    if modes == {False} or (modes != {True} and not packet.guess(claim, "`collect`")):
        is_promiscuous = bridge in fabric.links and fabric.links[bridge].is_promiscuous
        # Older kernels also take the frame in, and route it with its conntrack entry intact.
        claim = f"{node}'s kernel is too new for a promiscuous bridge to stand in for hairpin mode"
        if is_promiscuous and not packet.guess(claim, ""):
            return
        port = packet.in_port or f"the pod's port of {bridge}"
        reason = f"hairpin mode is off for {port} on {node}, so {bridge} won't send it back there"
        packet.end(Verdict.DROPPED, Cause.SETTING, reason)


def _if_bridged(packet: Packet) -> str:
    return ", if the pods are on a bridge" if packet.came_by_bridge is None else ""
