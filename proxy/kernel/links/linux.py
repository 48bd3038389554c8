"""Interfaces and addresses, over rtnetlink."""

import errno
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from proxy.kernel import netlink
from proxy.kernel.bulk import Request, request_each
from proxy.kernel.links.api import InterfaceAddress
from proxy.kernel.netlink import attribute, attribute_map, string
from proxy.net import Address, Family, family_of, format_address

_GET_LINK = 18
_NEW_ADDRESS, _DELETE_ADDRESS, _GET_ADDRESS = 20, 21, 22
_GET_ROUTE = 26

_LINK_NAME, _LINK_FILTER = 3, 29
_WITHOUT_STATISTICS = attribute(_LINK_FILTER, struct.pack("=I", 1 << 3))
_PEER_ADDRESS, _LOCAL_ADDRESS = 1, 2
_NO_DUPLICATE_DETECTION = 0x02
_ROUTE_DESTINATION = 1
_LOCAL_ROUTE = 2
# No route, or one of the types unreachable, prohibit and blackhole.
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL)

_SOL_NETLINK, _STRICT_CHECKS = 270, 12
_DUMP_ATTEMPTS = 5

_LINK_HEADER = struct.Struct("=4xi8x")  # index
_ADDRESS_HEADER = struct.Struct("=BBBxI")  # family, prefix length, flags, index
_ROUTE_HEADER = struct.Struct("=BB5xB4x")  # family, prefix length, type


class _Assigned(NamedTuple):
    interface: int
    address: Address
    prefix_length: int


class _Binding(NamedTuple):
    name: str
    address: Address

    def __str__(self) -> str:
        return f"{format_address(self.address)} on {self.name}"


class LinuxLinks:
    def __init__(self) -> None:
        self._socket = netlink.NetlinkSocket(netlink.NETLINK_ROUTE)
        self._can_filter = False
        # Before Linux 4.20, a dump can't be narrowed to one interface.
        with suppress(OSError):
            self._socket.socket.setsockopt(_SOL_NETLINK, _STRICT_CHECKS, 1)
            self._can_filter = True

    def addresses(self, without: str = "") -> list[InterfaceAddress]:
        names = self._names()
        wanted = {index: name for index, name in names.items() if name != without}
        if self._can_filter and len(wanted) < len(names):
            found = list(self._assigned_to_each(wanted))
        else:
            found = self._assigned(socket.AF_UNSPEC)
        return [
            InterfaceAddress(wanted[index], address)
            for index, address, _ in found
            if index in wanted
        ]

    def is_local(self, address: Address) -> bool:
        header = _ROUTE_HEADER.pack(family_of(address).socket_family, 8 * len(address), 0)
        try:
            [route] = self._socket.request(
                _GET_ROUTE, header + attribute(_ROUTE_DESTINATION, address)
            )
        except OSError as error:
            if error.errno in _NO_ROUTE:
                return False
            raise
        return bool(_ROUTE_HEADER.unpack_from(route)[2] == _LOCAL_ROUTE)

    def exists(self, name: str) -> bool:
        try:
            return bool(self._index(name))
        except OSError as error:
            if error.errno == errno.ENODEV:
                return False
            raise

    def add_dummy(self, name: str) -> None:
        _change_link("add", name, kind="dummy")

    def delete(self, name: str) -> None:
        _change_link("del", name)

    def bound(self, name: str, family: Family) -> list[Address]:
        index, size = self._index(name), family.address_size
        return [
            address
            for interface, address, length in self._assigned(family.socket_family, index)
            if interface == index and len(address) == size and length == 8 * size
        ]

    def bind(self, name: str, addresses: Iterable[Address]) -> None:
        self._change(_NEW_ADDRESS, netlink.CREATE | netlink.EXCLUSIVE, name, addresses)

    def unbind(self, name: str, addresses: Iterable[Address]) -> None:
        self._change(_DELETE_ADDRESS, 0, name, addresses)

    def _change(self, kind: int, flags: int, name: str, addresses: Iterable[Address]) -> None:
        index = self._index(name)

        def encode(binding: _Binding) -> Request:
            address = binding.address
            header = _ADDRESS_HEADER.pack(
                family_of(address).socket_family, 8 * len(address), _NO_DUPLICATE_DETECTION, index
            )
            both = attribute(_LOCAL_ADDRESS, address) + attribute(_PEER_ADDRESS, address)
            return kind, flags, header + both

        request_each(self._socket, [_Binding(name, address) for address in addresses], encode)

    def _index(self, name: str) -> int:
        question = _LINK_HEADER.pack(0) + string(_LINK_NAME, name) + _WITHOUT_STATISTICS
        try:
            [link] = self._socket.request(_GET_LINK, question)
        except OSError as error:
            raise _refusal(name, error.errno or errno.EIO) from None
        return int(_LINK_HEADER.unpack_from(link)[0])

    def _names(self) -> dict[int, str]:
        return {
            _LINK_HEADER.unpack_from(link)[0]: netlink.read_string(
                attribute_map(link, _LINK_HEADER.size)[_LINK_NAME]
            )
            for link in self._dump(_GET_LINK, _LINK_HEADER.pack(0) + _WITHOUT_STATISTICS)
        }

    def _assigned_to_each(self, indexes: Iterable[int]) -> Iterator[_Assigned]:
        for index in indexes:
            try:
                yield from self._assigned(socket.AF_UNSPEC, index)
            except OSError as error:
                # A pod's interface may go at any moment.
                if error.errno != errno.ENODEV:
                    raise

    def _assigned(self, family: int, index: int = 0) -> list[_Assigned]:
        found = []
        for reply in self._dump(_GET_ADDRESS, _ADDRESS_HEADER.pack(family, 0, 0, index)):
            its_family, length, _, interface = _ADDRESS_HEADER.unpack_from(reply)
            if its_family in (socket.AF_INET, socket.AF_INET6):
                fields = attribute_map(reply, _ADDRESS_HEADER.size)
                # IPv6 gives a local address only where the peer's differs from it.
                address = fields.get(_LOCAL_ADDRESS) or fields[_PEER_ADDRESS]
                found.append(_Assigned(interface, address, length))
        return found

    def _dump(self, kind: int, payload: bytes) -> list[bytes]:
        for _ in range(_DUMP_ATTEMPTS - 1):
            with suppress(netlink.DumpInterruptedError):
                return list(self._socket.dump(kind, payload))
        return list(self._socket.dump(kind, payload))


def _change_link(command: str, name: str, **settings: str) -> None:
    # Imported late: only a node that enters or leaves IPVS mode need pay for it.
    from pyroute2 import IPRoute, NetlinkError

    try:
        with IPRoute(groups=0) as route:
            route.link(command, ifname=name, **settings)
    except NetlinkError as error:
        raise _refusal(name, error.code) from None


def _refusal(name: str, code: int) -> OSError:
    return OSError(code, f"interface {name}: {os.strerror(code)}")
