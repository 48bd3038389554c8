"""Interfaces by name, and their addresses. A name that no interface has gives ENODEV."""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from proxy.net import Address, Family

# Where IPVS mode binds Service addresses. It may hold tens of thousands, and none is the host's.
IPVS_DEVICE = "kube-ipvs0"


class InterfaceAddress(Struct, frozen=True, order=True):
    interface: str
    address: Address


class Links(Protocol):
    def addresses(self, without: str = "") -> list[InterfaceAddress]:
        """Every address of both families, but those of the interface named, which cost nothing."""

    def is_local(self, address: Address) -> bool:
        """Whether packets to this address are delivered to this host."""

    def exists(self, name: str) -> bool: ...

    def add_dummy(self, name: str) -> None:
        """Raises EEXIST if the name is taken, and EOPNOTSUPP if the kernel has no dummy driver."""

    def delete(self, name: str) -> None: ...

    def bound(self, name: str, family: Family) -> list[Address]:
        """An interface's /32 or /128 addresses."""

    def bind(self, name: str, addresses: Iterable[Address]) -> None:
        """Add /32 and /128 addresses. All are tried; one that is there already gives EEXIST."""

    def unbind(self, name: str, addresses: Iterable[Address]) -> None:
        """All are tried; one that isn't there gives EADDRNOTAVAIL."""
