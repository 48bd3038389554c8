"""Named sets of addresses and ports. A name that no set has gives ENOENT."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from proxy.net import Address, Cidr, Family, Transport, format_address

MAX_NAME_LENGTH = 31
DEFAULT_MAX_ENTRIES = 65536


class SetType(StrEnum):
    PORT = "bitmap:port"
    IP = "hash:ip"
    NET = "hash:net"
    IP_PORT = "hash:ip,port"
    IP_PORT_IP = "hash:ip,port,ip"
    IP_PORT_NET = "hash:ip,port,net"

    @property
    def dimensions(self) -> list[str]:
        """Each is "ip", "port" or "net", and takes one `src` or `dst` in a rule's match."""
        return self.partition(":")[2].split(",")


class SetSpec(Struct, frozen=True):
    name: str
    # Another program's set may be of a type that `SetType` lacks.
    type: SetType | str
    # None for a set of ports, which serves both families.
    family: Family | None = None
    # A set of ports has room for them all, whatever this says.
    max_entries: int = DEFAULT_MAX_ENTRIES


class Entry(Struct, frozen=True, gc=False):
    """It has the fields that its set's type has. A set of ports knows no protocol."""

    address: Address | None = None
    protocol: int | None = None
    port: int | None = None
    # The range of a type that ends in "net", or the second address, as a /32 or /128.
    network: Cidr | None = None

    def __str__(self) -> str:
        """As the `ipset` program writes it."""
        parts = [format_address(self.address)] if self.address else []
        if self.protocol is not None:
            label = next((each.label for each in Transport if each == self.protocol), self.protocol)
            parts.append(f"{label}:{self.port}")
        elif self.port is not None:
            parts.append(str(self.port))
        if network := self.network:
            parts.append(format_address(network.first) if network.size == 1 else str(network))
        return ",".join(parts)


class Ipsets(Protocol):
    """ipset's private error numbers are given as the standard ones named here."""

    def names(self) -> list[str]:
        """Every set's name. Empty if the kernel has no ipset."""

    def describe(self, name: str) -> SetSpec: ...

    def size(self, name: str) -> int:
        """The number of entries, without reading them."""

    def entries(self, name: str) -> list[Entry]: ...

    def create(self, spec: SetSpec) -> None:
        """Raises EEXIST if the name is taken, and EOPNOTSUPP if the kernel lacks the type."""

    def destroy(self, name: str) -> None:
        """Raises EBUSY while a rule refers to the set."""

    def add(self, name: str, entries: Iterable[Entry]) -> None:
        """Those already there are passed over. A full set gives ENOSPC, and a /0 range EINVAL."""

    def remove(self, name: str, entries: Iterable[Entry]) -> None:
        """Those that aren't there are passed over."""
