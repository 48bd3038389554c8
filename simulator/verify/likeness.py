"""What could make one node treat a Service otherwise than another does, going by the objects."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, Transport
from simulator.model.systems import mode_on
from simulator.running.simulation import Simulation
from simulator.verify.cases import client_key
from simulator.verify.oracle.catalog import Catalog, Frontend, Kind, ServedPort
from simulator.verify.oracle.endpoints import Endpoint
from simulator.verify.oracle.sites import NodeSite
from simulator.verify.oracle.traits import TRAITS


class Divide(NamedTuple):
    """How a Service parts the nodes that have no tie to it. Most Services part none."""

    by_zone: bool = False
    # For each frontend's source ranges, those of them that hold some node's address.
    ranges: frozenset[frozenset[Cidr]] = frozenset()


class Tie(NamedTuple):
    """Something of a Service's that singles a node out, such as an endpoint on it."""

    node: str
    # Which thing it is, in any version of the cluster, and what it is like in this one.
    name: Hashable
    nature: Hashable


class Likeness:
    """Of one cluster. What it returns means nothing but that equal values are treated alike."""

    def __init__(self, simulation: Simulation, catalog: Catalog) -> None:
        self._cluster, self._settings = simulation.cluster, simulation.settings
        self._network, self._catalog = simulation.network, catalog
        self.sites = catalog.sites.nodes
        self._addresses = {place: self._addresses_of(site) for place, site in self.sites.items()}
        self._in_order = sorted((len(e), e) for own in self._addresses.values() for e in own)
        self._shown: dict[str, list[Address]] = defaultdict(list)
        for address, node in self._network.nodes.items():
            self._shown[node].append(address)
        self._ranges = [
            *self._settings.cluster_cidrs,
            *self._settings.node_port_cidrs,
            *catalog.service_ranges,
        ]
        self._wholly_taken = self._addresses_taken_on_every_port()
        builds: dict[Hashable, int] = {}
        self._builds = {
            place: builds.setdefault(self._build(site, place[1]), len(builds))
            for place, site in self.sites.items()
        }
        self._holders = self._holders_of_node_ports()
        self._firsts = {family: name for name, family in reversed(self.sites)}

    def part_of(self, node: str, family: Family, divide: Divide) -> Hashable:
        addresses = self._addresses[node, family]
        admitted = (
            tuple(any(address in cidr for cidr in ranges) for address in addresses)
            for ranges in divide.ranges
        )
        zone = divide.by_zone and self.sites[node, family].zone
        return self._builds[node, family], zone, *admitted

    def view_of(self, other: "Likeness", node: str, family: Family) -> Hashable:
        """What the addresses that a node has in another version of the cluster are in this one."""
        here, there = (side._addresses[node, family] for side in (self, other))
        if here == there:
            return None
        moved = [each for each in there if each not in here]
        network, taken = self._network, self._catalog.addresses
        is_in_use = any(network.node_for(e) or e in taken or e in network.outside for e in moved)
        # Checks are sent from a second address, so source ranges judge it too.
        if is_in_use or other.sites[node, family].secondary in moved:
            return node
        return tuple(
            here.index(address) if address in here else tuple(address in r for r in self._ranges)
            for address in there
        )

    def divide(self, keys: Collection[Key], family: Family) -> Divide:
        offers = self._offers(keys, family)
        by_zone = any(each.hinted_zones for offer in offers for each in offer.endpoints)
        ranges = (frozenset(filter(self._holds_a_node, each.source_ranges)) for each in offers)
        return Divide(by_zone, frozenset(filter(None, ranges)))

    def ties(self, keys: Collection[Key], family: Family) -> Iterator[Tie]:
        for offer in self._offers(keys, family):
            for endpoint in offer.endpoints:
                yield from self._ties_to(endpoint, offer)
        for frontend in self._frontends(keys, family):
            if frontend.kind is Kind.NODE_PORT:
                yield from (Tie(node, "", node) for node in self._set_apart_by(frontend))
            elif frontend.address in self._network.nodes:
                yield self._tie_to_host(frontend, frontend.address or b"")

    def _frontends(self, keys: Collection[Key], family: Family) -> Iterator[Frontend]:
        own = (each for key in keys for each in self._catalog.by_service.get(key, ()))
        return (each for each in own if each.offer.family is family)

    def _offers(self, keys: Collection[Key], family: Family) -> Sequence[ServedPort]:
        return list({each.offer: None for each in self._frontends(keys, family)})

    def _ties_to(self, endpoint: Endpoint, offer: ServedPort) -> Iterator[Tie]:
        network, address = self._network, endpoint.address
        home, pod = network.node_for(address), network.pods.get(address)
        nature = (
            (offer.name, endpoint.port, endpoint.liveliness, endpoint.group),
            self._builds.get((home or "", offer.family)),
            (pod is None, address in network.lost_pods),
            self._port_of_host(address, offer.protocol, endpoint.port),
        )
        taker = self._taker(address, offer.protocol, endpoint.port)
        name = offer.name, pod.pod if pod else address, endpoint.port, taker
        for node in {home, endpoint.node, *endpoint.hinted_nodes}:
            if node and (site := self.sites.get((node, offer.family))):
                is_hinted = node in endpoint.hinted_nodes, site.zone in endpoint.hinted_zones
                yield Tie(node, name, (nature, node == home, node == endpoint.node, is_hinted))

    def _tie_to_host(self, frontend: Frontend, address: Address) -> Tie:
        """A frontend on a node's own address, which is how k3s publishes a load balancer."""
        offer, node = frontend.offer, self._network.nodes[address]
        spot = address, offer.protocol, frontend.port
        nature = offer.name, frontend.kind, self._shown[node].index(address), *spot[1:]
        return Tie(node, (*spot, self._taker(*spot)), (nature, self._port_of_host(*spot)))

    def _port_of_host(self, address: Address, protocol: Transport, port: int) -> Hashable:
        """What has that port, if the address is a node's."""
        if not (node := self._network.nodes.get(address)):
            return None
        claim = self._network.claim_on(node, protocol, address, port)
        return (
            self._network.listens(node, protocol, address, port),
            claim and (claim.container_port, len(claim.forwards_to)),
            self._catalog.at(address, protocol, port) is None,
        )

    def _taker(self, address: Address, protocol: Transport, port: int) -> Key:
        """The pod that a hostPort leads to, if any."""
        claim = self._network.claim_on(
            self._network.nodes.get(address, ""), protocol, address, port
        )
        return claim.pod if claim and claim.forwards_to else ""

    def _holders_of_node_ports(self) -> dict[tuple[Transport, int], set[str]]:
        """For each node port, the nodes on which something else wants that port too."""
        network, frontends = self._network, self._catalog.frontends
        holders: dict[tuple[Transport, int], set[str]] = {
            (each.offer.protocol, each.port): set()
            for each in frontends
            if each.kind is Kind.NODE_PORT
        }
        claimed = ((node, *spot) for node, claims in network.claims.items() for spot in claims)
        served = (
            (network.nodes[each.address], each.offer.protocol, each.port)
            for each in frontends
            if each.address and each.address in network.nodes
        )
        for node, protocol, port in chain(network.listeners, claimed, served):
            if (protocol, port) in holders:
                holders[protocol, port].add(node)
        return holders

    def _addresses_taken_on_every_port(self) -> Collection[Address | None]:
        """The Services' addresses that bear on more than their frontends' ports."""
        catalog = self._catalog
        if TRAITS[self._settings.mode].binds_service_addresses:
            return catalog.addresses
        ranged = (each.address for each in catalog.ranged)
        return {*(catalog.addresses - self._network.nodes.keys()), *catalog.cluster_ips, *ranged}

    def _set_apart_by(self, node_port: Frontend) -> Iterable[str]:
        offer = node_port.offer
        yield from self._holders[offer.protocol, node_port.port]
        for node, protocol, ports in self._network.listening_ranges:
            if protocol is offer.protocol and node_port.port in ports:
                yield node
        # Its pod is the one that calls every other node.
        if node_port.is_local and offer.family in self._firsts:
            yield self._firsts[offer.family]

    def _holds_a_node(self, cidr: Cidr) -> bool:
        first, last = ((len(each), each) for each in (cidr.first, cidr.last))
        return bisect_left(self._in_order, first) < bisect_right(self._in_order, last)

    def _addresses_of(self, site: NodeSite) -> list[Address]:
        """Those that its checks are sent from or to."""
        client = self._cluster.pods[client_key(site.name)].addresses
        own = (site.primary, site.secondary, site.gateway, *client)
        return [each for each in own if each and len(each) == len(site.primary)]

    def _build(self, site: NodeSite, family: Family) -> Hashable:
        """What bears on every Service. A node with an address that isn't its alone is like none."""
        name, settings, network = site.name, self._settings, self._network
        addresses = self._addresses[name, family]
        is_shared = any(each in self._wholly_taken for each in self._shown[name] + addresses)
        if is_shared or any(network.node_for(each) != name for each in addresses):
            return name
        ranges = [*self._ranges, *filter(None, [site.pod_range])]
        claims = network.claims.get(name, {}).values()
        return (
            mode_on(self._cluster, settings, name),
            tuple(map(len, self._shown[name])),
            (site.secondary is None, site.gateway is None),
            tuple(tuple(address in cidr for cidr in ranges) for address in addresses),
            any(claim.forwards_to for each in claims for claim in each),
        )
