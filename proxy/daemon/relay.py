"""Listens on one family's localhost NodePorts, and relays each connection to an endpoint."""

import asyncio
import logging
import random
import socket
import struct
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from proxy.cluster.objects import Key
from proxy.net import Address, family_of, format_address, format_host_port
from proxy.plan.localhost import Pin, RelayedPort, relayed_ports
from proxy.plan.model import Endpoint, Plan

log = logging.getLogger(__name__)

# Beyond this, new connections are reset, so that clients can't use up the daemon's descriptors.
MAX_CONNECTIONS = 4096
_CONNECT_SECONDS = 5
_RETRY_SECONDS = 5
_CHUNK_BYTES = 1 << 16
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Port:
    def __init__(self, plan: RelayedPort) -> None:
        self.plan = plan
        self.listener: socket.socket | None = None
        self.has_failed = False
        self._pin: Pin | None = None

    def choose(self) -> Endpoint:
        now = time.monotonic()
        choices = self.plan.choices(self._pin, now)
        self._pin = Pin(random.choices(choices, self.plan.weights(choices))[0], now)
        return self._pin.endpoint


class Relay:
    """`note` is for the sync loop's thread. All else happens on the one that calls `run`."""

    def __init__(
        self,
        address: Address,
        report: Callable[[int, int], None],
        post_event: Callable[[Key, str, str], None],
    ) -> None:
        """`report` hears how many ports are open, and how many attempts have just failed."""
        self._address = address
        self._report = report
        self._post_event = post_event
        self._loop = asyncio.new_event_loop()
        self._numbers: dict[Key, Collection[int]] = {}
        self._ports: dict[int, _Port] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._updates: asyncio.Queue[dict[int, RelayedPort | None]] = asyncio.Queue()

    def note(self, plan: Plan, changed: Collection[Key]) -> None:
        # All closing comes first, since a port may have passed from one Service to another.
        update: dict[int, RelayedPort | None] = {
            number: None for key in changed for number in self._numbers.pop(key, ())
        }
        for key in changed:
            if key in plan.services and (ports := relayed_ports(plan.services[key])):
                self._numbers[key] = ports
                update |= ports
        if update:
            self._loop.call_soon_threadsafe(self._updates.put_nowait, update)

    def run(self) -> None:
        self._loop.run_until_complete(self._follow_updates())

    async def _follow_updates(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    for number, plan in (await self._updates.get()).items():
                        self._revise(number, plan)
            closed = [(number, port) for number, port in self._ports.items() if not port.listener]
            failures = sum(not self._open(number, port) for number, port in closed)
            self._report(len(self._ports) - failures, failures)

    def _revise(self, number: int, plan: RelayedPort | None) -> None:
        """Connections that are under way stay, as they do through the rules."""
        if plan:
            self._ports.setdefault(number, _Port(plan)).plan = plan
        elif listener := self._ports.pop(number).listener:
            self._loop.remove_reader(listener)
            listener.close()

    def _open(self, number: int, port: _Port) -> bool:
        place, family = (format_address(self._address), number), family_of(self._address)
        try:
            listener = socket.create_server(
                place, family=family.socket_family, backlog=socket.SOMAXCONN
            )
        except OSError as error:
            if not port.has_failed:
                service, where = port.plan.service, format_host_port(self._address, number)
                log.error("Failed to open a NodePort", extra={"service": service, "err": error})
                note = f"failed to listen on {where}: {error.strerror}"
                self._post_event(service, "FailedToOpenLocalhostNodePort", note)
            port.has_failed = True
            return False
        listener.setblocking(False)
        port.listener = listener
        self._loop.add_reader(listener, self._accept, listener, port)
        return True

    def _accept(self, listener: socket.socket, port: _Port) -> None:
        try:
            client, _ = listener.accept()
        except OSError:
            # Out of descriptors, the listener stays ready, and this thread would spin.
            time.sleep(0.01)
            return
        if len(self._connections) >= MAX_CONNECTIONS:
            with client:
                _reset(client)
            return
        task = self._loop.create_task(_relay(client, port.choose()))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)


async def _relay(client: socket.socket, endpoint: Endpoint) -> None:
    with client:
        try:
            with socket.socket(client.family) as server:
                await _join(client, server, endpoint)
        except* OSError as errors:
            # A plain close would pass a cut stream off as a whole one.
            _reset(client)
            where = format_host_port(endpoint.address, endpoint.port)
            fields = {"endpoint": where, "err": repr(errors.exceptions[0])}
            log.log(logging.INFO - 2, "A relayed connection failed", extra=fields)


async def _join(client: socket.socket, server: socket.socket, endpoint: Endpoint) -> None:
    for end in (client, server):
        end.setblocking(False)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    async with asyncio.timeout(_CONNECT_SECONDS):
        place = format_address(endpoint.address), endpoint.port
        await asyncio.get_running_loop().sock_connect(server, place)
    try:
        async with asyncio.TaskGroup() as both_ways:
            both_ways.create_task(_copy(client, server))
            both_ways.create_task(_copy(server, client))
    except ExceptionGroup:
        _reset(server)
        raise


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    while data := await loop.sock_recv(source, _CHUNK_BYTES):
        await loop.sock_sendall(sink, data)
        # Neither call yields while the sockets keep up, and one download would starve the rest.
        await asyncio.sleep(0)
    sink.shutdown(socket.SHUT_WR)


def _reset(end: socket.socket) -> None:
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
