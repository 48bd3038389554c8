"""HNS's networks, endpoints and load balancers. Every call stands alone, with no transaction."""

from enum import IntEnum, IntFlag
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from proxy.net import Address, Cidr, Family, family_of, format_host_port

# A GUID in lower case, without braces.
Id: TypeAlias = str


class Code(IntEnum):
    """The HRESULTs that mean something to a proxy."""

    NETWORK_NOT_FOUND = 0x803B0001
    ENDPOINT_NOT_FOUND = 0x803B0002
    BAD_POLICY = 0x803B000D
    PORT_TAKEN = 0x803B0013
    BAD_ADDRESS = 0x803B001E
    STILL_REFERENCED = 0x803B002C
    RESERVED_ADDRESS = 0x803B002F
    NOT_FOUND = 0x80070490
    ALREADY_EXISTS = 0x800700B7
    SERVICE_DOWN = 0x800706B5
    NOT_IMPLEMENTED = 0x80004001
    FAILED = 0x80004005


class HnsError(OSError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{message} (0x{code:08X})")
        self.code = code


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def has_load_balancers(self) -> bool:
        return self >= (9, 2)

    @property
    def has_dsr(self) -> bool:
        return (9, 3) <= self < (10, 0) or self >= (10, 2)

    @property
    def has_ipv6(self) -> bool:
        return self >= (11, 10)

    @property
    def has_affinity(self) -> bool:
        return self >= (12, 0)

    @property
    def has_modify(self) -> bool:
        return self >= (15, 4)


class RemoteSubnet(Struct, frozen=True):
    """Another node's pods on an overlay, and the address of that node."""

    destination: Cidr
    provider: Address


class Network(Struct, frozen=True):
    id: Id
    name: str
    is_overlay: bool = False
    remote_subnets: frozenset[RemoteSubnet] = frozenset()


class Endpoint(Struct, frozen=True, gc=False):
    """A port of this host's switch or, if remote, a record of an address elsewhere."""

    network: Id
    addresses: tuple[Address, ...]
    mac: bytes = b""
    is_remote: bool = False
    # On an overlay, the node to which its packets are tunnelled.
    provider: Address | None = None
    name: str = ""


class Listener(Struct, frozen=True, gc=False):
    """What a load balancer occupies. Without an address, it has the port on all of the host's."""

    family: Family
    address: Address | None
    protocol: int
    port: int

    def __str__(self) -> str:
        place = format_host_port(self.address, self.port) if self.address else f"*:{self.port}"
        protocol = {6: "TCP", 17: "UDP", 132: "SCTP"}.get(self.protocol, self.protocol)
        return f"{place}/{protocol}"


class MappingFlags(IntFlag):
    NONE = 0
    INTERNAL = 1
    LOCAL_ROUTED_VIP = 2
    USE_MUX = 4
    PRESERVE_DESTINATION = 8
    EXTERNAL_VIP = 16


class Distribution(IntEnum):
    BY_CONNECTION = 0
    BY_CLIENT_AND_PROTOCOL = 1
    BY_CLIENT = 2


class PortMapping(Struct, frozen=True, gc=False):
    protocol: int
    external_port: int
    # The same for every endpoint.
    internal_port: int
    distribution: int = Distribution.BY_CONNECTION
    flags: MappingFlags = MappingFlags.NONE


class Balancer(Struct, frozen=True, gc=False):
    """A load balancer. It has no name and no owner."""

    endpoints: frozenset[Id]
    vips: tuple[Address, ...]
    mappings: tuple[PortMapping, ...]
    source_vip: Address | None = None
    # Direct server return: the client's address is kept.
    is_dsr: bool = False
    is_ipv6: bool = False

    @property
    def family(self) -> Family:
        # Upstream leaves the flag out of the load balancers that forward health checks.
        if self.vips:
            return family_of(self.vips[0])
        return Family.IPV6 if self.is_ipv6 else Family.IPV4

    @property
    def listeners(self) -> list[Listener]:
        return [
            Listener(self.family, vip, mapping.protocol, mapping.external_port)
            for vip in self.vips or (None,)
            for mapping in self.mappings
        ]


class Hns(Protocol):
    """Raises HnsError. None, or an empty set, is always HNS's own answer, and never an outage."""

    def version(self) -> Version: ...

    def host_mac(self, address: Address) -> bytes | None:
        """That of the host's interface which has the address."""

    def network(self, name: str) -> Network | None: ...

    def endpoint_ids(self, network: Id) -> set[Id]: ...

    def endpoint(self, endpoint_id: Id) -> Endpoint | None: ...

    def create_endpoint(self, endpoint: Endpoint) -> Id: ...

    def delete_endpoint(self, endpoint_id: Id) -> None:
        """Quiet if it is gone. HNS may refuse while a load balancer refers to it."""

    def balancer_ids(self) -> set[Id]:
        """Those of every network and both families."""

    def balancer(self, balancer_id: Id) -> Balancer | None: ...

    def create_balancer(self, balancer: Balancer) -> Id:
        """Refused without endpoints, with one that is gone, or if its listener is taken."""

    def modify_balancer(self, balancer_id: Id, balancer: Balancer) -> None:
        """Only the endpoints may differ. NOT_IMPLEMENTED on an HNS that can't."""

    def delete_balancer(self, balancer_id: Id) -> None:
        """Quiet if it is gone."""
