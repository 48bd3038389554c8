"""Netlink messages and attributes, packed by hand.

pyroute2 builds an object for each attribute, and takes longer to import than a small cluster
takes to program, so the start-up path and the bulk paths come through here instead.
"""

import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

NETLINK_ROUTE = 0
NETLINK_NETFILTER = 12
NETLINK_GENERIC = 16

REQUEST = 0x1
ACK = 0x4
DUMP = 0x300
EXCLUSIVE = 0x200
CREATE = 0x400
APPEND = 0x800
DUMP_INTERRUPTED = 0x10

ERROR = 2
DONE = 3

NESTED = 0x8000
MAX_ATTRIBUTE_SIZE = 0xFFFF

_SOL_NETLINK = 270
_ADD_MEMBERSHIP, _DROP_MEMBERSHIP = 1, 2
_CAP_ACK = 10
_SO_SNDBUFFORCE = 32
_RECEIVE_SIZE = 1 << 16
_REPLY_TIMEOUT_SECONDS = 60
_TYPE_MASK = 0x3FFF

_MESSAGE_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE_HEADER = struct.Struct("=HH")
_PADDING = (b"", b"\0\0\0", b"\0\0", b"\0")


class Message(NamedTuple):
    type: int
    flags: int
    sequence: int
    sender: int
    payload: bytes

    @property
    def errno(self) -> int:
        """What an ERROR or DONE message reports; 0 is success."""
        return -int(struct.unpack_from("=i", self.payload)[0]) if self.payload else 0


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE_HEADER.pack(4 + len(value), kind) + value + _PADDING[len(value) & 3]


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | NESTED, b"".join(attributes))


def string(kind: int, text: str) -> bytes:
    return attribute(kind, text.encode() + b"\0")


def be32(kind: int, number: int) -> bytes:
    return _ATTRIBUTE_HEADER.pack(8, kind) + number.to_bytes(4)


def be64(kind: int, number: int) -> bytes:
    return attribute(kind, number.to_bytes(8))


def read_attributes(data: bytes, offset: int = 0) -> list[tuple[int, bytes]]:
    found = []
    end = len(data) - 3
    while offset < end:
        length, kind = _ATTRIBUTE_HEADER.unpack_from(data, offset)
        if length < 4:
            break
        found.append((kind & _TYPE_MASK, data[offset + 4 : offset + length]))
        offset += (length + 3) & ~3
    return found


def attribute_map(data: bytes, offset: int = 0) -> dict[int, bytes]:
    return dict(read_attributes(data, offset))


def read_string(value: bytes) -> str:
    return value.partition(b"\0")[0].decode(errors="replace")


def message(kind: int, flags: int, sequence: int, payload: bytes) -> bytes:
    return _MESSAGE_HEADER.pack(16 + len(payload), kind, REQUEST | flags, sequence, 0) + payload


def read_messages(data: bytes) -> Iterator[Message]:
    offset = 0
    while offset + 16 <= len(data):
        length, kind, flags, sequence, sender = _MESSAGE_HEADER.unpack_from(data, offset)
        yield Message(kind, flags, sequence, sender, data[offset + 16 : offset + length])
        offset += (max(length, 16) + 3) & ~3


def netfilter_header(family: int, resource: int = 0) -> bytes:
    return struct.pack("!BBH", family, 0, resource)


class DumpInterruptedError(OSError):
    """The kernel's state changed during a dump, so what was read may not hang together."""


class NetlinkSocket:
    """For one thread at a time. It stays in the network namespace that it was opened in."""

    def __init__(self, protocol: int) -> None:
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        # Without this, an error quotes the whole message that caused it.
        self.socket.setsockopt(_SOL_NETLINK, _CAP_ACK, 1)
        timeout = struct.pack("ll", _REPLY_TIMEOUT_SECONDS, 0)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
        self.socket.bind((0, 0))
        self.port_id: int = self.socket.getsockname()[0]
        self._sequence = 0

    def close(self) -> None:
        self.socket.close()

    def set_membership(self, group: int, is_member: bool) -> None:
        self.socket.setsockopt(
            _SOL_NETLINK, _ADD_MEMBERSHIP if is_member else _DROP_MEMBERSHIP, group
        )

    def next_sequence(self) -> int:
        self._sequence = self._sequence % 0xFFFFFFFF + 1
        return self._sequence

    def send(self, data: bytes | bytearray) -> None:
        """Send one datagram, however large. The kernel has handled it when this returns."""
        if len(data) + 1024 > self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF):
            try:
                self.socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(data) + 1024)
            except PermissionError:
                # In a user namespace, net.core.wmem_max is as far as we can go.
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(data) + 1024)
        self.socket.send(data)

    def queued(self) -> Iterator[Message]:
        """The messages that are already waiting. Raises ENOBUFS once if some were lost."""
        while True:
            try:
                data = self.socket.recv(_RECEIVE_SIZE, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            yield from read_messages(data)

    def request(self, kind: int, payload: bytes, flags: int = 0) -> list[bytes]:
        """Send one request, and return the payloads of its replies."""
        return list(self._exchange(kind, flags | ACK, payload))

    def dump(self, kind: int, payload: bytes) -> Iterator[bytes]:
        """Stream a dump's payloads. Read it to its end before the next request."""
        return self._exchange(kind, DUMP, payload)

    def _exchange(self, kind: int, flags: int, payload: bytes) -> Iterator[bytes]:
        sequence = self.next_sequence()
        self.send(message(kind, flags, sequence, payload))
        was_interrupted = False
        while True:
            for reply in read_messages(self.socket.recv(_RECEIVE_SIZE)):
                if reply.sequence != sequence:
                    continue
                was_interrupted |= bool(reply.flags & DUMP_INTERRUPTED)
                if reply.type not in (ERROR, DONE):
                    yield reply.payload
                elif reply.errno:
                    raise OSError(reply.errno, os.strerror(reply.errno))
                elif was_interrupted:
                    raise DumpInterruptedError("the kernel's state changed while it was being read")
                else:
                    return
