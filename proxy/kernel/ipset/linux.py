"""IP sets, over netfilter's netlink."""

import errno
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from proxy.kernel import netlink
from proxy.kernel.bulk import Request, request_each
from proxy.kernel.ipset.api import DEFAULT_MAX_ENTRIES, Entry, SetSpec, SetType
from proxy.kernel.netlink import attribute, attribute_map, be32, nested, string
from proxy.net import Address, Cidr, Family

_SUBSYSTEM = 6 << 8
_CREATE, _DESTROY, _LIST, _ADD, _DELETE, _GET_TYPE = 2, 3, 7, 9, 10, 13

_NAME, _TYPE, _REVISION, _FAMILY, _FLAGS, _DATA, _ENTRIES = range(2, 9)
_OLDEST_REVISION = 10
_IP, _CIDR, _PORT, _PORT_TO, _PROTOCOL = 1, 3, 4, 5, 7
_MAX_ENTRIES, _SIZE = 19, 24
_IP2, _CIDR2 = 20, 21
_NETWORK_ORDER = 0x4000
_NAMES_ONLY, _HEADER_ONLY = 1 << 1, 1 << 2

# The oldest protocol that kernels speak, and the only one before Linux 5.0.
_PREFACE = netlink.netfilter_header(socket.AF_INET) + attribute(1, bytes([6]))
_FAMILIES: dict[int, Family] = {family.socket_family: family for family in Family}

_FIRST_PRIVATE_ERROR = 4096
_STANDARD_ERRORS = {
    4098: errno.EOPNOTSUPP,  # no such type
    4100: errno.EBUSY,
    4352: errno.ENOSPC,
}


class LinuxIpsets:
    def __init__(self) -> None:
        self._socket = netlink.NetlinkSocket(netlink.NETLINK_NETFILTER)

    def names(self) -> list[str]:
        try:
            return [netlink.read_string(reply[_NAME]) for reply in self._list(None, _NAMES_ONLY)]
        except OSError as error:
            # This is how netfilter answers for a subsystem that it doesn't have.
            if error.errno == errno.EINVAL:
                return []
            raise

    def describe(self, name: str) -> SetSpec:
        [header] = self._list(name, _HEADER_ONLY)
        text = netlink.read_string(header[_TYPE])
        limit = attribute_map(header[_DATA]).get(_MAX_ENTRIES)
        return SetSpec(
            name,
            next((known for known in SetType if known == text), text),
            None if text == SetType.PORT else _FAMILIES.get(header[_FAMILY][0]),
            int.from_bytes(limit) if limit else DEFAULT_MAX_ENTRIES,
        )

    def size(self, name: str) -> int:
        [header] = self._list(name, _HEADER_ONLY)
        return int.from_bytes(attribute_map(header[_DATA])[_SIZE])

    def entries(self, name: str) -> list[Entry]:
        return [
            _read_entry(attribute_map(data))
            for reply in self._list(name, 0)
            for _, data in netlink.read_attributes(reply.get(_ENTRIES, b""))
        ]

    def create(self, spec: SetSpec) -> None:
        if spec.type == SetType.PORT:
            limits = _port(_PORT, 0) + _port(_PORT_TO, 65535)
        else:
            limits = be32(_MAX_ENTRIES | _NETWORK_ORDER, spec.max_entries)
        family = spec.family.socket_family if spec.family else socket.AF_UNSPEC
        kind = string(_TYPE, spec.type) + attribute(_FAMILY, bytes([family]))
        with _standard_errors(spec.name):
            revision = attribute(_REVISION, bytes([self._revision(kind)]))
            self._request(_CREATE, spec.name, kind + revision + nested(_DATA, limits))

    def destroy(self, name: str) -> None:
        with _standard_errors(name):
            self._request(_DESTROY, name)

    def add(self, name: str, entries: Iterable[Entry]) -> None:
        self._change(_ADD, name, entries)

    def remove(self, name: str, entries: Iterable[Entry]) -> None:
        self._change(_DELETE, name, entries)

    def _change(self, command: int, name: str, entries: Iterable[Entry]) -> None:
        preface = _PREFACE + string(_NAME, name)

        def encode(entry: Entry) -> Request:
            return _SUBSYSTEM | command, 0, preface + _write_entry(entry)

        with _standard_errors(name):
            request_each(self._socket, list(entries), encode)

    def _revision(self, kind: bytes) -> int:
        """The host's `ipset` can't list a revision newer than itself, so take an old one."""
        try:
            [reply] = self._socket.request(_SUBSYSTEM | _GET_TYPE, _PREFACE + kind)
        except FileExistsError:  # This is what the kernel says of a type that it lacks.
            raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP)) from None
        fields = attribute_map(reply, 4)
        # Revision 1 brought SCTP.
        return max(fields[_OLDEST_REVISION][0], min(fields[_REVISION][0], 1))

    def _request(self, command: int, name: str, more: bytes = b"") -> None:
        payload = _PREFACE + string(_NAME, name) + more
        self._socket.request(_SUBSYSTEM | command, payload, netlink.EXCLUSIVE)

    def _list(self, name: str | None, flags: int) -> list[dict[int, bytes]]:
        payload = _PREFACE + be32(_FLAGS | _NETWORK_ORDER, flags)
        if name is not None:
            payload += string(_NAME, name)
        with _standard_errors(name or "names"):
            return [
                attribute_map(each, 4) for each in self._socket.dump(_SUBSYSTEM | _LIST, payload)
            ]


@contextmanager
def _standard_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        code, text = error.errno or errno.EIO, error.strerror or str(error)
        if code >= _FIRST_PRIVATE_ERROR or code == errno.ERANGE:
            standard = _STANDARD_ERRORS.get(code, errno.EINVAL)
            code, text = standard, text.replace(os.strerror(code), os.strerror(standard))
        raise OSError(code, f"ipset {name}: {text}") from None


def _port(kind: int, port: int) -> bytes:
    return attribute(kind | _NETWORK_ORDER, port.to_bytes(2))


def _ip(kind: int, address: Address) -> bytes:
    return nested(kind, attribute((1 if len(address) == 4 else 2) | _NETWORK_ORDER, address))


def _write_entry(entry: Entry) -> bytes:
    fields = [_ip(_IP, entry.address)] if entry.address else []
    if entry.port is not None:
        fields.append(_port(_PORT, entry.port))
    if entry.protocol is not None:
        fields.append(attribute(_PROTOCOL, bytes([entry.protocol])))
    if network := entry.network:
        ip, cidr = (_IP2, _CIDR2) if entry.address else (_IP, _CIDR)
        fields.append(_ip(ip, network.first))
        if network.size > 1:
            fields.append(attribute(cidr, bytes([network.length])))
    return nested(_DATA, *fields)


def _read_entry(fields: dict[int, bytes]) -> Entry:
    # An address comes wrapped in one more attribute, which tells its family.
    address, second = (fields[kind][4:] if kind in fields else None for kind in (_IP, _IP2))
    if address and _CIDR in fields:
        return Entry(network=Cidr(address, fields[_CIDR][0]))
    length = fields.get(_CIDR2)
    return Entry(
        address,
        fields[_PROTOCOL][0] if _PROTOCOL in fields else None,
        int.from_bytes(fields[_PORT]) if _PORT in fields else None,
        (Cidr(second, length[0]) if length else Cidr.host(second)) if second else None,
    )
