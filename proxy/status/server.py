"""Serves any number of HTTP ports from one thread, which never waits on a client.

It stands on `selectors`, and not asyncio, because the sync loop must open and close ports in its
own order, without a round trip to this thread.
"""

import errno
import logging
import selectors
import socket
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from proxy.net import Address, family_of, format_address
from proxy.status import http

log = logging.getLogger(__name__)

# Past either limit, the connection that has gone longest without an answer is closed.
MAX_CONNECTIONS = 2048
IDLE_SECONDS = 120

_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


class Listener:
    def __init__(self, sock: socket.socket, handler: http.Handler) -> None:
        self.socket = sock
        self.handler = handler
        self.connections: set[_Connection] = set()


class _Connection:
    def __init__(self, sock: socket.socket, listener: Listener) -> None:
        self.socket = sock
        self.listener = listener
        self.dialogue = http.Dialogue(partial(_handle, listener.handler))
        self.unsent = b""


def _new_selector() -> selectors.BaseSelector:
    if sys.platform == "win32":
        from proxy.status.windows_selector import WindowsSelector

        return WindowsSelector()
    return selectors.DefaultSelector()


class HttpServer:
    """`listen` and `close` may be called from any thread; `poll` from one."""

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, max_connections: int = MAX_CONNECTIONS
    ) -> None:
        self._clock = clock
        self._max_connections = max_connections
        self._selector = _new_selector()
        # Outside Linux, a selector that is waiting doesn't see a new socket until it is woken.
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._alarm, selectors.EVENT_READ)
        self._lock = threading.Lock()
        self._last_active: OrderedDict[_Connection, float] = OrderedDict()

    def listen(
        self, address: Address, port: int, handler: http.Handler, *, dual_stack: bool = False
    ) -> Listener:
        """Raises OSError. `dual_stack` lets the IPv6 wildcard take IPv4 too."""
        sock = socket.create_server(
            (format_address(address), port),
            family=family_of(address).socket_family,
            backlog=socket.SOMAXCONN,
            dualstack_ipv6=dual_stack,
        )
        return self.adopt(sock, handler)

    def adopt(self, sock: socket.socket, handler: http.Handler) -> Listener:
        """Serve a socket that is listening already."""
        sock.setblocking(False)
        listener = Listener(sock, handler)
        with self._lock:
            self._selector.register(sock, selectors.EVENT_READ, listener)
        with suppress(BlockingIOError):
            self._bell.send(b"!")
        return listener

    def close(self, listener: Listener) -> None:
        """Its connections go too, or a balancer that keeps one open would never notice."""
        with self._lock:
            for connection in list(listener.connections):
                self._drop(connection)
            self._selector.unregister(listener.socket)
            listener.socket.close()

    def shut_down(self) -> None:
        for key in list(self._selector.get_map().values()):
            if isinstance(key.data, Listener):
                self.close(key.data)
        for each in (self._selector, self._alarm, self._bell):
            each.close()

    def poll(self, seconds: float) -> None:
        """Wait at most that long for clients, and take one step with each that is ready."""
        for key, _ in self._selector.select(seconds):
            with self._lock:
                if key.data is None:
                    self._alarm.recv(4096)
                elif key.data.socket.fileno() < 0:
                    pass  # It has been closed since the selector named it.
                elif isinstance(key.data, Listener):
                    self._accept(key.data)
                else:
                    self._step(key.data)
        with self._lock:
            self._drop_idle()

    def _accept(self, listener: Listener) -> None:
        try:
            sock, _ = listener.socket.accept()
        except OSError as error:
            if error.errno in _OUT_OF_DESCRIPTORS:
                self._free_a_descriptor()
            return
        if len(self._last_active) >= self._max_connections:
            self._drop(next(iter(self._last_active)))
        sock.setblocking(False)
        connection = _Connection(sock, listener)
        listener.connections.add(connection)
        self._last_active[connection] = self._clock()
        self._selector.register(sock, selectors.EVENT_READ, connection)

    def _free_a_descriptor(self) -> None:
        if self._last_active:
            self._drop(next(iter(self._last_active)))
        else:
            # The listener stays ready, so without a pause this thread would spin.
            time.sleep(0.05)

    def _step(self, connection: _Connection) -> None:
        """At most one answer a turn, so that a client with many requests can't hold up the rest."""
        try:
            is_answering = bool(connection.unsent) or self._answer(connection)
            if not is_answering:
                connection.dialogue.receive(connection.socket.recv(http.MAX_REQUEST_BYTES))
                is_answering = self._answer(connection)
            if is_answering:
                connection.unsent = connection.unsent[connection.socket.send(connection.unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._drop(connection)
            return
        if connection.dialogue.is_over and not connection.unsent:
            self._drop(connection)
            return
        # The next request may have been read already, and would then cause no read event.
        events = selectors.EVENT_WRITE if is_answering else selectors.EVENT_READ
        self._selector.modify(connection.socket, events, connection)

    def _answer(self, connection: _Connection) -> bool:
        connection.unsent = connection.dialogue.answer()
        if connection.unsent:
            self._last_active[connection] = self._clock()
            self._last_active.move_to_end(connection)
        return bool(connection.unsent)

    def _drop_idle(self) -> None:
        limit = self._clock() - IDLE_SECONDS
        while self._last_active and next(iter(self._last_active.values())) < limit:
            self._drop(next(iter(self._last_active)))

    def _drop(self, connection: _Connection) -> None:
        del self._last_active[connection]
        connection.listener.connections.remove(connection)
        self._selector.unregister(connection.socket)
        with suppress(OSError):
            connection.socket.close()


def bind_failure(error: OSError) -> str:
    """Why `listen` failed, without the address that `socket` appends as a Python tuple."""
    return (error.strerror or str(error)).partition(" (while attempting")[0]


def _handle(handler: http.Handler, request: http.Request) -> http.Response:
    try:
        return handler(request)
    except Exception:
        # A fault in one page must not stop the health checks.
        log.exception("Failed to answer a request", extra={"path": request.path})
        return http.Response(500, b"internal error\n")
