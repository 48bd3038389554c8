"""Whether a packet fits one match of an iptables rule."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias

from fakes.ipset import FakeIpsets
from fakes.kernel import FakeKernel
from proxy.kernel.ipset.api import Entry, SetType
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.writer import format_rule
from proxy.kernel.nftables.rules import CT_STATES
from proxy.net import Address, Cidr, Transport
from simulator.model.outcome import Header
from simulator.network.wiring import LOOPBACK
from simulator.walk.engines.iptables import foreign
from simulator.walk.packet import Packet

Test: TypeAlias = Callable[[Packet], bool | None]

_STATE_BITS = {r.State(name.upper()): bit for name, bit in CT_STATES.items()}
_ADDRESS_OF = {
    r.Side.SOURCE: attrgetter("header.source"),
    r.Side.DESTINATION: attrgetter("header.destination"),
}
_PORT_OF = {
    r.Side.SOURCE: attrgetter("header.source_port"),
    r.Side.DESTINATION: attrgetter("header.destination_port"),
}
_PORT_SET_PROTOCOLS = (Transport.TCP, Transport.UDP)


def compile_test(match: r.Match, kernel: FakeKernel) -> Test:
    """Its test gives None if looking is not enough: it is opaque, random or has an effect."""
    negated = getattr(match, "negated", False)
    if test := _common_test(match, negated):
        return test
    look: Test
    if isinstance(match, r.InSet):
        look = _set_test(match, kernel.ipsets)
    elif type(match) in _LOOKS:
        look = partial(_LOOKS[type(match)], match)
    else:
        return lambda packet: None
    if not negated:
        return look
    return lambda packet: None if (result := look(packet)) is None else not result


def act(match: r.Match, packet: Packet) -> bool | None:
    """For a match whose test gave None: draw, remember or count. None if it isn't modelled."""
    if isinstance(match, r.Chance):
        return packet.branch.chance(match.probability) != match.negated
    if isinstance(match, r.Recent):
        kernel, address = packet.host.kernel, _address(packet.header, match.side)
        packet.branch.write(kernel.iptables.recent, (match.name, address), kernel.clock())
        return not match.negated
    if isinstance(match, r.Count):
        counters = packet.host.kernel.iptables.counters
        count = packet.branch.read(counters, match.name) or 0
        packet.branch.write(counters, match.name, count + 1)
        return True
    return foreign.guess(match, packet) if isinstance(match, r.OpaqueMatch) else None


def trouble_with(match: r.Match, packet: Packet) -> str:
    """Why neither its test nor `act` decides a match."""
    part, ipsets = format_rule(r.Rule((match,))), packet.host.kernel.ipsets
    if isinstance(match, r.InSet):
        for name in ipsets.members.get(match.name, [match.name]):
            if name not in ipsets.names():
                return f'the dump lacks set "{name}" (add `ipset save`)'
            if not isinstance(kind := ipsets.describe(name).type, SetType):
                return f'set "{name}" is a {kind}, which is not modelled'
    if isinstance(match, r.InInterface | r.OutInterface):
        return f"the dump doesn't show whether `{part}` is this pod's (add `ip route`)"
    if "physdev" in part:
        return f"the dump doesn't show whether `{part}` fits (`collect` would)"
    return f"`{part}` is not modelled"


def _common_test(match: r.Match, negated: bool) -> Test | None:
    """The matches that nearly every packet meets, each as a single call."""
    match match:
        case r.Source(cidr) | r.Destination(cidr):
            first, last = cidr.first, cidr.last
            if isinstance(match, r.Source):
                return lambda packet: (first <= packet.header.source <= last) is not negated
            return lambda packet: (first <= packet.header.destination <= last) is not negated
        case r.IpProtocol(number):
            return lambda packet: (number == packet.protocol or not number) is not negated
        case r.Port(_, low, high, r.Side.DESTINATION):
            return lambda packet: (low <= packet.header.destination_port <= high) is not negated
        case r.Mark(value, mask):
            return lambda packet: (packet.mark & mask == value) is not negated
        case r.ConntrackState(states):
            return _state_test(states, negated)
        case r.AddressType(side, "LOCAL"):
            read = _ADDRESS_OF[side]
            return lambda packet: (packet.host.route(read(packet)) == LOOPBACK) is not negated
    return None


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


def _multi_port(match: r.MultiPort, packet: Packet) -> bool:
    ports = [_port(packet.header, side) for side in r.Side if match.side in (None, side)]
    return any(first <= port <= last for port in ports for first, last in match.ranges)


def _tcp_flags(match: r.TcpFlags, packet: Packet) -> bool:
    # A walk follows a handshake: the request is its SYN, and the reply its SYN-ACK.
    flags = {"SYN", "ACK"} if packet.is_reply else {"SYN"} if packet.is_opening else {"ACK"}
    return flags & match.examined == match.expected


def _state_test(states: frozenset[r.State], negated: bool) -> Test:
    bits = sum(_STATE_BITS.get(state, 0) for state in states)
    dnat, snat = r.State.DNAT in states, r.State.SNAT in states

    def test(packet: Packet) -> bool:
        if packet.ct_state & bits:
            return not negated
        flow = packet.connection
        is_translated = flow is not None and ((dnat and flow.has_dnat) or (snat and flow.has_snat))
        return is_translated is not negated

    return test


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


def _set_test(match: r.InSet, ipsets: FakeIpsets) -> Test:
    if match.name not in ipsets.members:
        return _plain_set_test(match, ipsets)
    tests = [
        _plain_set_test(r.InSet(name, match.sides), ipsets) for name in ipsets.members[match.name]
    ]

    def test(packet: Packet) -> bool | None:
        results = {each(packet) for each in tests}
        return True if True in results else None if None in results else False

    return test


def _plain_set_test(match: r.InSet, ipsets: FakeIpsets) -> Test:
    name = match.name
    kind = ipsets.describe(name).type if name in ipsets.names() else None
    if not isinstance(kind, SetType):
        return lambda packet: None
    if len(match.sides) < len(kind.dimensions) or not ipsets.size(name):
        return lambda packet: False
    contains, sides = partial(ipsets.contains, name), (*match.sides, *match.sides[:1] * 2)
    first, port, last = _ADDRESS_OF[sides[0]], _PORT_OF[sides[1]], _ADDRESS_OF[sides[2]]
    match kind:
        case SetType.PORT:
            port = _PORT_OF[sides[0]]
            return lambda p: p.protocol in _PORT_SET_PROTOCOLS and contains(Entry(port=port(p)))
        case SetType.IP:
            return lambda p: contains(Entry(first(p)))
        case SetType.NET:
            return lambda p: contains(Entry(network=Cidr.host(first(p))))
        case SetType.IP_PORT:
            return lambda p: contains(Entry(first(p), p.protocol, port(p)))
    # Few packets get as far as the second address, whose search is the slow part.
    sockets = {(each.address, each.port) for each in ipsets.entries(name)}
    return lambda p: (
        (first(p), port(p)) in sockets
        and contains(Entry(first(p), p.protocol, port(p), Cidr.host(last(p))))
    )


_LOOKS: dict[type, Callable[[Any, Packet], bool | None]] = {
    r.InInterface: lambda m, packet: foreign.is_named(
        packet.in_alias or packet.in_interface, m.name
    ),
    r.OutInterface: lambda m, packet: foreign.is_named(
        packet.out_alias or packet.out_interface, m.name
    ),
    r.Port: lambda m, packet: m.first <= _port(packet.header, m.side) <= m.last,
    r.MultiPort: _multi_port,
    r.TcpFlags: _tcp_flags,
    r.OriginalAddress: _original,
    r.OriginalPort: _original,
    r.AddressType: _address_type,
    r.Recent: _recent,
    r.IsIpvs: lambda m, packet: packet.is_balanced,
    r.OpaqueMatch: foreign.fits,
}
