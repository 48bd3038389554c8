"""The connections worth trying: each frontend and its surroundings, from each class of source."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum
from functools import cache
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import (
    Address,
    Cidr,
    Family,
    Transport,
    family_of,
    is_loopback,
    is_unicast,
    parse_address,
)
from simulator.model.cluster import Cluster, Pod
from simulator.model.outcome import Probe, Sender
from simulator.verify.oracle.catalog import Catalog, Frontend, Kind, parse_service_address
from simulator.verify.oracle.sites import NodeSite, Sites, nth_address, parsed

_OUTSIDE_RANGES = tuple(map(Cidr.parse, ("203.0.113.0/24", "100.64.0.0/10", "2001:db8:ffff::/48")))
_LOOPBACK = {Family.IPV4: parse_address("127.0.0.1"), Family.IPV6: parse_address("::1")}
# Each endpoint that calls its own Service costs a walk to every other endpoint.
_MOST_HAIRPINS_PER_NODE = 2


class Source(StrEnum):
    POD = "a pod"
    ENDPOINT = "its own endpoint"
    OTHER_POD = "another node's pod"
    NODE = "the node"
    SECONDARY = "the node's second address"
    OUTSIDE = "outside"
    ALLOWED = "an allowed range"


class Case(Struct, frozen=True, gc=False):
    # The Service's key, or "" for an address that no Service has.
    service: Key
    # The Service port, the Service or the ServiceCIDR.
    subject: str
    # "ClusterIP", "NodePort on loopback", ...
    target: str
    source: Source
    node: str
    probe: Probe
    # The timeout, if the client's affinity is to be checked too.
    affinity_seconds: int = 0


class _Spot(NamedTuple):
    """Somewhere near a Service that is no frontend."""

    service: Key
    subject: str
    target: str
    address: Address
    protocol: Transport
    port: int


def client_key(node: str) -> Key:
    # No real namespace has brackets.
    return f"(client)/{node}"


def with_clients(*clusters: Cluster) -> list[Cluster]:
    """Give each node a pod that is no Service's endpoint, with the same address in all."""
    all_sites = [Sites(cluster) for cluster in clusters]
    taken = {address for sites in all_sites for address in sites.pod_by_address}
    completed = []
    for cluster, sites in zip(clusters, all_sites, strict=True):
        clients = {}
        for name in cluster.nodes:
            ranges = (
                sites.nodes[name, each].pod_range for each in Family if (name, each) in sites.nodes
            )
            free = (_last_free(cidr, taken) for cidr in ranges if cidr)
            clients[client_key(name)] = Pod(client_key(name), name, tuple(filter(None, free)))
        completed.append(replace(cluster, pods=cluster.pods | clients))
    return completed


class Cases:
    """For a cluster that has been through `with_clients`."""

    def __init__(self, cluster: Cluster, catalog: Catalog) -> None:
        self._cluster = cluster
        self._catalog = catalog
        self._sites = sites = catalog.sites
        served = [*catalog.frontends, *catalog.ranged]
        endpoints = [endpoint for each in served for endpoint in each.offer.endpoints]
        self._hosts = {*sites.node_by_address, *sites.pod_by_address}
        self._hosts.update(endpoint.address for endpoint in endpoints)
        self._taken = self._hosts | catalog.addresses
        self._inside = [site.pod_range for site in sites.nodes.values() if site.pod_range]
        self._inside += catalog.service_ranges
        self._host_ports = {
            each.port for each in endpoints if each.address in sites.node_by_address
        }
        self._host_ranges = [
            ports
            for each in catalog.ranged
            if any(endpoint.address in sites.node_by_address for endpoint in each.offer.endpoints)
            for ports in each.offer.ranges
        ]
        used_ports = {each.port for each in catalog.frontends} | self._host_ports
        self.unused_port = next((port for port in range(9, 30000) if port not in used_ports), 0)
        self._outsiders = {
            family: self._outsider(cidr for cidr in _OUTSIDE_RANGES if cidr.family is family)
            for family in Family
        }
        self._outsiders_in = cache(lambda cidr: self._outsider([cidr]))
        # What is tried for each Service beyond its frontends.
        self.beside: dict[tuple[Key, Family], list[_Spot]] = defaultdict(list)
        for spot in filter(self._is_vacant, self._non_frontends()):
            self.beside[spot.service, family_of(spot.address)].append(spot)
        offered = ((each.offer.service.key, each.offer.family) for each in served)
        # Each Service that has cases, with a family that it has them in.
        self.topics = list(dict.fromkeys([*offered, *self.beside]))

    def of(self, service: Key, family: Family, node: str) -> Iterator[Case]:
        site = self._sites.nodes[node, family]
        for frontend in self._catalog.by_service.get(service, ()):
            if frontend.offer.family is family:
                cases = self._of_ranges if frontend.offer.ranges else self._of_frontend
                yield from cases(frontend, site)
        for _, subject, target, address, protocol, port in self.beside.get((service, family), ()):
            for source, sender in self._usual_senders(site):
                probe = Probe(sender, address, port, protocol)
                yield Case(service, subject, target, source, node, probe)

    def usual_outsider(self, family: Family) -> Address | None:
        return self._outsiders[family]

    def outsiders(self, family: Family) -> Iterator[Address]:
        ranges = (cidr for cidr in _OUTSIDE_RANGES if cidr.family is family)
        hosts = (nth_address(cidr, index) for cidr in ranges for index in range(1, 255))
        return filter(self.is_outside, hosts)

    def is_outside(self, address: Address) -> bool:
        """Whether the router would answer to it: nothing in the cluster has or routes it."""
        is_inside = address in self._taken or any(address in each for each in self._inside)
        return is_unicast(address) and not is_loopback(address) and not is_inside

    def _of_ranges(self, whole: Frontend, node: NodeSite) -> Iterator[Case]:
        first = min(each[0] for each in whole.offer.ranges)
        for frontend in self._catalog.range_edges(whole):
            if whole.address in self._hosts and self._is_held_by_nodes(frontend.port):
                continue
            for case in self._of_frontend(frontend, node):
                # One pin serves all the ports, so a second port would meet the first one's.
                yield case if frontend.port == first else replace(case, affinity_seconds=0)

    def _is_held_by_nodes(self, port: int) -> bool:
        """Whether a program on some node may listen on it."""
        is_in_range = any(port in each for each in self._host_ranges)
        return is_in_range or port in self._host_ports or port == self.unused_port

    def _of_frontend(self, frontend: Frontend, node: NodeSite) -> Iterator[Case]:
        offer = frontend.offer
        if self._catalog.why_undefined(offer):
            return
        for target, address, senders in self._ways_in(frontend, node):
            if self._catalog.at(address, offer.protocol, frontend.port) not in (None, frontend):
                continue  # An externalIP has taken this address and port from the NodePort.
            owner = self._sites.node_by_address.get(address, node.name)
            for source, sender in senders:
                # The router takes outside traffic for a node's address to that node alone.
                if owner == node.name or not sender.via:
                    is_steady = source in (Source.POD, Source.OUTSIDE) and target == frontend.kind
                    seconds = (offer.affinity_seconds or 0) if is_steady else 0
                    probe = Probe(sender, address, frontend.port, offer.protocol)
                    key = offer.service.key
                    yield Case(key, offer.name, target, source, node.name, probe, seconds)

    def _ways_in(
        self, frontend: Frontend, node: NodeSite
    ) -> Iterator[tuple[str, Address, Iterable[tuple[Source, Sender]]]]:
        senders = [*self._usual_senders(node), *self._special_senders(frontend, node)]
        yield frontend.kind, frontend.address or node.primary, senders
        if frontend.kind is Kind.NODE_PORT and not self._is_held_by_nodes(frontend.port):
            loopback = _LOOPBACK[frontend.offer.family]
            yield "NodePort on loopback", loopback, [(Source.NODE, Sender(node=node.name))]
            for address in (node.secondary, node.gateway):
                if address in self._sites.node_by_address:
                    yield "NodePort on a secondary address", address, self._usual_senders(node)

    def _usual_senders(self, node: NodeSite) -> Iterator[tuple[Source, Sender]]:
        yield from self._client(node)
        yield Source.NODE, Sender(node=node.name)
        yield (
            Source.OUTSIDE,
            Sender(address=self._outsiders[family_of(node.primary)], via=node.name),
        )

    def _special_senders(
        self, frontend: Frontend, node: NodeSite
    ) -> Iterator[tuple[Source, Sender]]:
        offer = frontend.offer
        if node.secondary:
            yield Source.SECONDARY, Sender(node=node.name, address=node.secondary)
        pods = (self._sites.pod_by_address.get(endpoint.address) for endpoint in offer.endpoints)
        own = (pod.key for pod in pods if pod and pod.node == node.name)
        # Under the Cluster policy, the other frontends masquerade everyone anyway.
        if frontend.kind is Kind.CLUSTER_IP or frontend.is_local:
            for key in islice(own, _MOST_HAIRPINS_PER_NODE):
                yield Source.ENDPOINT, Sender(pod=key)
        if frontend.kind is Kind.NODE_PORT and frontend.is_local:
            sites = self._sites.nodes.items()
            others = (site for (_, its), site in sites if its is offer.family and site is not node)
            for other in islice(others, 1):
                yield from self._client(other, Source.OTHER_POD)
        if frontend.kind is Kind.LOAD_BALANCER:
            for cidr in offer.source_ranges:
                if address := self._outsiders_in(cidr):
                    yield Source.ALLOWED, Sender(address=address, via=node.name)

    def _client(self, node: NodeSite, source: Source = Source.POD) -> list[tuple[Source, Sender]]:
        pod = self._cluster.pods[client_key(node.name)]
        has_family = any(len(address) == len(node.primary) for address in pod.addresses)
        return [(source, Sender(pod=pod.key))] if has_family else []

    def _is_vacant(self, spot: _Spot) -> bool:
        place = spot.address, spot.protocol, spot.port
        is_served = self._catalog.at(*place) or self._catalog.in_range(*place)
        return spot.address not in self._hosts and not is_served

    def _non_frontends(self) -> Iterator[_Spot]:
        port = self.unused_port
        by_address = {each.address: each for each in reversed(self._catalog.frontends)}
        for address, frontend in reversed(by_address.items()):
            if address and port:
                key, target = frontend.offer.service.key, f"unused port of the {frontend.kind}"
                yield _Spot(key, key, target, address, Transport.TCP, port)
        for whole in self._catalog.ranged:
            offer, target = whole.offer, f"unused port beside a range of the {whole.kind}"
            beside = {port for each in offer.ranges for port in (each.start - 1, each.stop)}
            for port in sorted(beside - {0, 65536}):
                address = whole.address or b""
                yield _Spot(offer.service.key, offer.name, target, address, offer.protocol, port)
        target = "load balancer IP in ipMode Proxy"
        for key, service in self._cluster.services.items():
            ingress = service.status.load_balancer.ingress
            proxied = (entry.ip for entry in ingress if entry.ip_mode == "Proxy")
            for address in parsed(parse_service_address, proxied):
                for entry in service.spec.ports[:1]:
                    protocol = Transport.__members__.get(entry.protocol, Transport.TCP)
                    yield _Spot(key, key, target, address, protocol, entry.port)
        for cidr in self._catalog.service_ranges:
            if address := _last_free(cidr, self._taken):
                subject = f"ServiceCIDR {cidr}"
                yield _Spot("", subject, "unallocated address", address, Transport.TCP, 80)

    def _outsider(self, ranges: Iterable[Cidr]) -> Address | None:
        candidates = (
            nth_address(cidr, index)
            for cidr in ranges
            for index in (cidr.size // 3 * 2, cidr.size // 3, cidr.size - 1)
        )
        return next(filter(self.is_outside, candidates), None)


def _last_free(cidr: Cidr, taken: Collection[Address]) -> Address | None:
    addresses = (nth_address(cidr, index) for index in range(cidr.size - 2, 1, -1))
    return next((address for address in addresses if address not in taken), None)
