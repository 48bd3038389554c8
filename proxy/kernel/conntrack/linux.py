"""The running kernel's connection tracking table, over netlink."""

import errno
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from proxy.kernel.conntrack.api import Destinations, Direction, Flow
from proxy.kernel.netlink import (
    NETLINK_NETFILTER,
    DumpInterruptedError,
    NetlinkSocket,
    attribute,
    attribute_map,
    be32,
    nested,
    netfilter_header,
)
from proxy.net import Address, Family, Transport, family_of

# From linux/netfilter/nfnetlink_conntrack.h.
_UPDATE, _GET, _DELETE = 0x100, 0x101, 0x102
_ORIGINAL, _REPLY, _STATUS, _PROTOCOL_INFO, _TIMEOUT = 1, 2, 3, 4, 7
_ID, _ZONE, _FILTER, _STATUS_MASK = 12, 18, 25, 26
_SEEN_REPLY = 1 << 1
_TCP_INFO, _TCP_STATE, _SYN_SENT = 1, 1, b"\1"
_ADDRESSES, _TRANSPORT = 1, 2
_SOURCE = {Family.IPV4: 1, Family.IPV6: 3}
_DESTINATION = {Family.IPV4: 2, Family.IPV6: 4}
_PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3
_FILTER_ORIGINAL, _FILTER_REPLY = 1, 2
_BY_DESTINATION, _BY_PROTOCOL, _BY_DESTINATION_PORT = 1 << 1, 1 << 3, 1 << 5


class LinuxConntrack:
    def __init__(self) -> None:
        self._netlink = NetlinkSocket(NETLINK_NETFILTER)

    def flows(
        self,
        family: Family,
        protocol: Transport,
        port: int,
        address: Address | None = None,
        only_opening: bool = False,
        among: Destinations | None = None,
    ) -> Iterator[Flow]:
        request = netfilter_header(family.socket_family) + _filter(family, protocol, port, address)
        if only_opening:
            request += be32(_STATUS, 0) + be32(_STATUS_MASK, _SEEN_REPLY)
        # A socket of its own, so that flows can be deleted, or the stream abandoned, midway.
        with closing(NetlinkSocket(NETLINK_NETFILTER)) as netlink, suppress(DumpInterruptedError):
            payloads = netlink.dump(_GET, request)
            for payload in payloads if among is None else _sent_to(among, family, payloads):
                # Kernels before 5.8 ignore the filter, and those before 5.15 the status.
                attributes = attribute_map(payload, 4)
                if only_opening and not _is_opening(attributes):
                    continue
                flow = _read_flow(attributes, family, protocol)
                if flow is not None and flow.original.goes_to(address, port):
                    yield flow

    def look_up(self, flow: Flow) -> Flow | None:
        if not (replies := self._ask_about(flow, _GET)):
            return None
        family = family_of(flow.original.source)
        return _read_flow(attribute_map(replies[0], 4), family, flow.protocol)

    def set_lifetime(self, flow: Flow, seconds: int) -> None:
        self._ask_about(flow, _UPDATE, be32(_TIMEOUT, seconds))

    def delete(self, flow: Flow) -> bool:
        return self._ask_about(flow, _DELETE, be32(_ID, flow.id) if flow.id else b"") is not None

    def _ask_about(self, flow: Flow, kind: int, more: bytes = b"") -> list[bytes] | None:
        """None if the flow has gone."""
        family = family_of(flow.original.source)
        request = netfilter_header(family.socket_family) + _tuple(family, flow) + more
        if flow.zone:
            request += attribute(_ZONE, flow.zone.to_bytes(2))
        try:
            return self._netlink.request(kind, request)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ETIME):
                return None
            raise


def _filter(family: Family, protocol: Transport, port: int, address: Address | None) -> bytes:
    flags, addresses = _BY_PROTOCOL, b""
    transport = [attribute(_PROTOCOL, bytes([protocol]))]
    if port:
        flags |= _BY_DESTINATION_PORT
        transport.append(attribute(_DESTINATION_PORT, port.to_bytes(2)))
    # Some kernels' filters get the comparison of IPv6 addresses backwards.
    if address and family is Family.IPV4:
        flags |= _BY_DESTINATION
        addresses = nested(_ADDRESSES, attribute(_DESTINATION[family], address))
    return nested(_ORIGINAL, addresses, nested(_TRANSPORT, *transport)) + nested(
        _FILTER,
        attribute(_FILTER_ORIGINAL, flags.to_bytes(4, sys.byteorder)),
        attribute(_FILTER_REPLY, bytes(4)),
    )


def _sent_to(among: Destinations, family: Family, payloads: Iterable[bytes]) -> Iterator[bytes]:
    """Decoding a flow costs twenty times this peek.

    Linux starts every flow with its original direction, laid out as `_tuple` does it.
    """
    size = family.address_size
    peek = struct.Struct(f"!{20 + size}x{size}s24xH").unpack_from
    for payload in payloads:
        place = peek(payload)
        if place in among or (None, place[1]) in among or (place[0], 0) in among:
            yield payload


def _tuple(family: Family, flow: Flow) -> bytes:
    source, source_port, destination, destination_port = flow.original
    return nested(
        _ORIGINAL,
        nested(
            _ADDRESSES,
            attribute(_SOURCE[family], source),
            attribute(_DESTINATION[family], destination),
        ),
        nested(
            _TRANSPORT,
            attribute(_PROTOCOL, bytes([flow.protocol])),
            attribute(_SOURCE_PORT, source_port.to_bytes(2)),
            attribute(_DESTINATION_PORT, destination_port.to_bytes(2)),
        ),
    )


def _is_opening(attributes: dict[int, bytes]) -> bool:
    """A connection that conntrack picked up midway may have seen no reply either, but is open."""
    if int.from_bytes(attributes[_STATUS]) & _SEEN_REPLY:
        return False
    tcp = attribute_map(attributes.get(_PROTOCOL_INFO, b"")).get(_TCP_INFO, b"")
    return attribute_map(tcp).get(_TCP_STATE) == _SYN_SENT


def _read_flow(attributes: dict[int, bytes], family: Family, protocol: Transport) -> Flow | None:
    directions = []
    for kind in (_ORIGINAL, _REPLY):
        parts = attribute_map(attributes[kind])
        addresses, transport = attribute_map(parts[_ADDRESSES]), attribute_map(parts[_TRANSPORT])
        if transport[_PROTOCOL][0] != protocol:
            return None
        directions.append(
            Direction(
                addresses[_SOURCE[family]],
                int.from_bytes(transport.get(_SOURCE_PORT, b"")),
                addresses[_DESTINATION[family]],
                int.from_bytes(transport.get(_DESTINATION_PORT, b"")),
            )
        )
    zone, flow_id = (int.from_bytes(attributes.get(kind, b"")) for kind in (_ZONE, _ID))
    return Flow(protocol, directions[0], directions[1], zone, flow_id, _is_opening(attributes))
