"""Virtual servers and their real servers. On a kernel without IPVS, every call gives EOPNOTSUPP."""

from collections.abc import Iterable
from enum import IntEnum, IntFlag, StrEnum
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from proxy.net import Address, Transport, format_host_port


class Listener(Struct, frozen=True, order=True, gc=False):
    """What names a virtual server."""

    address: Address
    protocol: Transport
    port: int

    def __str__(self) -> str:
        return f"{format_host_port(self.address, self.port)}/{self.protocol.name}"


class Flags(IntFlag):
    NONE = 0
    ONE_PACKET = 0x4
    # The hashing schedulers, sh and mh, pass over a real server of weight 0.
    FALLBACK = 0x8
    # They hash the source port as well as the address.
    SOURCE_PORT = 0x10
    SCHEDULER_3 = 0x20


class VirtualServer(Struct, frozen=True, gc=False):
    listener: Listener
    scheduler: str
    flags: Flags = Flags.NONE
    # How long a client stays with its real server; 0 for no persistence.
    persistence_seconds: int = 0

    def __str__(self) -> str:
        return f"virtual server {self.listener}"


class Forwarding(IntEnum):
    NAT = 0
    LOCAL = 1
    TUNNEL = 2
    DIRECT = 3
    BYPASS = 4


class RealServer(Struct, frozen=True, gc=False):
    """Named by listener, address and port. At weight 0 it keeps connections, and gets no more."""

    listener: Listener
    address: Address
    port: int
    weight: int = 1
    forwarding: Forwarding = Forwarding.NAT

    def __str__(self) -> str:
        return f"real server {format_host_port(self.address, self.port)} of {self.listener}"


class Verb(StrEnum):
    ADD = "add"
    EDIT = "edit"
    DELETE = "delete"


class Change(NamedTuple):
    verb: Verb
    server: VirtualServer | RealServer

    def __str__(self) -> str:
        return f"{self.verb} {self.server}"


class Timeouts(NamedTuple):
    """How many seconds IPVS remembers an idle connection."""

    tcp: int
    tcp_fin: int
    udp: int


# Each real server with the number of its connections, active or not.
Connections: TypeAlias = dict[RealServer, int]


class Ipvs(Protocol):
    def virtual_servers(self) -> list[VirtualServer]:
        """Those of both families, but none that matches by firewall mark."""

    def virtual_server(self, listener: Listener) -> VirtualServer | None: ...

    def real_servers(self, listener: Listener) -> Connections:
        """Empty if there is no such virtual server."""

    def apply(self, changes: Iterable[Change]) -> list[RealServer]:
        """Not atomic: every change is tried, in order, and then the first refusal is raised.

        EEXIST: it is there already. ESRCH: no such virtual server. ENOENT: no such real server,
        or scheduler. Deleting a virtual server deletes its real servers.

        Returns, rather than raising, the real servers that can't be added because their address
        is not one host's: multicast, broadcast (which depends on the routes), or IPv6 link-local.
        """

    def timeouts(self) -> Timeouts: ...

    def set_timeouts(self, timeouts: Timeouts) -> None:
        """A 0 keeps the present value."""
