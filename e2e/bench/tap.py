"""When IPv4 TCP packets reached a host, by the kernel's own timestamps."""

import select
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from e2e.lab.namespace import Namespace

_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_NS_PER_SECOND = 1_000_000_000
# An IPv4 header with no options, and then TCP's: the whole length, source port, size and flags.
_HEADERS, _IP_HEADER_SIZE = struct.Struct("!2xH16xH10xBB"), 20
_SYN = 0x02


class Tap:
    """Times are those of `time.time_ns`. Each packet is told of only once."""

    def __init__(self, host: Namespace) -> None:
        kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
        self._socket = host.socket(socket.AF_INET, kind, socket.IPPROTO_TCP)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    def close(self) -> None:
        self._socket.close()

    def wait(self, seconds: float) -> None:
        """Until there is a packet."""
        select.select([self._socket], [], [], seconds)

    def last_syn(self) -> int | None:
        return max((at for at, _, flags, _ in self._packets() if flags == _SYN), default=None)

    def first_data(self, source_port: int) -> int | None:
        times = (at for at, port, _, size in self._packets() if port == source_port and size)
        return min(times, default=None)

    def _packets(self) -> Iterator[tuple[int, int, int, int]]:
        """The time, source port, flags and size of payload of each that is waiting."""
        with suppress(BlockingIOError):
            while True:
                packet, notes, _, _ = self._socket.recvmsg(64, socket.CMSG_SPACE(_TIMESPEC.size))
                seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
                length, port, words, flags = _HEADERS.unpack_from(packet)
                size = length - _IP_HEADER_SIZE - 4 * (words >> 4)
                yield seconds * _NS_PER_SECOND + nanoseconds, port, flags, size
