"""Every frontend in the cluster, and the Service port that it belongs to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import EndpointSlice, Key, Service, ServicePort
from proxy.net import Address, Cidr, Family, Transport, family_of, is_loopback, parse_address
from simulator.model.cluster import Cluster
from simulator.model.systems import runs_windows
from simulator.verify.oracle.annotations import NOTHING, Asks, asks_of
from simulator.verify.oracle.endpoints import Endpoint, any_usable, endpoints_of
from simulator.verify.oracle.sites import Sites, parsed
from simulator.verify.oracle.traits import TRAITS

_DEFAULT_AFFINITY_SECONDS = 10800
_MOST_HASHED_ENDPOINTS = 1000
_MOST_HASHED_FRONTENDS = 100
_BROADCAST = parse_address("255.255.255.255")


class Kind(StrEnum):
    """In order of precedence, when two claim the same address, protocol and port."""

    CLUSTER_IP = "ClusterIP"
    LOAD_BALANCER = "load balancer IP"
    EXTERNAL_IP = "externalIP"
    NODE_PORT = "NodePort"


class ServedPort(Struct, frozen=True, kw_only=True, eq=False):
    """One port of a Service, in one family."""

    service: Service
    port: ServicePort
    # "namespace/name:port"
    name: str
    family: Family
    protocol: Transport
    endpoints: tuple[Endpoint, ...]
    source_ranges: tuple[Cidr, ...]
    affinity_seconds: int | None
    # Those of the Service's annotations that count.
    asks: Asks = NOTHING
    # If it is no declared port: all of the Service's ranges of its protocol.
    ranges: tuple[range, ...] = ()


class Frontend(Struct, frozen=True, eq=False):
    offer: ServedPort
    kind: Kind
    # None for a NodePort.
    address: Address | None
    port: int

    @property
    def is_local(self) -> bool:
        """Whether the traffic policy that governs it is Local."""
        spec = self.offer.service.spec
        if self.kind is Kind.CLUSTER_IP:
            return spec.internal_traffic_policy == "Local"
        return spec.external_traffic_policy == "Local"


class Catalog:
    def __init__(self, cluster: Cluster, mode: str = "nftables") -> None:
        self.sites = Sites(cluster)
        self.windows_nodes = {name for name in cluster.nodes if runs_windows(cluster, mode, name)}
        slices: dict[Key | None, list[EndpointSlice]] = defaultdict(list)
        self._slices = slices
        for endpoint_slice in cluster.slices.values():
            if not endpoint_slice.is_excluded:
                slices[endpoint_slice.service_key].append(endpoint_slice)
        every_claim = [
            frontend
            for key, service in cluster.services.items()
            for frontend in _claims(
                service, slices[key], asks_of(service, TRAITS[mode].annotations)
            )
        ]
        claims = [claim for claim in every_claim if not claim.offer.ranges]
        self._owners: dict[tuple[Address | Family, Transport, int], Frontend] = {}
        for claim in sorted(every_claim, key=_precedence):
            self._owners.setdefault(_spot(claim), claim)
        self.frontends = [claim for claim in claims if self._owners[_spot(claim)] is claim]
        # One for each address and protocol that has ranges, with the port 0.
        self.ranged = [each for each in self._owners.values() if each.offer.ranges]
        self.by_service: dict[Key, list[Frontend]] = {}
        for each in (*self.frontends, *self.ranged):
            self.by_service.setdefault(each.offer.service.key, []).append(each)
        # Each as the loser and the winner.
        self.collisions = [
            (claim, owner)
            for claim in claims
            if (owner := self._owners[_spot(claim)]).offer.service is not claim.offer.service
        ]
        self.addresses = {claim.address for claim in every_claim if claim.address}
        self.cluster_ips = {each.address for each in every_claim if each.kind is Kind.CLUSTER_IP}
        self.service_ranges = parsed(
            Cidr.parse,
            (text for each in cluster.service_cidrs.values() for text in each.spec.cidrs),
        )

    def among(self, cluster: Cluster) -> "Catalog":
        """The same frontends, in a cluster that differs only in its pods."""
        other = copy(self)
        other.sites = Sites(cluster)
        return other

    def at(self, address: Address, protocol: Transport, port: int) -> Frontend | None:
        return self._owners.get((address, protocol, port))

    def in_range(self, address: Address, protocol: Transport, port: int) -> Frontend | None:
        """As if the port were declared. One that is, or a node's own address, comes before it."""
        whole = self.at(address, protocol, 0)
        if whole is None or not any(port in each for each in whole.offer.ranges):
            return None
        offer, declared = whole.offer, replace(whole.offer.port, port=port)
        slices = self._slices[offer.service.key]
        endpoints = endpoints_of(declared, offer.family, slices, offer.asks, is_in_range=True)
        return replace(whole, offer=replace(offer, port=declared, endpoints=endpoints), port=port)

    def range_edges(self, whole: Frontend) -> list[Frontend]:
        """The first and last port of each range, but for those that some Service declares."""
        address, offer = whole.address or b"", whole.offer
        edges = sorted({port for each in offer.ranges for port in (each[0], each[-1])})
        free = (port for port in edges if not self.at(address, offer.protocol, port))
        return list(filter(None, (self.in_range(address, offer.protocol, port) for port in free)))

    def node_port(self, family: Family, protocol: Transport, port: int) -> Frontend | None:
        return self._owners.get((family, protocol, port))

    def why_undefined(self, offer: ServedPort) -> str | None:
        """Why the API doesn't say where this port's connections go, if it doesn't."""
        for endpoint in offer.endpoints:
            if endpoint.is_disputed:
                return f"{endpoint.text} is listed twice, with different nodes or hints"
            if any_usable([endpoint]) and self._is_virtual(endpoint, offer):
                return f"the endpoint {endpoint.text} is a loopback or Service address"
        return None

    def _is_virtual(self, endpoint: Endpoint, offer: ServedPort) -> bool:
        address, spot = endpoint.address, (offer.protocol, endpoint.port)
        if address in self.sites.node_by_address and self.node_port(offer.family, *spot):
            return True
        is_reserved = is_loopback(address) or any(address in cidr for cidr in self.service_ranges)
        is_in_range = address not in self.sites.node_by_address and self.in_range(address, *spot)
        return bool(is_reserved or is_in_range or self.at(address, *spot))


def parse_service_address(text: str) -> Address:
    """Raise ValueError also for an address that can't stand for one host."""
    address = parse_address(text)
    is_multicast = address[0] >> 4 == 14 if len(address) == 4 else address[0] == 0xFF
    if is_multicast or is_loopback(address) or not any(address) or address == _BROADCAST:
        raise ValueError(f"{text} can't be a Service's address")
    return address


def cluster_ips_of(service: Service) -> dict[Family, Address]:
    """Empty for a Service that proxies leave alone."""
    spec = service.spec
    if service.is_excluded or spec.type == "ExternalName":
        return {}
    addresses = parsed(parse_service_address, spec.cluster_ips or (spec.cluster_ip,))
    return {family_of(address): address for address in addresses}


def _claims(service: Service, slices: Sequence[EndpointSlice], asks: Asks) -> list[Frontend]:
    claims = list(_claims_with(service, slices, asks))
    for family in Family if asks.balance else ():
        own = [each for each in claims if each.offer.family is family]
        if len(set(map(_spot, own))) > _MOST_HASHED_FRONTENDS or any(
            len(each.offer.endpoints) > _MOST_HASHED_ENDPOINTS for each in own
        ):
            unhashed = _claims_with(service, slices, replace(asks, balance=False))
            claims = [each for each in claims if each.offer.family is not family]
            claims += [each for each in unhashed if each.offer.family is family]
    return claims


def _ports_of(service: Service, asks: Asks) -> Iterator[tuple[ServicePort, tuple[range, ...]]]:
    yield from ((port, ()) for port in service.spec.ports)
    for protocol in dict(asks.port_ranges):
        ranges = tuple(ports for each, ports in asks.port_ranges if each is protocol)
        yield ServicePort(f"{protocol.name}-ranges", protocol.name), ranges


def _claims_with(
    service: Service, slices: Sequence[EndpointSlice], asks: Asks
) -> Iterator[Frontend]:
    spec = service.spec
    ingress = service.status.load_balancer.ingress
    balanced = parsed(
        parse_service_address, (entry.ip for entry in ingress if entry.ip_mode != "Proxy")
    )
    external = parsed(parse_service_address, spec.external_ips)
    ranges = parsed(Cidr.parse, spec.load_balancer_source_ranges)
    for family, cluster_ip in cluster_ips_of(service).items():
        addresses = [
            (Kind.CLUSTER_IP, cluster_ip),
            *((Kind.LOAD_BALANCER, ip) for ip in balanced if family_of(ip) is family),
            *((Kind.EXTERNAL_IP, ip) for ip in external if family_of(ip) is family),
        ]
        for port, port_ranges in _ports_of(service, asks):
            if port.protocol not in Transport.__members__:
                continue
            offer = ServedPort(
                service=service,
                port=port,
                name=f"{service.key}:{port.name or port.port}",
                family=family,
                protocol=Transport[port.protocol],
                endpoints=endpoints_of(port, family, slices, asks, bool(port_ranges)),
                source_ranges=tuple(cidr for cidr in ranges if cidr.family is family),
                affinity_seconds=_affinity_seconds(service),
                asks=asks,
                ranges=port_ranges,
            )
            yield from (Frontend(offer, kind, ip, port.port) for kind, ip in addresses)
            if port.node_port:
                yield Frontend(offer, Kind.NODE_PORT, None, port.node_port)


def _affinity_seconds(service: Service) -> int | None:
    if service.spec.session_affinity != "ClientIP":
        return None
    timeout = service.spec.session_affinity_config.client_ip.timeout_seconds
    return timeout or _DEFAULT_AFFINITY_SECONDS


def _spot(frontend: Frontend) -> tuple[Address | Family, Transport, int]:
    return frontend.address or frontend.offer.family, frontend.offer.protocol, frontend.port


def _precedence(frontend: Frontend) -> tuple[int, str, Key]:
    service = frontend.offer.service
    return list(Kind).index(frontend.kind), service.metadata.creation_timestamp or "", service.key
