"""Matches and targets of other programs that the walk understands, though they stay as words."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeAlias

from proxy.kernel.iptables.rules import ALL_BITS, OpaqueMatch, OpaqueTarget
from proxy.net import parse_address
from simulator.walk.packet import Packet

# It does what a target says, and gives whether that ends the table, as NAT does.
Effect: TypeAlias = Callable[[Packet], bool]

_BITS = r"(0x[\da-f]{1,8})"
_REVERSE_PATH = re.compile(r"-m rpfilter( --loose)?(?: --validmark| --accept-local)*( --invert)?")
_RANGE = re.compile(r"-m iprange( !)? --(src|dst)-range ([\da-f.:]+)-([\da-f.:]+)")
_CONNECTION_MARK = re.compile(rf"-m connmark( !)? --mark {_BITS}(?:/{_BITS})?")
_OWN_ON_INTERFACE = re.compile(r"-m addrtype( !)? --(src|dst)-type LOCAL --limit-iface-(in|out)")
_PACKET_TYPE = re.compile(r"-m pkttype( !)? --pkt-type (\w+)")
_VIRTUAL_SERVER = re.compile(
    r"-m ipvs --vproto (\w+) --vaddr ([\da-f.:]+)(?:/32|/128)? --vport (\d{1,5})"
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
