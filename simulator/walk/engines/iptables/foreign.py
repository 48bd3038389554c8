"""Matches and targets of other programs that the walk understands, though they stay as words."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeAlias

from proxy.kernel.iptables.rules import ALL_BITS, OpaqueMatch, OpaqueTarget, Target
from proxy.net import parse_address
from simulator.walk.listening import has_socket
from simulator.walk.packet import Packet

# It does what a target says, and gives whether that ends the table, as NAT does.
Effect: TypeAlias = Callable[[Packet], bool]

# In place of a target: a jump to a chain that a partial listing leaves out.
UNLISTED_CHAIN = "(unlisted)"

_BITS = r"(0x[\da-f]{1,8})"
# By its name in /etc/protocols. The parser knows all that a walk sends, but for one alias.
_RARE_PROTOCOL = re.compile(r"(! )?-p (?!all$|ip$)([a-z][\w-]*)")
_IP_IN_IP = 4
_REVERSE_PATH = re.compile(r"-m rpfilter( --loose)?(?: --validmark| --accept-local)*( --invert)?")
_RANGE = re.compile(r"-m iprange( !)? --(src|dst)-range ([\da-f.:]+)-([\da-f.:]+)")
_CONNECTION_MARK = re.compile(rf"-m connmark( !)? --mark {_BITS}(?:/{_BITS})?")
_OWN_ON_INTERFACE = re.compile(r"-m addrtype( !)? --(src|dst)-type LOCAL --limit-iface-(in|out)")
_PACKET_TYPE = re.compile(r"-m pkttype( !)? --pkt-type (\w+)")
_VIRTUAL_SERVER = re.compile(
    r"-m ipvs --vproto (\w+) --vaddr ([\da-f.:]+)(?:/32|/128)? --vport (\d{1,5})"
)
_BRIDGE_TEST = re.compile(r"( !)? --physdev-(is-in|is-out|is-bridged|in|out)(?: ([^-!\s]\S*))?")
_OWNER_TEST = re.compile(r"( !)? --(?:socket-exists|([ug])id-owner (\d{1,10})(?:-(\d{1,10}))?)")
_HIT_LIMIT = re.compile(r"-m recent( !)? --(?:update|rcheck) .*--hitcount (?:[2-9]|\d\d)")
_LIMIT = re.compile(r"-m limit\b|-m (?:hash|conn)limit\b.*?( !)? --\w+-(upto|above) ")

# They log, or alter what no modelled match looks at.
_HARMLESS = frozenset(
    {"AUDIT", "CHECKSUM", "CLASSIFY", "DSCP", "LOG", "NFLOG", "SECMARK", "TCPMSS", "TOS", "TRACE"}
)
_SET_MARK = re.compile(rf"CONNMARK --set-xmark {_BITS}/{_BITS}")
_COPY_MARK = re.compile(rf"CONNMARK --(save|restore)-mark --nfmask {_BITS} --ctmask {_BITS}")
_REDIRECT = re.compile(r"REDIRECT(?: --to-ports (\d{1,5}))?")
# A walk doesn't tell which source port it is.
_MASQUERADE = re.compile(r"MASQUERADE(?: --to-ports [\d-]+| --random| --random-fully)+")


def fits(match: OpaqueMatch, packet: Packet) -> bool | None:
    """None if it isn't modelled."""
    text, header = " ".join(match.words), packet.header
    if text == f"-m {packet.protocol.label}":
        return True
    if found := _RARE_PROTOCOL.fullmatch(text):
        return (found[2] == "ipv4" and packet.protocol == _IP_IN_IP) != bool(found[1])
    if match.words[1:2] == ("physdev",):
        return _fits_bridge(text, packet)
    if match.words[1:2] == ("socket",):
        return _has_socket(match.words, packet)
    if found := _REVERSE_PATH.fullmatch(text):
        return packet.has_reverse_path(is_strict=not found[1]) != bool(found[2])
    if found := _CONNECTION_MARK.fullmatch(text):
        mask, flow = int(found[3], 16) if found[3] else ALL_BITS, packet.connection
        return flow is not None and (flow.mark & mask == int(found[2], 16)) != bool(found[1])
    if found := _PACKET_TYPE.fullmatch(text):
        return (found[2] == "unicast") != bool(found[1])
    if found := _OWN_ON_INTERFACE.fullmatch(text):
        address = header.source if found[2] == "src" else header.destination
        interface = packet.in_interface if found[3] == "in" else packet.out_interface
        return (packet.host.kernel.links.interface_of(address) == interface) != bool(found[1])
    with suppress(ValueError):
        return _fits_addresses(text, packet)
    return None


def _fits_addresses(text: str, packet: Packet) -> bool | None:
    if found := _RANGE.fullmatch(text):
        address = packet.header.source if found[2] == "src" else packet.header.destination
        return (parse_address(found[3]) <= address <= parse_address(found[4])) != bool(found[1])
    if found := _VIRTUAL_SERVER.fullmatch(text):
        is_protocol = found[1] in (packet.protocol.label, str(packet.protocol.value))
        return is_protocol and packet.virtual_server == (parse_address(found[2]), int(found[3]))
    return None


def guess(match: OpaqueMatch, packet: Packet) -> bool | None:
    """For a match that looking can't decide, though one answer is likely. None for any other."""
    text = " ".join(match.words)
    if found := _LIMIT.match(text):
        return packet.is_within_limit(text) == ((found[2] == "above") == bool(found[1]))
    if found := _HIT_LIMIT.match(text):
        return packet.is_within_limit(text) == bool(found[1])
    tests = _OWNER_TEST.findall(text)
    if not tests or _OWNER_TEST.sub("", text) != "-m owner":
        return None
    results = []
    for negation, kind, first, last in tests:
        is_owned: bool | None = packet.is_own
        if is_owned and kind:
            is_owned = packet.is_owned_by(kind == "g", range(int(first), int(last or first) + 1))
        results.append(None if is_owned is None else is_owned != bool(negation))
    return _all(results)


def is_named(interface: str, name: str) -> bool | None:
    """None if only the start of the interface's name is known, and that doesn't decide."""
    if name.endswith("+") and interface.startswith(name[:-1]):
        return True
    return (
        None if interface.endswith("+") and name.startswith(interface[:-1]) else interface == name
    )


def is_harmless(target: Target | None) -> bool:
    if isinstance(target, OpaqueTarget):
        return target.name in _HARMLESS or (target.name, *target.words[:1]) == ("CT", "--helper")
    return target is None


def _all(results: list[bool | None]) -> bool | None:
    return False if False in results else None if None in results else True


def _fits_bridge(text: str, packet: Packet) -> bool | None:
    tests = _BRIDGE_TEST.findall(text)
    if packet.came_by_bridge is None or _BRIDGE_TEST.sub("", text) != "-m physdev":
        return None
    far_end = packet.host.wiring.fabric.peers.get(packet.header.destination)
    results = []
    for negation, kind, name in tests:
        is_in = kind in ("in", "is-in")
        result: bool | None = packet.came_by_bridge and (is_in or packet.is_bridged)
        if result and name:
            port = packet.in_port if is_in else far_end and far_end.interface
            result = is_named(port or "+", name)
        results.append(None if result is None else result != bool(negation))
    return _all(results)


def _has_socket(words: tuple[str, ...], packet: Packet) -> bool | None:
    """A new flow can only find a listener, and those that are bound to no address don't count."""
    is_transparent, takes_any = "--transparent" in words, "--nowildcard" in words
    is_local = packet.host.is_local(packet.header.destination)
    if packet.is_reply or not packet.is_opening:
        return None if is_local and not is_transparent else False
    if packet.protocol not in packet.host.wiring.fabric.sockets:
        return None if is_local or takes_any else False
    is_found = has_socket(packet, takes_any)
    return None if is_found and is_transparent else is_found


@lru_cache(maxsize=256)
def effect_of(target: OpaqueTarget, is_in_nat: bool) -> Effect | None:
    """None if it isn't modelled."""
    text = " ".join((target.name, *target.words))
    if text in ("NOTRACK", "CT --notrack"):
        return _untrack
    if found := _SET_MARK.fullmatch(text):
        return partial(_set_mark, int(found[1], 16), int(found[2], 16))
    if found := _COPY_MARK.fullmatch(text):
        return partial(_copy_mark, found[1] == "save", int(found[2], 16), int(found[3], 16))
    if is_in_nat and (found := _REDIRECT.fullmatch(text)) and int(found[1] or 0) <= 0xFFFF:
        return partial(_redirect, int(found[1] or 0) or None)
    return _masquerade if is_in_nat and _MASQUERADE.fullmatch(text) else None


def _untrack(packet: Packet) -> bool:
    packet.untrack()
    return False


def _set_mark(value: int, mask: int, packet: Packet) -> bool:
    if flow := packet.connection:
        flow.mark = flow.mark & ~mask ^ value
    return False


def _copy_mark(is_saving: bool, packet_mask: int, flow_mask: int, packet: Packet) -> bool:
    if (flow := packet.connection) and is_saving:
        flow.mark = flow.mark & ~flow_mask ^ packet.mark & packet_mask
    elif flow:
        packet.mark = packet.mark & ~packet_mask ^ flow.mark & flow_mask
    return False


def _redirect(port: int | None, packet: Packet) -> bool:
    packet.redirect(port)
    return True


def _masquerade(packet: Packet) -> bool:
    packet.masquerade(random_port=True)
    return True
