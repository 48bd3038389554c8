"""IPVS, over generic netlink."""

import errno
import socket
import struct
from collections.abc import Iterable
from functools import cached_property

from proxy.kernel import netlink
from proxy.kernel.bulk import Request, request_each
from proxy.kernel.ipvs.api import (
    Change,
    Connections,
    Flags,
    Forwarding,
    Listener,
    RealServer,
    Timeouts,
    Verb,
    VirtualServer,
)
from proxy.kernel.netlink import attribute, attribute_map, nested, string
from proxy.net import Family, Transport, family_of

_CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 16, 3, 1, 2

_SERVICE_COMMANDS = {Verb.ADD: 1, Verb.EDIT: 2, Verb.DELETE: 3}
_DESTINATION_COMMANDS = {Verb.ADD: 5, Verb.EDIT: 6, Verb.DELETE: 7}
_GET_SERVICE, _GET_DESTINATION, _SET_CONFIG, _GET_CONFIG = 4, 8, 12, 13
_HEADER_SIZE = 4

_SERVICE, _DESTINATION = 1, 2
_TIMEOUTS = (4, 5, 6)
_FAMILY, _PROTOCOL, _ADDRESS, _PORT, _MARK, _SCHEDULER, _FLAGS, _TIMEOUT, _NETMASK = range(1, 10)
_REAL_ADDRESS, _REAL_PORT, _FORWARDING, _WEIGHT, _UPPER, _LOWER, _ACTIVE, _INACTIVE = range(1, 9)
_REAL_FAMILY = 11

_PERSISTENT, _HASHED = 0x1, 0x2
_FORWARDING_MASK = 0x7
_ADDRESS_FIELD_SIZE = 16

_U16, _U32 = struct.Struct("=H"), struct.Struct("=I")
_NO_THRESHOLDS = attribute(_UPPER, bytes(4)) + attribute(_LOWER, bytes(4))
# Persistence is by whole address. IPv4 says so with a mask, and IPv6 with a length.
_WHOLE_ADDRESS = {Family.IPV4: b"\xff" * 4, Family.IPV6: _U32.pack(128)}


class LinuxIpvs:
    def __init__(self) -> None:
        self._socket = netlink.NetlinkSocket(netlink.NETLINK_GENERIC)

    def virtual_servers(self) -> list[VirtualServer]:
        replies = self._socket.dump(self._family_id, _command(_GET_SERVICE))
        services = [_fields(reply, _SERVICE) for reply in replies]
        return [_read_virtual_server(fields) for fields in services if _MARK not in fields]

    def virtual_server(self, listener: Listener) -> VirtualServer | None:
        try:
            [reply] = self._socket.request(self._family_id, _command(_GET_SERVICE, listener))
        except ProcessLookupError:
            return None
        return _read_virtual_server(_fields(reply, _SERVICE))

    def real_servers(self, listener: Listener) -> Connections:
        replies = self._socket.dump(self._family_id, _command(_GET_DESTINATION, listener))
        return dict(_read_real_server(listener, _fields(each, _DESTINATION)) for each in replies)

    def apply(self, changes: Iterable[Change]) -> list[RealServer]:
        refused = request_each(self._socket, list(changes), self._encode, _is_bad_address)
        return [server for _, server in refused if isinstance(server, RealServer)]

    def timeouts(self) -> Timeouts:
        [reply] = self._socket.request(self._family_id, _command(_GET_CONFIG))
        fields = attribute_map(reply, _HEADER_SIZE)
        return Timeouts(*(_number(fields[kind]) for kind in _TIMEOUTS))

    def set_timeouts(self, timeouts: Timeouts) -> None:
        values = b"".join(map(attribute, _TIMEOUTS, map(_U32.pack, timeouts)))
        self._socket.request(self._family_id, _command(_SET_CONFIG) + values)

    @cached_property
    def _family_id(self) -> int:
        # Asking makes the kernel load the module, if it has one.
        question = _command(_GET_FAMILY) + string(_FAMILY_NAME, "IPVS")
        try:
            [reply] = self._socket.request(_CONTROLLER, question)
        except FileNotFoundError:
            raise OSError(errno.EOPNOTSUPP, "this kernel has no IPVS") from None
        return _number(attribute_map(reply, _HEADER_SIZE)[_FAMILY_ID])

    def _encode(self, change: Change) -> Request:
        verb, server = change
        if isinstance(server, VirtualServer):
            payload = _command(_SERVICE_COMMANDS[verb], server.listener, _settings(server))
        else:
            payload = _command(_DESTINATION_COMMANDS[verb], server.listener) + _destination(server)
        return self._family_id, 0, payload


def _is_bad_address(change: Change, code: int) -> bool:
    is_new = change.verb is Verb.ADD
    return code == errno.EINVAL and is_new and isinstance(change.server, RealServer)


def _command(number: int, listener: Listener | None = None, settings: bytes = b"") -> bytes:
    header = bytes((number, 1, 0, 0))
    if listener is None:
        return header
    return header + nested(
        _SERVICE,
        attribute(_FAMILY, _U16.pack(family_of(listener.address).socket_family)),
        attribute(_PROTOCOL, _U16.pack(listener.protocol)),
        attribute(_ADDRESS, listener.address.ljust(_ADDRESS_FIELD_SIZE, b"\0")),
        attribute(_PORT, listener.port.to_bytes(2)),
        settings,
    )


def _settings(server: VirtualServer) -> bytes:
    flags = int(server.flags) | (_PERSISTENT if server.persistence_seconds else 0)
    return (
        string(_SCHEDULER, server.scheduler)
        + attribute(_FLAGS, struct.pack("=II", flags, 0xFFFFFFFF))
        + attribute(_TIMEOUT, _U32.pack(server.persistence_seconds))
        + attribute(_NETMASK, _WHOLE_ADDRESS[family_of(server.listener.address)])
    )


def _destination(server: RealServer) -> bytes:
    return nested(
        _DESTINATION,
        attribute(_REAL_ADDRESS, server.address.ljust(_ADDRESS_FIELD_SIZE, b"\0")),
        attribute(_REAL_PORT, server.port.to_bytes(2)),
        attribute(_REAL_FAMILY, _U16.pack(family_of(server.address).socket_family)),
        attribute(_FORWARDING, _U32.pack(server.forwarding)),
        attribute(_WEIGHT, _U32.pack(server.weight)),
        _NO_THRESHOLDS,
    )


def _fields(reply: bytes, kind: int) -> dict[int, bytes]:
    return attribute_map(attribute_map(reply, _HEADER_SIZE)[kind])


def _number(value: bytes) -> int:
    return int((_U16 if len(value) == 2 else _U32).unpack_from(value)[0])


def _address(value: bytes, family: bytes) -> bytes:
    return value[:4] if _number(family) == socket.AF_INET else value


def _read_virtual_server(fields: dict[int, bytes]) -> VirtualServer:
    listener = Listener(
        _address(fields[_ADDRESS], fields[_FAMILY]),
        Transport(_number(fields[_PROTOCOL])),
        int.from_bytes(fields[_PORT]),
    )
    flags = _number(fields[_FLAGS])
    return VirtualServer(
        listener,
        netlink.read_string(fields[_SCHEDULER]),
        Flags(flags & ~(_PERSISTENT | _HASHED)),
        _number(fields[_TIMEOUT]) if flags & _PERSISTENT else 0,
    )


def _read_real_server(listener: Listener, fields: dict[int, bytes]) -> tuple[RealServer, int]:
    server = RealServer(
        listener,
        _address(fields[_REAL_ADDRESS], fields[_REAL_FAMILY]),
        int.from_bytes(fields[_REAL_PORT]),
        _number(fields[_WEIGHT]),
        Forwarding(_number(fields[_FORWARDING]) & _FORWARDING_MASK),
    )
    return server, _number(fields[_ACTIVE]) + _number(fields[_INACTIVE])
