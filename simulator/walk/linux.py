"""A Linux node's IP stack: the order in which routing and netfilter's hooks meet a packet."""

from collections.abc import Mapping

from fakes.kernel import FakeKernel
from proxy.net import Address, Family, format_address, is_loopback, parse_address
from simulator.model.outcome import Action, Cause, Verdict
from simulator.network.model import Network
from simulator.network.sysctls import FORWARDING, ROUTE_LOCALNET, interface_sysctl
from simulator.network.wiring import LOOPBACK
from simulator.walk import bridges, host_ports, routing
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
        self._is_real = self.wiring.is_real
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
            found += host_ports.handlers(in_own_table="nftables" in engines_of(self.kernel))
        return sorted(found, key=lambda each: self.table_ranks.get((family, each.table), -1))

    @property
    def host(self) -> Host:
        return self

    def send(self, packet: Packet, mark: int = 0) -> str:
        packet.enter(self, "", mark)
        return self._send(packet)

    def receive(self, packet: Packet, interface: str, mark: int = 0) -> str | None:
        packet.enter(self, interface, mark)
        packet.note(Action.ENTER, interface)
        if self._is_real:
            return self._receive_on_real_node(packet)
        self._run("prerouting", packet)
        self._refuse_martian(packet)
        if self.route(packet.header.destination) == LOOPBACK:
            return self._deliver(packet)
        self._check_forwarding(packet)
        self._route_out(packet)
        return self._forward(packet)

    def loop_back(self, packet: Packet) -> str | None:
        """The packet keeps its mark, its flow and its route."""
        packet.in_interface, packet.out_interface = LOOPBACK, ""
        packet.in_alias = packet.out_alias = ""
        self._run("prerouting", packet)
        return self._deliver(packet)

    def _receive_on_real_node(self, packet: Packet) -> str | None:
        interface, sent = packet.in_interface, packet.header
        packet.in_alias = self._cross(packet, interface)
        packet.came_by_bridge = self.wiring.is_bridge(interface)
        is_switched = bridges.is_switched(packet)
        if is_switched and not bridges.is_filtered(packet):
            packet.note(Action.BRIDGE, interface)
            return interface
        bridges.enter(packet)
        self._run("prerouting", packet)
        self._refuse_martian(packet)
        way_out = self._way_out(packet)
        if packet.header.destination == sent.destination:
            packet.is_bridged = is_switched
        elif way_out == interface and packet.came_by_bridge is not False:
            # After DNAT to one of its own ports, the bridge takes the packet back.
            packet.is_bridged = bridges.is_filtered(packet)
        if not packet.is_bridged and not packet.is_entrance_guessed:
            routing.check_source(packet, way_out)
        if way_out == LOOPBACK:
            return self._deliver(packet)
        if not (is_switched and packet.is_bridged and packet.came_by_bridge):
            self._check_forwarding(packet)
        if packet.is_bridged and packet.header.destination == sent.source:
            bridges.check_hairpin(packet, sent.source)
        self._route_out(packet, way_out)
        return self._forward(packet)

    def _forward(self, packet: Packet) -> str:
        self._run("forward", packet)
        return self._transmit(packet)

    def _send(self, packet: Packet) -> str:
        """A packet from a socket, or one that IPVS sends on."""
        packet.in_interface = packet.in_alias = ""
        self._route_out(packet)
        routed = packet.header, packet.mark
        if self._run("output", packet):
            return self._send(packet)
        if (packet.header, packet.mark) != routed:
            self._route_out(packet)
        if packet.out_interface != LOOPBACK:
            self._refuse_loopback(packet, packet.header.source)
        return self._transmit(packet)

    def _way_out(self, packet: Packet) -> str:
        destination = packet.header.destination
        interface = self.route(destination)
        if interface == LOOPBACK or not self._is_real:
            return interface
        packet.route = route = routing.route_of(packet)
        if route and route.interface == LOOPBACK and route is not self.wiring.lookup(destination):
            return LOOPBACK  # Another table's route of type `local`, as for a transparent proxy.
        return self.network.interface_for(self.name, destination, route)

    def _route_out(self, packet: Packet, interface: str | None = None) -> None:
        packet.out_interface = self._way_out(packet) if interface is None else interface
        if self._is_real:
            packet.out_alias = self._cross(packet, packet.out_interface)
        if not packet.out_interface:
            reason = f"{self.name} has no route to {format_address(packet.header.destination)}"
            packet.end(Verdict.UNREACHABLE, Cause.NO_ROUTE, reason)

    def _cross(self, packet: Packet, interface: str) -> str:
        """Own up to what isn't known of an interface. It returns the other name to try, if any."""
        wiring = self.wiring
        packet.branch.caveats |= dict.fromkeys(wiring.caveats)
        if hidden := wiring.hidden_workings(interface):
            packet.assume(f"{hidden} on {self.name} only passes it on", "")
        caveat, others = wiring.guesses.get(interface, ("", []))
        return ["", *others][packet.branch.guess(caveat, 1 + len(others))] if others else ""

    def _check_forwarding(self, packet: Packet) -> None:
        name = FORWARDING[packet.family]
        if self._is_real and packet.family is Family.IPV4:
            # Setting ip_forward sets this for every interface, and this is what Linux reads.
            own, given = interface_sysctl(packet.in_interface, "forwarding"), self.wiring.sysctls
            name = own if own in given and given[own] != given.get(name) else name
        if not self._is_on(name, packet):
            reason = f"{self.name} does not forward packets: {name} is 0"
            packet.end(Verdict.DROPPED, Cause.SETTING, reason)

    def _is_on(self, sysctl: str, packet: Packet) -> bool:
        value = bool(self.kernel.sysctls.read(sysctl))
        if not self._is_real or sysctl in self.wiring.sysctls:
            return value
        return packet.guess(f"{sysctl} is {value:d} on {self.name}", "`sysctl`") == value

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
        interfaces = packet.in_interface, packet.out_interface
        if self.network.pod_interface in interfaces and self._has_host_ports():
            return True
        names = (interface_sysctl(each, "route_localnet") for each in interfaces)
        return any(map(self.wiring.sysctls.get, names)) or self._is_on(ROUTE_LOCALNET, packet)

    def _has_host_ports(self) -> bool:
        claims = self.network.claims.get(self.name, {}).values()
        return any(claim.forwards_to for each in claims for claim in each)
