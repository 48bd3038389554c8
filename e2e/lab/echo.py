"""Servers that answer "ENDPOINT SOURCE\\n": who was reached, and the address that it saw.

Whatever a client sends is answered, and so is the opening of a TCP connection. That of an SCTP
association is not: it is accepted before the client has its COOKIE ACK, so an answer could overtake
that, be discarded, and come again only seconds later.
"""

import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from e2e.lab.namespace import Namespace
from e2e.lab.waiting import scaled
from proxy.net import Address, Family, Transport, family_of, format_address, format_host_port

_IP_PKTINFO = 8


def open_socket(host: Namespace, family: Family, protocol: Transport) -> socket.socket:
    kind = socket.SOCK_DGRAM if protocol is Transport.UDP else socket.SOCK_STREAM
    opened = host.socket(family.socket_family, kind | socket.SOCK_NONBLOCK, protocol)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if family is Family.IPV6:
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    return opened


class EchoServers:
    """All of a network's servers, on one thread."""

    def __init__(self) -> None:
        self._selector = selectors.EpollSelector()
        self._listening: dict[tuple[Namespace, Address, int, Transport], socket.socket] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="echo", daemon=True)
        self._thread.start()

    def listen(self, host: Namespace, address: Address, port: int, protocol: Transport) -> None:
        """An address of zeros stands for all of the host's."""
        if (host, address, port, protocol) in self._listening:
            return
        server = open_socket(host, family_of(address), protocol)
        server.bind((format_address(address), port))
        if protocol is not Transport.UDP:
            server.listen(4096)
            self._watch(server, self._accept)
        else:
            if family_of(address) is Family.IPV4:
                server.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
            else:
                server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
            self._watch(server, _answer_datagrams)
        self._listening[host, address, port, protocol] = server

    def stop_listening(self, host: Namespace) -> None:
        with self._lock:
            for place in [each for each in self._listening if each[0] is host]:
                server = self._listening.pop(place)
                self._selector.unregister(server)
                server.close()

    def answer_waiting(self) -> None:
        """Answer all that has arrived, so that a starved thread is never taken for a drop."""
        with self._lock:
            for key, _ in self._selector.select(0):
                with suppress(OSError):  # the socket is drained, or the client has gone
                    key.data()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        for key in list(self._selector.get_map().values()):
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()
        self._selector.close()

    def _serve(self) -> None:
        while not self._closing.is_set():
            if self._selector.select(scaled(0.02)):
                self.answer_waiting()

    def _watch(self, watched: socket.socket, handler: Callable[[socket.socket], None]) -> None:
        self._selector.register(watched, selectors.EVENT_READ, partial(handler, watched))

    def _accept(self, server: socket.socket) -> None:
        while True:
            connection, _ = server.accept()
            connection.setblocking(False)
            self._watch(connection, self._answer_stream)
            with suppress(OSError):
                if connection.proto == Transport.TCP or connection.recv(65536):
                    _greet(connection)

    def _answer_stream(self, connection: socket.socket) -> None:
        with suppress(OSError):
            if connection.recv(65536):
                _greet(connection)
                return
        self._selector.unregister(connection)
        connection.close()


def _greet(connection: socket.socket) -> None:
    host, port = connection.getsockname()[:2]
    address = socket.inet_pton(connection.family, host)
    connection.send(_answer(address, port, connection.getpeername()[0]))


def _answer_datagrams(server: socket.socket) -> None:
    while True:
        _, [(level, kind, info)], _, client = server.recvmsg(2048, 64)
        # The reply must come from the address that was asked, by whichever interface.
        if server.family == socket.AF_INET:
            address = info[8:12]
            origin = bytes(4) + address + bytes(4)
        else:
            address = info[:16]
            origin = address + bytes(4)
        answer = _answer(address, server.getsockname()[1], client[0])
        with suppress(OSError):  # a rule may refuse the reply
            server.sendmsg([answer], [(level, kind, origin)], 0, client)


def _answer(address: Address, port: int, source: str) -> bytes:
    return f"{format_host_port(address, port)} {source}\n".encode()
