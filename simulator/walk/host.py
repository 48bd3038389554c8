"""What one node's rules can ask of it: its routes, its addresses and its flows."""

from collections.abc import Mapping

from fakes.kernel import FakeKernel
from proxy.net import Address, is_loopback
from simulator.network.model import Network
from simulator.network.wiring import LOOPBACK, Wiring
from simulator.walk.flows import Flows


class Host:
    def __init__(self, name: str, kernel: FakeKernel, network: Network) -> None:
        self.name = name
        self.kernel = kernel
        self.network = network
        self.flows = Flows(kernel)
        # Where a dump gives each IPVS listener and real server, as "FILE:LINE".
        self.origins: Mapping[object, str] = {}
        self._interfaces: dict[Address, str] = {}

    @property
    def wiring(self) -> Wiring:
        return self.network.wiring[self.name]

    def forget(self) -> None:
        """Read the kernel and the network afresh."""
        self._interfaces.clear()

    def route(self, address: Address) -> str:
        interface = self._interfaces.get(address)
        if interface is None:
            is_local = self.kernel.links.is_local(address)
            interface = LOOPBACK if is_local else self.network.route(self.name, address)
            self._interfaces[address] = interface
        return interface

    def is_local(self, address: Address) -> bool:
        return self.route(address) == LOOPBACK

    def source_for(self, destination: Address) -> Address | None:
        """The address of a socket that isn't bound to one."""
        interface = self.route(destination)
        if interface != LOOPBACK:
            route = self.wiring.lookup(destination)
            return (route and route.source) or self._address_on(interface, len(destination))
        return b"\x7f\0\0\1" if len(destination) == 4 and is_loopback(destination) else destination

    def masquerade_address(self, interface: str, destination: Address) -> Address | None:
        if interface == LOOPBACK and len(destination) == 16:
            return destination
        return self._address_on(interface, len(destination))

    def _address_on(self, interface: str, size: int) -> Address | None:
        """An interface's first address or, if it has none, that of another."""
        other = None
        for held in self.wiring.addresses:
            if len(held.address) == size:
                if held.interface == interface:
                    return held.address
                other = other or held.address
        return other
