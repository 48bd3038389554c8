"""One node's IP stack: routing, source selection, and the order in which hooks meet a packet."""

from collections.abc import Callable

from fakes.kernel import FakeKernel
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Family, family_of, format_address, is_loopback
from simulator.model.outcome import Action, Cause, Verdict
from simulator.walk.engines import Handler, engines_of
from simulator.walk.flows import Flows
from simulator.walk.hooks import Step, arrange
from simulator.walk.network import LOOPBACK
from simulator.walk.packet import Packet

FORWARDING = {Family.IPV4: "net.ipv4.ip_forward", Family.IPV6: "net.ipv6.conf.all.forwarding"}
ROUTE_LOCALNET = "net.ipv4.conf.all.route_localnet"


class Host:
    """`send`, `receive` and `loop_back` return the interface that the packet leaves by.

    That is None if the packet is for one of the node's own sockets.
    """

    def __init__(self, name: str, kernel: FakeKernel, routes: Callable[[Address], str]) -> None:
        self.name = name
        self.kernel = kernel
        self.flows = Flows(kernel)
        # The interface that leads to an address that isn't the node's own, or "" if none does.
        self._routes = routes
        self._hooks: dict[Family, dict[str, list[Step]]] = {}
        self._interfaces: dict[Address, str] = {}
        self._sources: dict[tuple[str, int], Address | None] = {}

    def forget(self) -> None:
        """Read the kernel's rules and addresses afresh."""
        self._hooks.clear()
        self._interfaces.clear()
        self._sources.clear()

    def handlers(self, family: Family) -> list[Handler]:
        """In order of registration."""
        engines = engines_of(self.kernel).values()
        return [each for engine in engines for each in engine.handlers(self.kernel, family)]

    def route(self, address: Address) -> str:
        interface = self._interfaces.get(address)
        if interface is None:
            interface = LOOPBACK if self.kernel.links.is_local(address) else self._routes(address)
            self._interfaces[address] = interface
        return interface

    def is_local(self, address: Address) -> bool:
        return self.route(address) == LOOPBACK

    def entrance(self, source: Address, usual: str) -> str:
        """The interface that a packet comes in by, given the one that the model would use."""
        return usual

    def origin_of(self, server: object) -> str:
        """Where a dump gives an IPVS listener or real server, as "FILE:LINE"."""
        return ""

    def source_for(self, destination: Address) -> Address | None:
        """The address of a socket that isn't bound to one."""
        interface = self.route(destination)
        if interface != LOOPBACK:
            return self._address_on(interface, len(destination))
        return b"\x7f\0\0\1" if len(destination) == 4 and is_loopback(destination) else destination

    def masquerade_address(self, interface: str, destination: Address) -> Address | None:
        if interface == LOOPBACK and len(destination) == 16:
            return destination
        return self._address_on(interface, len(destination))

    def send(self, packet: Packet) -> str:
        """A packet from a socket, or one that IPVS sends on."""
        packet.in_interface = ""
        self._route_out(packet)
        if self._run("output", packet):
            return self.send(packet)
        # NAT may have changed the destination, and with it the route.
        self._route_out(packet)
        if packet.out_interface != LOOPBACK:
            self._refuse_loopback(packet, packet.header.source)
        return self._transmit(packet)

    def receive(self, packet: Packet, interface: str) -> str | None:
        interface = self.entrance(packet.header.source, interface)
        packet.enter(self, interface)
        packet.note(Action.ENTER, interface)
        self._run("prerouting", packet)
        self._refuse_martian(packet)
        route = self.route(packet.header.destination)
        if route == LOOPBACK:
            return self._deliver(packet)
        if not self.kernel.sysctls.read(FORWARDING[packet.family]):
            packet.end(Verdict.DROPPED, Cause.NO_ROUTE, f"{self.name} does not forward packets")
        self._route_out(packet)
        self._run("forward", packet)
        return self._transmit(packet)

    def loop_back(self, packet: Packet) -> str | None:
        """The packet keeps its mark, its flow and its route."""
        packet.in_interface, packet.out_interface = LOOPBACK, ""
        self._run("prerouting", packet)
        return self._deliver(packet)

    def _route_out(self, packet: Packet) -> None:
        packet.out_interface = self.route(packet.header.destination)
        if not packet.out_interface:
            reason = f"{self.name} has no route to {format_address(packet.header.destination)}"
            packet.end(Verdict.UNREACHABLE, Cause.NO_ROUTE, reason)

    def _deliver(self, packet: Packet) -> str | None:
        return self.send(packet) if self._run("input", packet) else None

    def _transmit(self, packet: Packet) -> str:
        self._run("postrouting", packet)
        packet.hook = ""
        packet.note(Action.LEAVE, packet.out_interface)
        return packet.out_interface

    def _run(self, hook: str, packet: Packet) -> bool:
        """Whether IPVS took the packet, to send it on."""
        hooks = self._hooks.get(packet.family) or self._arrange(packet.family)
        packet.hook = hook
        for step in hooks[hook]:  # noqa: SIM110 (the hottest loop, and a generator is slower)
            if step(packet):
                return True
        return False

    def _arrange(self, family: Family) -> dict[str, list[Step]]:
        self._hooks[family] = arrange(self.handlers(family), self.flows)
        return self._hooks[family]

    def _refuse_martian(self, packet: Packet) -> None:
        source, _, destination, _ = packet.header
        if is_loopback(source):
            self._refuse_loopback(packet, source)
        elif is_loopback(destination):
            self._refuse_loopback(packet, destination)
        elif len(source) == 4 and self.route(source) == LOOPBACK:
            reason = f"{self.name} drops a packet that comes from {format_address(source)}"
            packet.end(Verdict.DROPPED, Cause.MARTIAN, f"{reason}, one of its own addresses")

    def _refuse_loopback(self, packet: Packet, address: Address) -> None:
        if is_loopback(address) and not (
            family_of(address) is Family.IPV4 and self.kernel.sysctls.read(ROUTE_LOCALNET)
        ):
            reason = (
                f"{self.name} routes {format_address(address)} only over its loopback interface"
            )
            packet.end(Verdict.DROPPED, Cause.MARTIAN, reason)

    def _address_on(self, interface: str, size: int) -> Address | None:
        """An interface's first address or, as Linux does if it has none, that of another."""
        if (interface, size) not in self._sources:
            usable = [
                held
                for held in self.kernel.links.addresses(without=IPVS_DEVICE)
                if len(held.address) == size and not is_loopback(held.address)
            ]
            usable.sort(key=lambda held: held.interface != interface)
            self._sources[interface, size] = usable[0].address if usable else None
        return self._sources[interface, size]
