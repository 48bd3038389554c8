"""Interfaces and their addresses in memory."""

import errno
from collections.abc import Iterable
from functools import partial

from fakes.bulk import try_each
from fakes.faults import Faults, refusal
from proxy.kernel.links.api import InterfaceAddress
from proxy.net import Address, Family, family_of, format_address, is_loopback


class FakeLinks:
    """It starts as a new namespace does: with `lo`, and no address."""

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        # Each interface's addresses in the order added, and whether each is a /32 or /128.
        self._interfaces: dict[str, dict[Address, bool]] = {"lo": {}}
        self.has_dummy_driver = True

    def add_interface(self, name: str, addresses: Iterable[Address] = ()) -> None:
        """Stand in for whatever sets up the host's network. The interface may exist already."""
        self._interfaces.setdefault(name, {}).update(dict.fromkeys(addresses, False))

    def interface_of(self, address: Address) -> str | None:
        return next((name for name, held in self._interfaces.items() if address in held), None)

    def addresses(self, without: str = "") -> list[InterfaceAddress]:
        return [
            InterfaceAddress(name, address)
            for name, held in self._interfaces.items()
            if name != without
            for address in held
        ]

    def is_local(self, address: Address) -> bool:
        return is_loopback(address) or self.interface_of(address) is not None

    def exists(self, name: str) -> bool:
        return name in self._interfaces

    def add_dummy(self, name: str) -> None:
        self._faults.check("add link")
        if name in self._interfaces:
            raise refusal(errno.EEXIST, f"interface {name}")
        if not self.has_dummy_driver:
            raise refusal(errno.EOPNOTSUPP, f"interface {name}")
        self._interfaces[name] = {}

    def delete(self, name: str) -> None:
        self._faults.check("delete link")
        self._held_by(name)
        del self._interfaces[name]

    def bound(self, name: str, family: Family) -> list[Address]:
        held = self._held_by(name).items()
        return [address for address, is_host in held if is_host and family_of(address) is family]

    def bind(self, name: str, addresses: Iterable[Address]) -> None:
        self._faults.check("bind addresses")
        self._held_by(name)
        try_each(addresses, partial(self._bind, name))

    def unbind(self, name: str, addresses: Iterable[Address]) -> None:
        self._faults.check("unbind addresses")
        self._held_by(name)
        try_each(addresses, partial(self._unbind, name))

    def _bind(self, name: str, address: Address) -> None:
        if address in self._interfaces[name]:
            raise refusal(errno.EEXIST, f"{format_address(address)} on {name}")
        self._interfaces[name][address] = True

    def _unbind(self, name: str, address: Address) -> None:
        if not self._interfaces[name].get(address):
            raise refusal(errno.EADDRNOTAVAIL, f"{format_address(address)} on {name}")
        del self._interfaces[name][address]

    def _held_by(self, name: str) -> dict[Address, bool]:
        if name not in self._interfaces:
            raise refusal(errno.ENODEV, f"interface {name}")
        return self._interfaces[name]
