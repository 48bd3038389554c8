"""IPVS's two netfilter functions, with its connections and persistence."""

from fakes.ipvs import Assignment, Service, Socket
from fakes.kernel import FakeKernel
from proxy.kernel.ipvs.api import Flags, Forwarding, Listener, RealServer, VirtualServer
from proxy.kernel.ipvs.text import format_real_server, format_virtual_server
from proxy.net import Transport
from simulator.model.outcome import Site
from simulator.walk.engines.ipvs.schedulers import SCHEDULERS, Choices, schedule
from simulator.walk.packet import UNTRACKED, Packet

# A pin can't expire under its connections; the kernel looks again this often.
_PIN_RECHECK_SECONDS = 60


class Balancer:
    def __init__(self, kernel: FakeKernel) -> None:
        self._kernel = kernel
        self._ipvs = kernel.ipvs
        self._choices: dict[Listener, Choices] = {}
        self._sites: dict[VirtualServer | RealServer, Site] = {}

    def request(self, packet: Packet) -> bool:
        source, source_port, address, port = packet.header
        service = self._ipvs.services.get(Listener(address, packet.protocol, port))
        if service is None or packet.is_balanced:
            return False
        client = source, source_port
        connection = self._live(packet.branch.read(service.connections, client))
        if connection is None and not packet.is_opening:
            return False
        packet.record(self._site(packet, service.settings))
        server = (
            service.servers.get(connection.server) if connection else self._pick(packet, service)
        )
        if server is None:
            packet.drop("its IPVS connection leads to a real server that has been deleted")
        site = self._site(packet, server)
        if server.forwarding is not Forwarding.NAT:
            packet.give_up(site, f"{server.forwarding.name.lower()} forwarding")
        packet.record(site)
        self._remember(packet, service, client, (server.address, server.port), not connection)
        if not self._is_set("conntrack"):
            packet.connection, packet.ct_state = None, UNTRACKED
        return packet.resend(server.address, server.port)

    def reply(self, packet: Packet) -> None:
        server, client = packet.header[:2], packet.header[2:]
        listener = packet.branch.read(self._ipvs.replies, (packet.protocol, server, client))
        service = self._ipvs.services.get(listener) if listener else None
        if listener is None or service is None or packet.is_balanced:
            return
        connection = self._live(packet.branch.read(service.connections, client))
        if connection and connection.server == server:
            packet.restore_source(listener.address, listener.port)

    def _pick(self, packet: Packet, service: Service) -> RealServer:
        if pinned := self._pinned(packet, service):
            return pinned
        settings = service.settings
        if settings.scheduler not in SCHEDULERS:
            packet.give_up(self._site(packet, settings), settings.scheduler)
        if settings.listener not in self._choices:
            self._choices[settings.listener] = Choices.of(service)
        server = schedule(packet, service, self._choices[settings.listener])
        if server is None:
            packet.reject("the IPVS virtual server has no real server to give it to")
        return server

    def _pinned(self, packet: Packet, service: Service) -> RealServer | None:
        pin = self._live(packet.branch.read(service.pins, packet.header.source))
        if pin is None or not service.settings.persistence_seconds:
            return None
        server = service.servers[pin.server]
        return server if server.weight or not self._is_set("expire_quiescent_template") else None

    def _remember(
        self, packet: Packet, service: Service, client: Socket, server: Socket, is_new: bool
    ) -> None:
        settings, branch, now = service.settings, packet.branch, self._kernel.clock.now
        timeouts = self._ipvs.timeouts()
        lifetime = timeouts.udp if packet.protocol is Transport.UDP else timeouts.tcp
        connection = Assignment(server, now + lifetime)
        branch.write(service.connections, client, connection)
        branch.write(self._ipvs.replies, (packet.protocol, server, client), settings.listener)
        if Flags.ONE_PACKET in settings.flags:
            branch.on_commit(lambda: service.connections.pop(client, None))
        if is_new and settings.persistence_seconds:
            seconds = max(settings.persistence_seconds, lifetime + _PIN_RECHECK_SECONDS)
            branch.write(service.pins, client[0], Assignment(server, now + seconds))

    def _live(self, assignment: Assignment | None) -> Assignment | None:
        return assignment if assignment and assignment.expiry > self._kernel.clock.now else None

    def _is_set(self, sysctl: str) -> bool:
        return bool(self._kernel.sysctls.read(f"net.ipv4.vs.{sysctl}"))

    def _site(self, packet: Packet, server: VirtualServer | RealServer) -> Site:
        site = self._sites.get(server)
        if site is None:
            if isinstance(server, RealServer):
                rule, origin = format_real_server(server), packet.host.origins.get(server, "")
            else:
                rule, origin = (
                    format_virtual_server(server),
                    packet.host.origins.get(server.listener, ""),
                )
            site = self._sites[server] = Site("ipvs", str(server.listener), rule, "", origin)
        return site
