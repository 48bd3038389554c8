"""A pod's hostPort, as the portmap network plugin translates it after the proxy's rules."""

from collections.abc import Iterator

from proxy.kernel.nftables.api import Hook
from proxy.net import Address, format_host_port, is_loopback
from simulator.model.outcome import Header, Site
from simulator.walk.engines import Handler
from simulator.walk.packet import Packet

_AFTER_THE_PROXY = 1000
_JUST_AFTER_NAT = -99


def handlers(in_own_table: bool) -> Iterator[Handler]:
    """If the proxy's rules are `in_own_table`, they have the same priority as the plugin's."""
    for hook in (Hook.PREROUTING, Hook.OUTPUT):
        yield Handler(hook, _AFTER_THE_PROXY, _translate, is_nat=True)
        if in_own_table:
            yield Handler(hook, _JUST_AFTER_NAT, _note_rivalry)
    yield Handler(Hook.POSTROUTING, _AFTER_THE_PROXY, _masquerade, is_nat=True)


def _translate(packet: Packet) -> None:
    if mapping := _mapping(packet, packet.header):
        pod, address, port = mapping
        packet.record(_site(pod, f"dnat to {format_host_port(address, port)}"))
        packet.dnat(address, port)


def _note_rivalry(packet: Packet) -> None:
    if packet.connection and packet.is_opening and not packet.is_reply:
        mapping = _mapping(packet, packet.connection.original)
        if mapping and mapping[1:] != packet.header[2:]:
            claim = f"the proxy's rules run before the hostPort of pod {mapping[0]}"
            packet.assume(f"{claim}, as they do if they were made later", "a dump of the node")


def _masquerade(packet: Packet) -> None:
    """The pod couldn't answer its own address, or the node's loopback address."""
    header = packet.header
    mapping = packet.connection and _mapping(packet, packet.connection.original)
    is_mapped = mapping and mapping[1:] == header[2:]
    if (
        mapping
        and is_mapped
        and (header.source == header.destination or is_loopback(header.source))
    ):
        packet.record(_site(mapping[0], "masquerade"))
        packet.masquerade()


def _mapping(packet: Packet, header: Header) -> tuple[str, Address, int] | None:
    node, network, address = packet.host.name, packet.host.network, header.destination
    if network.holder_of(address) != node and not is_loopback(address):
        return None
    claim = network.claim_on(node, packet.protocol, address, header.destination_port)
    own = (each for each in claim.forwards_to if len(each) == len(address)) if claim else ()
    return next(((claim.pod, each, claim.container_port) for each in own if claim), None)


def _site(pod: str, action: str) -> Site:
    return Site("the network plugin", f"hostPort of pod {pod}", action)
