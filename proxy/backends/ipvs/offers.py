"""The plan as IPVS sees it: what is on offer at each address, protocol and port."""

from collections.abc import Collection, Iterator
from typing import TypeAlias

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.kernel.ipvs.api import Listener
from proxy.net import Address, Transport
from proxy.plan.model import Endpoint, Frontend, Plan, ServicePlan


class Offer(Struct, frozen=True, gc=False):
    service: Key
    frontend: Frontend
    protocol: Transport
    pool: tuple[Endpoint, ...]
    hairpins: tuple[Endpoint, ...]
    affinity_seconds: int
    health_check_port: int


# What each listener had, and what it is to have.
Moves: TypeAlias = dict[Listener, tuple[Offer | None, Offer | None]]


class Offers:
    def __init__(self, node_port_addresses: Collection[Address] = ()) -> None:
        self.current: dict[Listener, Offer] = {}
        self._node_port_addresses = node_port_addresses
        self._services: dict[Key, ServicePlan] = {}
        self._node_ports: dict[tuple[Transport, int], Offer] = {}
        self._before: dict[Listener, Offer | None] = {}

    def update(self, plan: Plan, changed: Collection[Key]) -> Moves:
        # All withdraw before any enters, since a listener may pass from one Service to another.
        for key in changed:
            for offer in _offers_of(self._services.pop(key, None)):
                self._withdraw(offer)
        for key in changed:
            if service := plan.services.get(key):
                self._services[key] = service
                for offer in _offers_of(service):
                    self._enter(offer)
        before, self._before = self._before, {}
        return {
            listener: (old, new)
            for listener, old in before.items()
            if (new := self.current.get(listener)) != old
        }

    def _enter(self, offer: Offer) -> None:
        address, port = offer.frontend.address, offer.frontend.port
        if address:
            self._put(Listener(address, offer.protocol, port), offer)
            return
        self._node_ports[offer.protocol, port] = offer
        for listener in self._node_listeners(offer):
            # A frontend that names the address keeps it.
            if listener not in self.current:
                self._put(listener, offer)

    def _withdraw(self, offer: Offer) -> None:
        address, port = offer.frontend.address, offer.frontend.port
        if address:
            is_nodes = address in self._node_port_addresses
            heir = self._node_ports.get((offer.protocol, port)) if is_nodes else None
            self._put(Listener(address, offer.protocol, port), heir)
            return
        del self._node_ports[offer.protocol, port]
        for listener in self._node_listeners(offer):
            if self.current[listener].frontend.address is None:
                self._put(listener, None)

    def _node_listeners(self, offer: Offer) -> Iterator[Listener]:
        for address in self._node_port_addresses:
            yield Listener(address, offer.protocol, offer.frontend.port)

    def _put(self, listener: Listener, offer: Offer | None) -> None:
        self._before.setdefault(listener, self.current.get(listener))
        if offer:
            self.current[listener] = offer
        else:
            del self.current[listener]


def _offers_of(service: ServicePlan | None) -> Iterator[Offer]:
    if service is None:
        return
    health_check_port = service.health_check.node_port if service.health_check else 0
    for port in service.ports:
        for frontend in port.frontends:
            # In this mode all sources that get through share one pool. The node's route names it,
            # since a policy that drops the node drops everyone.
            pool = port.pool(frontend.routes.node.target)
            yield Offer(
                service.key,
                frontend,
                port.protocol,
                pool,
                port.hairpins,
                service.affinity_seconds,
                health_check_port,
            )
