"""Whether a program on a node awaits a packet that has reached the node's own sockets."""

import re

from proxy.kernel.links.api import IPVS_DEVICE
from simulator.walk.packet import Packet

_NODE_PORTS = range(30000, 32768)


def is_awaited(packet: Packet) -> bool:
    host, (address, port) = packet.host, packet.header[2:]
    network, wiring = host.network, host.wiring
    is_known = network.listens(host.name, packet.protocol, address, port)
    if not (wiring.is_real and network.trusts_sockets):
        return is_known
    if packet.protocol in wiring.fabric.sockets:
        return has_socket(packet, at_any_address=True)
    if is_known or not _is_for_the_proxy(packet):
        return True
    claim = f"no program on {host.name} listens on {packet.protocol.name} port {port}"
    return not packet.guess(claim, "`ss -lntu`")


def has_socket(packet: Packet, at_any_address: bool) -> bool:
    """For a node whose sockets of that protocol are listed."""
    sockets, (address, port) = packet.host.wiring.fabric.sockets[packet.protocol], packet.header[2:]
    places = (address, None, bytes(len(address))) if at_any_address else (address,)
    return any((place, port) in sockets for place in places)


def _is_for_the_proxy(packet: Packet) -> bool:
    """A packet that a rule should have translated is unlikely to find a program instead."""
    address, port = packet.header[2:]
    if packet.host.kernel.links.interface_of(address) == IPVS_DEVICE:
        return True
    admitted = (hop.site.rule for hop in packet.branch.hops if hop.site and hop.hook == "input")
    return port in _NODE_PORTS and not any(re.search(rf"dport {port}\b", r) for r in admitted)
