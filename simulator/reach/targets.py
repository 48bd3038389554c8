"""What can be connected to: the ports of Services, and those that pods serve without one."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from proxy.cluster.objects import EndpointSlice, Key, Service, ServicePort
from proxy.net import Address, Family, Transport
from simulator.model.cluster import Cluster
from simulator.verify.oracle.catalog import Catalog, Frontend, Kind
from simulator.verify.oracle.endpoints import Endpoint, endpoints_of


class Target(Struct, frozen=True, kw_only=True, eq=False):
    key: Key
    port: int
    protocol: Transport
    # That of the object whose port it is.
    kind: str = "Service"
    # Without frontends, clients connect straight to these addresses and ports.
    frontends: tuple[Frontend, ...] = ()
    sockets: tuple[tuple[Address, int], ...] = ()

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def port_label(self) -> str:
        return f"{self.port}/{self.protocol.name}"

    @property
    def entrances(self) -> list[Frontend]:
        """The frontends that a client outside would use: NodePorts only if there is no other."""
        outer = [each for each in self.frontends if each.kind is not Kind.CLUSTER_IP]
        return [each for each in outer if each.address] or outer

    def __str__(self) -> str:
        return f"{self.key}:{self.port if self.protocol is Transport.TCP else self.port_label}"


def service_targets(cluster: Cluster, catalog: Catalog) -> list[Target]:
    """ExternalName Services have no ports of their own, and another proxy's are left out."""
    frontends: dict[str, list[Frontend]] = defaultdict(list)
    for frontend in catalog.frontends:
        frontends[frontend.offer.name].append(frontend)
    slices: dict[Key | None, list[EndpointSlice]] = defaultdict(list)
    for each in cluster.slices.values():
        slices[each.service_key].append(each)
    targets = []
    for key, service in sorted(cluster.services.items()):
        for port in service.spec.ports:
            own = tuple(frontends.get(f"{key}:{port.name or port.port}", ()))
            is_headless = _is_headless(service) and port.protocol in Transport.__members__
            if own or is_headless:
                sockets = tuple(_ready_sockets(port, slices[key])) if is_headless else ()
                protocol = Transport[port.protocol]
                targets.append(
                    Target(
                        key=key, port=port.port, protocol=protocol, frontends=own, sockets=sockets
                    )
                )
    return sorted([*targets, *_range_targets(catalog)], key=lambda each: each.key)


def _range_targets(catalog: Catalog) -> list[Target]:
    """The edges of port ranges. No range is served at a node's own address."""
    frontends: dict[tuple[Key, int, Transport], list[Frontend]] = defaultdict(list)
    for whole in catalog.ranged:
        if whole.address not in catalog.sites.node_by_address:
            for each in catalog.range_edges(whole):
                frontends[each.offer.service.key, each.port, each.offer.protocol].append(each)
    return [
        Target(
            key=key, port=port, protocol=protocol, frontends=tuple(frontends[key, port, protocol])
        )
        for key, port, protocol in sorted(frontends)
        if any(each.kind is Kind.CLUSTER_IP for each in frontends[key, port, protocol])
    ]


def bare_targets(cluster: Cluster, services: list[Target]) -> list[Target]:
    """The ports that workloads declare and no Service leads to, such as those for metrics."""
    served = {(each.protocol.name, *socket) for each in services for socket in sockets_of(each)}
    sockets: dict[tuple[str, Key, int, str], list[tuple[Address, int]]] = defaultdict(list)
    for pod in cluster.pods.values():
        for port in pod.ports:
            if not any((port.protocol, each, port.number) in served for each in pod.addresses):
                group = *(pod.owner or ("Pod", pod.key)), port.number, port.protocol
                sockets[group] += [(address, port.number) for address in pod.addresses]
    return [
        Target(kind=kind, key=key, port=port, protocol=Transport[protocol], sockets=tuple(found))
        for (kind, key, port, protocol), found in sorted(sockets.items())
        if protocol in Transport.__members__
    ]


def sockets_of(target: Target) -> list[tuple[Address, int]]:
    """Every endpoint, ready or not."""
    return [*target.sockets, *((each.address, each.port) for each in endpoints_behind(target))]


def endpoints_behind(target: Target) -> list[Endpoint]:
    offers = dict.fromkeys(frontend.offer for frontend in target.frontends)
    return [endpoint for offer in offers for endpoint in offer.endpoints]


def _is_headless(service: Service) -> bool:
    return "None" in (service.spec.cluster_ip, *service.spec.cluster_ips)


def _ready_sockets(port: ServicePort, slices: list[EndpointSlice]) -> Iterator[tuple[Address, int]]:
    for family in Family:
        found = endpoints_of(port, family, slices)
        yield from ((each.address, each.port) for each in found if each.is_ready)
