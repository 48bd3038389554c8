"""A Linux node's IP stack: the order in which routing and netfilter's hooks meet a packet."""

from collections.abc import Mapping

from fakes.kernel import FakeKernel
from proxy.net import Address, Family, format_address, is_loopback, parse_address
from simulator.model.outcome import Action, Cause, Verdict
from simulator.network.model import Network
from simulator.network.sysctls import FORWARDING, ROUTE_LOCALNET
from simulator.network.wiring import LOOPBACK
from simulator.walk import host_ports
from simulator.walk.engines import Handler, engines_of
from simulator.walk.hooks import Step, arrange
from simulator.walk.host import Host
from simulator.walk.packet import Packet


class LinuxHost(Host):
    def __init__(self, name: str, kernel: FakeKernel, network: Network) -> None:
        """It sets the kernel up as the host's own configuration and its network plugin would."""
        super().__init__(name, kernel, network)
        # The order in which tables were made, if a dump shows it.
        self.table_ranks: Mapping[tuple[Family, str], int] = {}
        self._hooks: dict[Family, dict[str, list[Step]]] = {}
        kernel.links.add_interface(LOOPBACK, map(parse_address, ("127.0.0.1", "::1")))
        for held in network.wiring[name].addresses:
            kernel.links.add_interface(held.interface, [held.address])
        kernel.sysctls.values |= dict.fromkeys(FORWARDING.values(), 1)

    def forget(self) -> None:
        super().forget()
        self._hooks.clear()

    def handlers(self, family: Family) -> list[Handler]:
        """In order of registration."""
        engines = engines_of(self.kernel).values()
        found = [each for engine in engines for each in engine.handlers(self.kernel, family)]
        if self._has_host_ports():
            found += host_ports.handlers()
        return sorted(found, key=lambda each: self.table_ranks.get((family, each.table), -1))

    def send(self, packet: Packet) -> str:
        packet.enter(self, "")
        return self._send(packet)

    def receive(self, packet: Packet, interface: str) -> str | None:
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

    def _send(self, packet: Packet) -> str:
        """A packet from a socket, or one that IPVS sends on."""
        packet.in_interface = ""
        self._route_out(packet)
        if self._run("output", packet):
            return self._send(packet)
        # NAT may have changed the destination, and with it the route.
        self._route_out(packet)
        if packet.out_interface != LOOPBACK:
            self._refuse_loopback(packet, packet.header.source)
        return self._transmit(packet)

    def _route_out(self, packet: Packet) -> None:
        packet.out_interface = self.route(packet.header.destination)
        if not packet.out_interface:
            reason = f"{self.name} has no route to {format_address(packet.header.destination)}"
            packet.end(Verdict.UNREACHABLE, Cause.NO_ROUTE, reason)

    def _deliver(self, packet: Packet) -> str | None:
        return self._send(packet) if self._run("input", packet) else None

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
        self._hooks[family] = arrange(self.handlers(family))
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
        if is_loopback(address) and not (len(address) == 4 and self._routes_localnet(packet)):
            reason = (
                f"{self.name} routes {format_address(address)} only over its loopback interface"
            )
            packet.end(Verdict.DROPPED, Cause.MARTIAN, reason)

    def _routes_localnet(self, packet: Packet) -> bool:
        """For hostPorts, the network plugin allows it on the pods' interface."""
        is_with_pod = self.network.pod_interface in (packet.in_interface, packet.out_interface)
        is_allowed = is_with_pod and self._has_host_ports()
        return is_allowed or bool(self.kernel.sysctls.read(ROUTE_LOCALNET))

    def _has_host_ports(self) -> bool:
        claims = self.network.claims.get(self.name, {}).values()
        return any(claim.forwards_to for each in claims for claim in each)
