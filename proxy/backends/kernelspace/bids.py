"""The load balancers that the plan asks for, in terms of addresses rather than HNS's IDs."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.kernel.hns.api import Distribution, Listener, MappingFlags, PortMapping
from proxy.net import Address, Family, Transport
from proxy.plan.model import Endpoint, Frontend, FrontendKind, PortPlan, ServicePlan
from proxy.settings import WinkernelSettings

HEALTH_CHECK, NODE_PORT, LOAD_BALANCER = "healthcheck", "nodeport", "ingressip"

_PRESERVING = MappingFlags.USE_MUX | MappingFlags.PRESERVE_DESTINATION
# Each with its name in the metrics. EXTERNAL_VIP keeps connections alive while the pool changes.
_KINDS = {
    FrontendKind.CLUSTER_IP: ("clusterip", MappingFlags.NONE),
    FrontendKind.NODE_PORT: (NODE_PORT, MappingFlags.EXTERNAL_VIP | MappingFlags.LOCAL_ROUTED_VIP),
    FrontendKind.EXTERNAL_IP: ("externalip", MappingFlags.EXTERNAL_VIP),
    FrontendKind.LOAD_BALANCER: (LOAD_BALANCER, MappingFlags.EXTERNAL_VIP),
}


class Bid(Struct, frozen=True, gc=False):
    """What one Service wants on a listener. Of several, one is awarded it."""

    service: Key
    kind: str
    mapping: PortMapping
    # A health check has none, and goes to the root endpoint. Any other is then not programmed.
    pool: tuple[Endpoint, ...] = ()
    is_dsr: bool = False
    may_modify: bool = True


class Bids:
    def __init__(self, family: Family, settings: WinkernelSettings) -> None:
        self.current: dict[Listener, Bid] = {}
        self.cluster_ips: Counter[Address] = Counter()
        self.family = family
        self._settings = settings
        self._services: dict[Key, tuple[Address, list[Listener]]] = {}
        # Services that share a load balancer's IP may all ask to forward its health checks.
        self._rivals: dict[Listener, dict[Key, Bid]] = {}
        # For each address in a pool: whose pool, and whether it is said to be on this node.
        self._users: dict[Address, dict[Listener, bool]] = {}

    def replace(self, key: Key, service: ServicePlan | None) -> tuple[list[Listener], set[Address]]:
        """Returns the listeners whose bid changed, and the addresses whose use may have."""
        addresses: set[Address] = set()
        listeners: list[Listener] = []
        if key in self._services:
            cluster_ip, listeners = self._services.pop(key)
            addresses.add(cluster_ip)
            self.cluster_ips[cluster_ip] -= 1
            if not self.cluster_ips[cluster_ip]:
                del self.cluster_ips[cluster_ip]
            for listener in listeners:
                del self._rivals[listener][key]
        if service:
            bids = dict(self._health_checks(service)) | dict(self._frontends(service))
            self._services[key] = service.cluster_ip, list(bids)
            addresses.add(service.cluster_ip)
            self.cluster_ips[service.cluster_ip] += 1
            for listener, bid in bids.items():
                self._rivals.setdefault(listener, {})[key] = bid
            listeners = list(dict.fromkeys([*listeners, *bids]))
        return [each for each in listeners if self._award(each, addresses)], addresses

    def frontends_of(self, key: Key) -> dict[Listener, Bid]:
        bids = {each: self._rivals[each][key] for each in self._services[key][1]}
        return {listener: bid for listener, bid in bids.items() if bid.kind != HEALTH_CHECK}

    def users_of(self, address: Address) -> Iterable[Listener]:
        return self._users.get(address, ())

    def addresses(self) -> set[Address]:
        return self._users.keys() | self.cluster_ips.keys()

    def is_elsewhere(self, address: Address) -> bool:
        """Whether some pool has it as an endpoint that is not on this node."""
        return not all(self._users.get(address, {}).values())

    def _award(self, listener: Listener, addresses: set[Address]) -> bool:
        old = self.current.pop(listener, None)
        new = min(self._rivals[listener].values(), key=_precedence, default=None)
        if new:
            self.current[listener] = new
        else:
            del self._rivals[listener]
        if old == new:
            return False
        before, after = set(old.pool if old else ()), set(new.pool if new else ())
        for gone in before - after:
            del self._users[gone.address][listener]
            if not self._users[gone.address]:
                del self._users[gone.address]
        for come in after - before:
            self._users.setdefault(come.address, {})[listener] = come.is_local
        addresses.update(each.address for each in before ^ after)
        return True

    def _frontends(self, service: ServicePlan) -> Iterator[tuple[Listener, Bid]]:
        for port in service.ports:
            for frontend in port.frontends:
                listener = Listener(self.family, frontend.address, port.protocol, frontend.port)
                yield listener, _bid(service, port, frontend)

    def _health_checks(self, service: ServicePlan) -> Iterator[tuple[Listener, Bid]]:
        """Probes are HTTP, whatever the Service's protocol, and want an answer with no endpoint."""
        check = service.health_check
        number = check.node_port if check else self._settings.healthz_port
        if not self._settings.forward_health_checks or not number:
            return
        flags = _PRESERVING if service.preserves_destination else MappingFlags.NONE
        mapping = PortMapping(Transport.TCP, number, number, flags=flags)
        for port in service.ports:
            for frontend in port.frontends:
                if frontend.kind is FrontendKind.LOAD_BALANCER:
                    listener = Listener(self.family, frontend.address, Transport.TCP, number)
                    yield listener, Bid(service.key, HEALTH_CHECK, mapping)


def _bid(service: ServicePlan, port: PortPlan, frontend: Frontend) -> Bid:
    route = frontend.routes.outside
    pool = port.pool(route.target)
    kind, flags = _KINDS[frontend.kind]
    if service.preserves_destination and frontend.kind is FrontendKind.LOAD_BALANCER:
        flags |= _PRESERVING
    spread = Distribution.BY_CLIENT if service.affinity_seconds else Distribution.BY_CONNECTION
    mapping = PortMapping(port.protocol, frontend.port, pool[0].port if pool else 0, spread, flags)
    return Bid(service.key, kind, mapping, pool, not route.masquerade, service.may_modify)


def _precedence(bid: Bid) -> tuple[bool, Key]:
    return bid.kind == HEALTH_CHECK, bid.service
