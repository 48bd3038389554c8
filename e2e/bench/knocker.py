"""Opens connections from a pod and sees them arrive, on one thread and in microseconds."""

import select
import socket
import struct
import time
from contextlib import ExitStack, suppress

from e2e.bench.loads import TARGET_PORT, Frontend
from e2e.lab.echo import open_socket
from e2e.lab.namespace import Namespace
from e2e.lab.waiting import scaled
from proxy.net import Family, Transport, family_of, format_address

# A packet crosses the namespaces inside its sender's system call, unless a neighbour is unknown.
_PATIENCE_SECONDS = 0.001
# Closing with a reset leaves no TIME_WAIT to use up the ports.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
# IP_RECVORIGDSTADDR and its twin, and where the address lies in what they tell.
_TELL_DESTINATION = {Family.IPV4: (socket.IPPROTO_IP, 20), Family.IPV6: (socket.IPPROTO_IPV6, 74)}
_ADDRESS_AT = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class Knocker:
    def __init__(self, client: Namespace, servers: dict[Family, Namespace]) -> None:
        self._stack = ExitStack()
        self._servers = {
            (family, protocol): self._listen(host, family, protocol)
            for family, host in servers.items()
            for protocol in (Transport.TCP, Transport.UDP)
        }
        self._client = client
        # The last knock's, by `time.time_ns`, which is the clock of the kernel's timestamps.
        self.started_at = self.ended_at = 0

    def close(self) -> None:
        self._stack.close()

    def knock(self, frontend: Frontend, patience: float = _PATIENCE_SECONDS) -> str | None:
        """The address at which one new connection arrived, or None."""
        family, protocol = family_of(frontend.address), frontend.protocol
        server = self._servers[family, protocol]
        target = format_address(frontend.address), frontend.port
        with open_socket(self._client, family, protocol) as client, suppress(OSError):
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.started_at = time.time_ns()
            client.connect_ex(target)
            if protocol is Transport.UDP:
                client.send(b"?")
            has_arrived = select.select([server], [], [], scaled(patience))[0]
            self.ended_at = time.time_ns()
            if has_arrived:
                return _receive(server)
        return None

    def _listen(self, host: Namespace, family: Family, protocol: Transport) -> socket.socket:
        server = self._stack.enter_context(open_socket(host, family, protocol))
        server.bind(("", TARGET_PORT))
        if protocol is Transport.TCP:
            server.listen(4096)
        else:
            server.setsockopt(*_TELL_DESTINATION[family], 1)
        return server


def _receive(server: socket.socket) -> str | None:
    """Take all that is waiting, so that a late arrival isn't credited to the next knock."""
    address = None
    with suppress(BlockingIOError):
        while True:
            if server.proto == Transport.UDP:
                _, [(_, _, destination)], _, _ = server.recvmsg(1, 64)
                address = format_address(destination[_ADDRESS_AT[server.family]])
            else:
                with server.accept()[0] as connection:
                    address = connection.getsockname()[0]
    return address
