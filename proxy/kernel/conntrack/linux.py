"""The running kernel's connection tracking table, over netlink."""

import errno
import sys
from collections.abc import Iterator
from contextlib import closing, suppress

from proxy.kernel.conntrack.api import Direction, Flow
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
_GET, _DELETE = 0x101, 0x102
_ORIGINAL, _REPLY, _ID, _ZONE, _FILTER = 1, 2, 12, 18, 25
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
        self, family: Family, protocol: Transport, port: int, address: Address | None = None
    ) -> Iterator[Flow]:
        request = netfilter_header(family.socket_family) + _filter(family, protocol, port, address)
        # A socket of its own, so that flows can be deleted, or the stream abandoned, midway.
        with closing(NetlinkSocket(NETLINK_NETFILTER)) as netlink, suppress(DumpInterruptedError):
            for payload in netlink.dump(_GET, request):
                flow = _read_flow(payload, family, protocol)
                # Kernels before 5.8 ignore the filter.
                if flow is not None and flow.original.goes_to(address, port):
                    yield flow

    def delete(self, flow: Flow) -> bool:
        family = family_of(flow.original.source)
        request = netfilter_header(family.socket_family) + _tuple(family, flow)
        if flow.zone:
            request += attribute(_ZONE, flow.zone.to_bytes(2))
        if flow.id:
            request += be32(_ID, flow.id)
        try:
            self._netlink.request(_DELETE, request)
        except OSError as error:
            if error.errno == errno.ENOENT:
                return False
            raise
        return True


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


def _read_flow(payload: bytes, family: Family, protocol: Transport) -> Flow | None:
    attributes = attribute_map(payload, 4)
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
    return Flow(protocol, directions[0], directions[1], zone, flow_id)
