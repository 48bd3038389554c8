"""Whether a packet fits one match of an iptables rule."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from proxy.kernel.ipset.api import Entry, SetType
from proxy.kernel.iptables import rules as r
from proxy.kernel.nftables.rules import CT_STATES
from proxy.net import Address, Cidr
from simulator.outcome import Header
from simulator.walk.engines.iptables import foreign
from simulator.walk.packet import Packet

Test: TypeAlias = Callable[[Packet], bool | None]

_STATES = {bit: r.State(name.upper()) for name, bit in CT_STATES.items()}


def compile_test(match: r.Match) -> Test:
    """Its test gives None if looking is not enough: it is opaque, random or has an effect."""
    negated = getattr(match, "negated", False)
    if isinstance(match, r.Source | r.Destination):
        first, last = match.cidr.first, match.cidr.last
        if isinstance(match, r.Source):
            return lambda packet: (first <= packet.header.source <= last) != negated
        return lambda packet: (first <= packet.header.destination <= last) != negated
    look = _LOOKS.get(type(match))
    if look is None:
        return lambda packet: None
    if not negated:
        return partial(look, match)
    return lambda packet: None if (result := look(match, packet)) is None else not result


def act(match: r.Match, packet: Packet) -> bool | None:
    """As its test, but it draws, remembers and counts. None if the match isn't modelled."""
    if isinstance(match, r.Chance):
        return packet.branch.chance(match.probability) != match.negated
    if isinstance(match, r.Recent) and compile_test(match)(packet) is None:
        kernel, address = packet.host.kernel, _address(packet.header, match.side)
        packet.branch.write(kernel.iptables.recent, (match.name, address), kernel.clock())
        return not match.negated
    if isinstance(match, r.Count):
        counters = packet.host.kernel.iptables.counters
        count = packet.branch.read(counters, match.name) or 0
        packet.branch.write(counters, match.name, count + 1)
        return True
    return compile_test(match)(packet)


def _recent(match: r.Recent, packet: Packet) -> bool | None:
    """None if it matches and notes the address."""
    if match.action is r.RecentAction.SET:
        return None
    kernel, address = packet.host.kernel, _address(packet.header, match.side)
    seen = packet.branch.read(kernel.iptables.recent, (match.name, address))
    if seen is None or (match.seconds and kernel.clock() - seen > match.seconds):
        return False
    return True if match.action is r.RecentAction.CHECK else None


def _address(header: Header, side: r.Side) -> Address:
    return header.source if side is r.Side.SOURCE else header.destination


def _port(header: Header, side: r.Side) -> int:
    return header.source_port if side is r.Side.SOURCE else header.destination_port


def _is_named(interface: str, name: str) -> bool:
    return interface.startswith(name[:-1]) if name.endswith("+") else interface == name


def _multi_port(match: r.MultiPort, packet: Packet) -> bool:
    ports = [_port(packet.header, side) for side in r.Side if match.side in (None, side)]
    return any(first <= port <= last for port in ports for first, last in match.ranges)


def _tcp_flags(match: r.TcpFlags, packet: Packet) -> bool:
    # A walk follows a handshake: the request is its SYN, and the reply its SYN-ACK.
    flags = {"SYN", "ACK"} if packet.is_reply else {"SYN"} if packet.is_opening else {"ACK"}
    return flags & match.examined == match.expected


def _in_state(match: r.ConntrackState, packet: Packet) -> bool:
    connection, states = packet.connection, match.states
    return _STATES[packet.ct_state] in states or (
        connection is not None
        and (
            (connection.has_dnat and r.State.DNAT in states)
            or (connection.has_snat and r.State.SNAT in states)
        )
    )


def _original(match: r.OriginalAddress | r.OriginalPort, packet: Packet) -> bool:
    if packet.connection is None:
        return match.negated  # Without a connection it fails, negated or not.
    header = packet.connection.original
    if isinstance(match, r.OriginalAddress):
        return _address(header, match.side) in match.cidr
    return match.first <= _port(header, match.side) <= match.last


def _address_type(match: r.AddressType, packet: Packet) -> bool:
    is_local = packet.host.is_local(_address(packet.header, match.side))
    return ("LOCAL" if is_local else "UNICAST") in match.type.split(",")


def _in_set(match: r.InSet, packet: Packet) -> bool | None:
    ipsets = packet.host.kernel.ipsets
    kind = ipsets.describe(match.name).type if match.name in ipsets.names() else None
    if not isinstance(kind, SetType):
        return None
    if len(match.sides) < len(kind.dimensions):
        return False
    fields: dict[str, Any] = {}
    for index, (dimension, side) in enumerate(zip(kind.dimensions, match.sides, strict=False)):
        if dimension == "port":
            fields["port"] = _port(packet.header, side)
            fields["protocol"] = None if kind is SetType.PORT else packet.protocol
        elif dimension == "ip" and index == 0:
            fields["address"] = _address(packet.header, side)
        else:
            fields["network"] = Cidr.host(_address(packet.header, side))
    if kind is SetType.PORT and packet.protocol.label not in ("tcp", "udp"):
        return False
    return ipsets.contains(match.name, Entry(**fields))


_LOOKS: dict[type, Callable[[Any, Packet], bool | None]] = {
    r.InInterface: lambda m, packet: _is_named(packet.in_interface, m.name),
    r.OutInterface: lambda m, packet: _is_named(packet.out_interface, m.name),
    r.IpProtocol: lambda m, packet: m.number in (0, packet.protocol),
    r.Port: lambda m, packet: m.first <= _port(packet.header, m.side) <= m.last,
    r.MultiPort: _multi_port,
    r.TcpFlags: _tcp_flags,
    r.Mark: lambda m, packet: packet.mark & m.mask == m.value,
    r.ConntrackState: _in_state,
    r.OriginalAddress: _original,
    r.OriginalPort: _original,
    r.AddressType: _address_type,
    r.Recent: _recent,
    r.InSet: _in_set,
    r.IsIpvs: lambda m, packet: packet.is_balanced,
    r.OpaqueMatch: foreign.fits,
}
