"""One protocol's frontends, and the endpoints that their flows may stay with."""

from collections.abc import Collection, Iterable

from proxy.cluster.objects import Key
from proxy.kernel.conntrack.api import Flow
from proxy.net import Address, Transport
from proxy.plan.model import Place, Plan, PortPlan, ServicePlan


class Frontends:
    """One thread may `update` it while another asks `is_stale`."""

    def __init__(self, protocol: Transport) -> None:
        self._protocol = protocol
        self._services: dict[Key, ServicePlan] = {}
        self._ports: dict[Place, PortPlan] = {}
        # Worked out only for frontends that have flows to judge.
        self._endpoints: dict[Place, set[tuple[Address, int]]] = {}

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
        self._ports.update(after)
        gone = [place for place in before if place not in after]
        for place in gone:
            del self._ports[place]
        self._endpoints = {}
        return gone + [each for each, port in after.items() if _may_strand(before.get(each), port)]

    def is_stale(self, flow: Flow, places: Iterable[Place]) -> bool:
        """The first of `places` that is a frontend has the flow."""
        reached = flow.reply.source, flow.reply.source_port
        # Taken first, so that what is worked out from a port that `update` replaces is forgotten.
        known = self._endpoints
        for place in places:
            if port := self._ports.get(place):
                if place not in known:
                    known[place] = _endpoints(port)
                return reached not in known[place]
        # The frontend is gone, and flows that were never translated are none of our business.
        return reached != (flow.original.destination, flow.original.destination_port)

    def _ports_of(self, service: ServicePlan) -> dict[Place, PortPlan]:
        return {
            (frontend.address, frontend.port): port
            for port in service.ports
            if port.protocol is self._protocol
            for frontend in port.frontends
        }


def _may_strand(old: PortPlan | None, new: PortPlan) -> bool:
    """Flows went untranslated if there was no endpoint, and astray if one has left."""
    had = _endpoints(old) if old else None
    return not had or not had <= _endpoints(new)


def _endpoints(port: PortPlan) -> set[tuple[Address, int]]:
    """A draining endpoint keeps its UDP flows, but not the TCP clients that it hasn't answered."""
    kept = port.serving if port.protocol is Transport.UDP else port.cluster_pool + port.local_pool
    return {(each.address, each.port) for each in kept}
