"""When an IPv4 SYN reached a pod, by the kernel's own timestamp."""

import socket
import struct
from contextlib import suppress

from e2e.lab.namespace import Namespace

_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_NS_PER_SECOND = 1_000_000_000
# Behind an IPv4 header with no options.
_FLAGS_OFFSET, _SYN = 33, 0x02


class Tap:
    def __init__(self, host: Namespace) -> None:
        kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
        self._socket = host.socket(socket.AF_INET, kind, socket.IPPROTO_TCP)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    def close(self) -> None:
        self._socket.close()

    def last_syn(self) -> int | None:
        """The `time.time_ns` of the latest since this was last asked."""
        arrived_at = None
        with suppress(BlockingIOError):
            while True:
                packet, notes, _, _ = self._socket.recvmsg(64, socket.CMSG_SPACE(_TIMESPEC.size))
                if packet[_FLAGS_OFFSET] == _SYN:
                    seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
                    arrived_at = seconds * _NS_PER_SECOND + nanoseconds
        return arrived_at
