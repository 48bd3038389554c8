"""Frontends, and the endpoints that their flows may stay with."""

from collections.abc import Collection, Iterable
from enum import Enum, auto

from proxy.cluster.objects import Key
from proxy.kernel.conntrack.api import Flow
from proxy.net import Address, Transport
from proxy.plan.model import Place, Plan, PortPlan, ServicePlan


class Stray(Enum):
    """A kind of flow that can outstay its endpoint."""

    DATAGRAMS = auto()
    HANDSHAKES = auto()
    # Established ones, of the Services that ask for it.
    CONNECTIONS = auto()

    @property
    def protocol(self) -> Transport:
        return Transport.UDP if self is Stray.DATAGRAMS else Transport.TCP


class Frontends:
    """One thread may `update` it while another asks `is_stale`."""

    def __init__(self, kind: Stray) -> None:
        self._kind = kind
        self._protocol = kind.protocol
        self._is_for_all = kind is not Stray.CONNECTIONS
        self._services: dict[Key, ServicePlan] = {}
        self._ports: dict[Place, PortPlan] = {}
        # Worked out only for frontends that have flows to judge.
        self._endpoints: dict[Place, set[tuple[Address, int]]] = {}
        # For CONNECTIONS: those whose Service is new here or has lost a whole slice. It may have
        # been deleted, since that takes its slices too, and their watch may be the first to tell.
        self.doubted: dict[Place, ServicePlan] = {}

    @property
    def places(self) -> Collection[Place]:
        return self._ports.keys()

    def update(self, plan: Plan, changed: Iterable[Key]) -> list[Place]:
        """Returns the frontends at which this change may have left a stale flow."""
        before: dict[Place, PortPlan] = {}
        after: dict[Place, PortPlan] = {}
        for key in changed:
            if old := self._services.pop(key, None):
                before |= self._ports_of(old)
            if (new := plan.services.get(key)) and (ports := self._ports_of(new)):
                self._services[key] = new
                after |= ports
                if not self._is_for_all and not (old and set(old.slices) <= set(new.slices)):
                    self.doubted |= dict.fromkeys(ports, new)
        self._ports.update(after)
        gone = [place for place in before if place not in after]
        for place in gone:
            del self._ports[place]
            self.doubted.pop(place, None)
        self._endpoints = {}
        altered = [each for each, port in after.items() if self._may_strand(before.get(each), port)]
        return altered if self._kind is Stray.CONNECTIONS else gone + altered

    def is_stale(self, flow: Flow, places: Iterable[Place]) -> bool:
        """The first of `places` that is a frontend has the flow."""
        reached = flow.reply.source, flow.reply.source_port
        # Taken first, so that what is worked out from a port that `update` replaces is forgotten.
        known = self._endpoints
        sent_to = flow.original.destination, flow.original.destination_port
        for place in places:
            if (port := self._ports.get(place)) and port.takes(sent_to[1]):
                if place not in known:
                    known[place] = self._kept(port)
                if self._kind is Stray.CONNECTIONS:
                    return reached != sent_to and (reached[0], 0) not in known[place]
                keeps_port = port.ranges and reached[1] == sent_to[1]
                return (reached[0], 0 if keeps_port else reached[1]) not in known[place]
        # The frontend is gone, and flows that were never translated are none of our business.
        return self._kind is not Stray.CONNECTIONS and reached != sent_to

    def _ports_of(self, service: ServicePlan) -> dict[Place, PortPlan]:
        return {
            (frontend.address, frontend.port): port
            for port in service.ports
            if port.protocol is self._protocol
            if self._is_for_all or port.closes_connections
            for frontend in port.frontends
        }

    def _may_strand(self, old: PortPlan | None, new: PortPlan) -> bool:
        """Flows went untranslated if there was no endpoint, and astray if one has left."""
        had = self._kept(old) if old and old.ranges == new.ranges else None
        return not had or not had <= self._kept(new)

    def _kept(self, port: PortPlan) -> set[tuple[Address, int]]:
        """A draining endpoint keeps its flows, but not the TCP clients that it hasn't answered."""
        if self._kind is Stray.CONNECTIONS:
            return {(each.address, 0) for each in port.serving}
        is_handshake = self._kind is Stray.HANDSHAKES
        kept = port.cluster_pool + port.local_pool if is_handshake else port.serving
        return {(each.address, each.port) for each in kept}
