"""IPVS in memory: its servers, and the connections and pins that a walk leaves in it."""

import errno
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from fakes.bulk import try_each
from fakes.clock import FakeClock
from fakes.conntrack import FakeConntrack
from fakes.faults import Faults, refusal
from fakes.sysctl import FakeSysctls
from proxy.kernel.conntrack.api import Direction
from proxy.kernel.ipvs.api import (
    Change,
    Connections,
    Listener,
    RealServer,
    Timeouts,
    Verb,
    VirtualServer,
)
from proxy.net import Address, Cidr, Transport, is_unicast

# An address and a port.
Socket: TypeAlias = tuple[Address, int]

_SCHEDULERS = "dh fo lblc lblcr lc mh nq ovf rr sed sh twos wlc wrr"
_LINK_LOCAL = Cidr.parse("fe80::/10")
_MAX_SCHEDULER_NAME = 15
_MAX_TIMEOUT = 2**31 // 1000


class Assignment(NamedTuple):
    """The real server that a connection or a client was given, until it is forgotten."""

    server: Socket
    expiry: float


class Service(Struct):
    settings: VirtualServer
    servers: dict[Socket, RealServer] = {}
    # By client.
    connections: dict[Socket, Assignment] = {}
    # By the client's address: what persistence remembers.
    pins: dict[Address, Assignment] = {}
    # By what a hashing scheduler hashes: where that leads, while the servers stay the same.
    hashed: dict[object, Socket] = {}


class FakeIpvs:
    def __init__(
        self, faults: Faults, clock: FakeClock, sysctls: FakeSysctls, conntrack: FakeConntrack
    ) -> None:
        self._faults = faults
        self._clock = clock
        self._sysctls = sysctls
        self._conntrack = conntrack
        self._timeouts = Timeouts(tcp=900, tcp_fin=120, udp=300)
        self.services: dict[Listener, Service] = {}
        # By protocol, real server and client: whose connection a reply belongs to.
        self.replies: dict[tuple[Transport, Socket, Socket], Listener] = {}
        self.schedulers = set(_SCHEDULERS.split())
        self.is_present = True

    def virtual_servers(self) -> list[VirtualServer]:
        self._check("list virtual servers")
        return [service.settings for service in self.services.values()]

    def virtual_server(self, listener: Listener) -> VirtualServer | None:
        self._check("read virtual server")
        return service.settings if (service := self.services.get(listener)) else None

    def real_servers(self, listener: Listener) -> Connections:
        self._check("list real servers")
        if (service := self.services.get(listener)) is None:
            return {}
        now = self._clock.now
        counts = Counter(each.server for each in service.connections.values() if each.expiry > now)
        return {server: counts[socket] for socket, server in service.servers.items()}

    def apply(self, changes: Iterable[Change]) -> list[RealServer]:
        self._check("change IPVS")
        unusable: list[RealServer] = []

        def perform(change: Change) -> None:
            verb, server = change
            if verb is Verb.ADD and isinstance(server, RealServer) and _is_no_host(server.address):
                unusable.append(server)
            else:
                self._apply(change)

        try_each(changes, perform)
        return unusable

    def timeouts(self) -> Timeouts:
        self._require_presence()
        return self._timeouts

    def set_timeouts(self, timeouts: Timeouts) -> None:
        self._check("set IPVS timeouts")
        if max(timeouts) > _MAX_TIMEOUT:
            raise refusal(errno.EINVAL, "IPVS timeouts")
        pairs = zip(timeouts, self._timeouts, strict=True)
        self._timeouts = Timeouts(*(new or old for new, old in pairs))

    def _require_presence(self) -> None:
        if not self.is_present:
            raise OSError(errno.EOPNOTSUPP, "this kernel has no IPVS")

    def _check(self, call: str) -> None:
        self._require_presence()
        self._faults.check(call)

    def _apply(self, change: Change) -> None:
        verb, server = change
        service = self.services.get(server.listener)
        if verb is Verb.ADD and isinstance(server, VirtualServer):
            if service:
                raise refusal(errno.EEXIST, str(change))
            self._require_scheduler(server, change)
            self.services[server.listener] = Service(server)
        elif service is None:
            raise refusal(errno.ESRCH, str(change))
        elif isinstance(server, RealServer):
            self._change_real_server(service, server, change)
        elif verb is Verb.EDIT:
            self._require_scheduler(server, change)
            service.settings = server
        else:
            for socket in service.servers:
                self._expire(service, socket)
            del self.services[server.listener]

    def _require_scheduler(self, server: VirtualServer, change: Change) -> None:
        if server.scheduler not in self.schedulers:
            is_too_long = len(server.scheduler) > _MAX_SCHEDULER_NAME
            raise refusal(errno.EINVAL if is_too_long else errno.ENOENT, str(change))

    def _change_real_server(self, service: Service, server: RealServer, change: Change) -> None:
        socket = server.address, server.port
        if (socket in service.servers) == (change.verb is Verb.ADD):
            raise refusal(errno.EEXIST if change.verb is Verb.ADD else errno.ENOENT, str(change))
        service.hashed.clear()
        if change.verb is Verb.DELETE:
            self._expire(service, socket)
            del service.servers[socket]
        else:
            service.servers[socket] = server

    def _expire(self, service: Service, server: Socket) -> None:
        """Forget what leads to a server that is being deleted, in conntrack too."""
        service.pins = {client: pin for client, pin in service.pins.items() if pin.server != server}
        if not self._sysctls.read("net.ipv4.vs.expire_nodest_conn"):
            return
        listener, conntrack = service.settings.listener, self._conntrack
        for client, connection in list(service.connections.items()):
            if connection.server == server:
                del service.connections[client]
                original = Direction(*client, listener.address, listener.port)
                if flow := conntrack.find(listener.protocol, original):
                    conntrack.track(flow, seconds=0)


def _is_no_host(address: Address) -> bool:
    return not is_unicast(address) or (len(address) == 16 and address in _LINK_LOCAL)
