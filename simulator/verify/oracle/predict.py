"""How a new connection must end."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from proxy.net import Address, Cidr, Transport, family_of, format_address, is_loopback
from proxy.settings import DetectLocal, Settings
from simulator.model.cluster import Cluster
from simulator.model.outcome import Probe, Verdict
from simulator.model.systems import mode_on
from simulator.verify.oracle.annotations import NOTHING, Asks
from simulator.verify.oracle.catalog import Catalog, Frontend, Kind
from simulator.verify.oracle.endpoints import (
    Endpoint,
    any_usable,
    cluster_pool,
    local_pool,
    shares_in,
)
from simulator.verify.oracle.sites import NodeSite
from simulator.verify.oracle.traits import TRAITS, Traits
from simulator.verify.oracle.windows import masquerades_on_windows, pool_on_windows


class Ending(NamedTuple):
    verdict: Verdict
    destination: str | None = None
    # None, when delivered, for a node that reaches itself: any of its addresses will do.
    source: str | None = None
    # Whether it counts as dropped though an endpoint received it.
    is_reply_lost: bool = False


Endings: TypeAlias = dict[Ending, float]
# The endpoints among which a hash of the client's address picks, with their shares.
Draw: TypeAlias = dict[str, float]
# Other IPVS schedulers choose by a hash or by load, so any endpoint of the pool is right.
_EVEN_SCHEDULERS = ("rr", "wrr")


class _Arrival(Struct, frozen=True, gc=False):
    """A connection at the node that decides what becomes of it."""

    node: NodeSite
    source: Address
    is_from_node: bool
    is_from_own_pod: bool


class Oracle:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        upstream: Collection[str] = (),
        catalog: Catalog | None = None,
    ) -> None:
        """The nodes in `upstream` run kube-proxy itself, which ignores our annotations."""
        self.catalog = catalog.among(cluster) if catalog else Catalog(cluster, settings.mode)
        self._upstream = upstream
        self._sites = self.catalog.sites
        self.traits = TRAITS[settings.mode]
        self.spreads_evenly = (
            not self.traits.has_scheduler or settings.ipvs.scheduler in _EVEN_SCHEDULERS
        )
        self._modes = {name: mode_on(cluster, settings, name) for name in cluster.nodes}
        served = [*self.catalog.frontends, *self.catalog.ranged]
        self.has_hashes = any(each.offer.asks.balance for each in served)
        self._pods = cluster.pods
        self._settings = settings

    def traits_on(self, node: str) -> Traits:
        return TRAITS[self._modes[node]]

    def predict(self, probe: Probe, pinned: str | None = None) -> Endings:
        """Each ending with its probability. `pinned` is the endpoint that affinity remembers.

        The destination is a Service's address, a node's, or nobody's; and if it is a node's, no
        program of that node listens on the port. Under a hash, these are the shares of all clients.
        """
        return self._predict(probe, self._arrival(probe), pinned)

    def draw(self, probe: Probe) -> Draw | None:
        """None unless a hash, and not chance, decides among several endpoints."""
        if not self.has_hashes:
            return None
        arrival = self._arrival(probe)
        frontend = self._frontend(probe, arrival.node)
        if frontend and not _is_barred(frontend, arrival):
            pool, _ = self._route(frontend, arrival)
        else:
            frontend, pool = self._relayed_to(probe, arrival.node)
        asks = self._asks(frontend, arrival.node) if frontend else NOTHING
        shares = {each.text: share for each, share in shares_in(pool, asks).items()}
        return shares if asks.balance and len(shares) > 1 else None

    def _predict(self, probe: Probe, arrival: _Arrival, pinned: str | None) -> Endings:
        if self.traits_on(arrival.node.name).is_windows:
            return self._on_windows(probe, arrival, pinned)
        frontend = self._frontend(probe, arrival.node)
        if frontend is None:
            relayed, pool = self._relayed_to(probe, arrival.node)
            if relayed and pool:
                # Its socket takes the address that masquerading would.
                return self._spread(pool, arrival, True, None, self._asks(relayed, arrival.node))
            return {Ending(self._unclaimed(probe.address)): 1.0}
        if _is_barred(frontend, arrival):
            return {Ending(Verdict.DROPPED): 1.0}
        if not any_usable(frontend.offer.endpoints):
            return {Ending(Verdict.REJECTED): 1.0}
        pool, masquerades = self._route(frontend, arrival)
        if not pool:
            return {Ending(Verdict.DROPPED): 1.0}
        return self._spread(pool, arrival, masquerades, pinned, self._asks(frontend, arrival.node))

    def _frontend(self, probe: Probe, node: NodeSite) -> Frontend | None:
        declared = self.catalog.at(probe.address, probe.protocol, probe.port)
        return declared or self._node_port(probe, node) or self._in_range(probe, node.name)

    def _in_range(self, probe: Probe, node: str) -> Frontend | None:
        if self._sites.node_by_address.get(probe.address) == node or not self._heeds(node):
            return None
        return self.catalog.in_range(probe.address, probe.protocol, probe.port)

    def _heeds(self, node: str) -> bool:
        return node not in self._upstream and not self.traits_on(node).is_windows

    def _asks(self, frontend: Frontend, node: NodeSite) -> Asks:
        return frontend.offer.asks if self._heeds(node.name) else NOTHING

    def _on_windows(self, probe: Probe, arrival: _Arrival, pinned: str | None) -> Endings:
        node, spot = arrival.node, (probe.protocol, probe.port)
        owner = self._sites.node_by_address.get(probe.address)
        frontends = [self.catalog.at(probe.address, *spot)]
        if owner == node.name:
            frontends.append(self.catalog.node_port(family_of(probe.address), *spot))
        for frontend in filter(None, frontends):
            if pool := pool_on_windows(frontend, node, self._sites, self._settings):
                masquerades = masquerades_on_windows(frontend, self._settings)
                return self._spread(pool, arrival, masquerades, pinned)
        if owner and owner != node.name:
            onward = self._sites.nodes[owner, family_of(probe.address)]
            return self._predict(probe, _Arrival(onward, arrival.source, False, False), pinned)
        is_refused = owner or is_loopback(probe.address)
        return {Ending(Verdict.REJECTED if is_refused else Verdict.UNREACHABLE): 1.0}

    def _spread(
        self,
        pool: list[Endpoint],
        arrival: _Arrival,
        masquerades: bool,
        pinned: str | None,
        asks: Asks = NOTHING,
    ) -> Endings:
        shares = shares_in(pool, asks)
        shares = {endpoint: 1.0 for endpoint in shares if endpoint.text == pinned} or shares
        endings: Endings = defaultdict(float)
        for endpoint, share in shares.items():
            endings[self._delivery(endpoint, arrival, masquerades)] += share
        return endings

    def _arrival(self, probe: Probe) -> _Arrival:
        sender, family = probe.sender, family_of(probe.address)
        pod = self._pods[sender.pod] if sender.pod else None
        origin = pod.node if pod else sender.node
        owner = self._sites.node_by_address.get(probe.address)
        declared = self.catalog.at(probe.address, probe.protocol, probe.port)
        is_caught_at_origin = origin and (declared or self._in_range(probe, origin))
        name = origin if is_caught_at_origin else owner or origin or sender.via
        node = self._sites.nodes[name or "", family]
        if pod and not pod.host_network:
            source = next(ip for ip in pod.addresses if family_of(ip) is family)
            return _Arrival(node, source, False, origin == name)
        source = sender.address or self._chosen_source(origin or "", probe.address)
        return _Arrival(node, source, origin == name, False)

    def _chosen_source(self, node: str, destination: Address) -> Address:
        """Linux sends to an address of its own from that same address."""
        owner = self._sites.node_by_address.get(destination)
        is_bound = self._is_bound(destination) and not self.traits_on(node).is_windows
        if owner == node or is_loopback(destination) or is_bound:
            return destination
        return self._sites.nodes[node, family_of(destination)].primary

    def _is_bound(self, address: Address) -> bool:
        is_virtual = (
            address in self.catalog.addresses and address not in self._sites.node_by_address
        )
        return is_virtual and self.traits.binds_service_addresses

    def _node_port(self, probe: Probe, node: NodeSite) -> Frontend | None:
        if not self._serves_node_ports(probe.address, node):
            return None
        return self.catalog.node_port(family_of(probe.address), probe.protocol, probe.port)

    def _serves_node_ports(self, address: Address, node: NodeSite) -> bool:
        settings, traits = self._settings, self.traits
        if is_loopback(address):
            is_allowed = traits.serves_loopback_node_ports and settings.localhost_node_ports
            if not is_allowed or len(address) != 4:
                return False
        elif self._sites.node_by_address.get(address) != node.name:
            return False
        is_default = not settings.node_port_cidrs
        ranges = [cidr for cidr in settings.node_port_cidrs if cidr.family is family_of(address)]
        if settings.node_ports_on_primary or (is_default and traits.node_ports_default_to_primary):
            ranges.append(Cidr.host(node.primary))
        return not ranges or any(address in cidr for cidr in ranges)

    def _relayed_to(self, probe: Probe, node: NodeSite) -> tuple[Frontend | None, list[Endpoint]]:
        """The proxy itself listens on localhost, for TCP, if a range names loopback outright."""
        settings, family = self._settings, family_of(probe.address)
        firsts = (cidr.first for cidr in settings.node_port_cidrs if cidr.family is family)
        if not settings.localhost_relay or not any(map(is_loopback, firsts)):
            return None, []
        frontend = self.catalog.node_port(family, probe.protocol, probe.port)
        is_localhost = format_address(probe.address) in ("127.0.0.1", "::1")
        if not frontend or not is_localhost or probe.protocol is not Transport.TCP:
            return None, []
        here = local_pool(frontend.offer.endpoints, node.name)
        if frontend.is_local and (here or not self._asks(frontend, node).local_fallback):
            return frontend, here
        return frontend, cluster_pool(frontend.offer.endpoints, node, settings.node_hints)

    def _unclaimed(self, address: Address) -> Verdict:
        if (
            is_loopback(address)
            or address in self._sites.node_by_address
            or self._is_bound(address)
        ):
            return Verdict.REJECTED
        if address in self.catalog.cluster_ips:
            is_rejected = self.traits.rejects_unused_cluster_ip_ports
            return Verdict.REJECTED if is_rejected else Verdict.UNREACHABLE
        is_unallocated = any(address in cidr for cidr in self.catalog.service_ranges)
        is_dropped = is_unallocated and self.traits.drops_unallocated_cluster_ips
        return Verdict.DROPPED if is_dropped else Verdict.UNREACHABLE

    def _route(self, frontend: Frontend, arrival: _Arrival) -> tuple[list[Endpoint], bool]:
        """The pool, and whether to masquerade."""
        pool, masquerades = self._route_under(frontend.is_local, frontend, arrival)
        if not pool and self._asks(frontend, arrival.node).local_fallback:
            return self._route_under(False, frontend, arrival)
        return pool, masquerades

    def _route_under(
        self, is_local: bool, frontend: Frontend, arrival: _Arrival
    ) -> tuple[list[Endpoint], bool]:
        endpoints = frontend.offer.endpoints
        everywhere = cluster_pool(endpoints, arrival.node, self._settings.node_hints)
        here = local_pool(endpoints, arrival.node.name)
        is_pod = self._is_pod(arrival)
        if frontend.kind is Kind.CLUSTER_IP:
            # A source that every node has would never see the reply.
            is_shared = arrival.is_from_node and self._is_bound(arrival.source)
            masquerades = self._settings.masquerade_all or is_pod is False or is_shared
            return here if is_local else everywhere, masquerades
        if not is_local:
            return everywhere, True
        if not is_pod and not arrival.is_from_node:
            return here, False
        pool = everywhere if self.traits.chooses_pool_by_source else here or everywhere
        return pool, not is_pod

    def _is_pod(self, arrival: _Arrival) -> bool | None:
        """None if the proxy has no way to tell."""
        match self._settings.detect_local:
            case DetectLocal.CLUSTER_CIDR:
                family = family_of(arrival.source)
                ranges = [cidr for cidr in self._settings.cluster_cidrs if cidr.family is family]
                return arrival.source in ranges[0] if ranges else None
            case DetectLocal.NODE_CIDR:
                pod_range = arrival.node.pod_range
                return arrival.source in pod_range if pod_range else None
        return arrival.is_from_own_pod

    def _delivery(self, endpoint: Endpoint, arrival: _Arrival, masquerades: bool) -> Ending:
        node = arrival.node
        if self._sites.node_by_address.get(endpoint.address) == node.name:
            # It never leaves the node, so nothing masquerades it.
            seen = None if arrival.is_from_node else format_address(arrival.source)
            return Ending(Verdict.DELIVERED, endpoint.text, seen)
        pod = self._sites.pod_by_address.get(endpoint.address)
        is_behind_node = pod is not None and pod.node == node.name
        if masquerades or endpoint.address == arrival.source:
            source = node.gateway if is_behind_node and node.gateway else node.primary
        elif is_behind_node or arrival.is_from_node or arrival.is_from_own_pod:
            source = arrival.source
        else:
            # The reply goes straight to the client, past the node that would undo the NAT.
            return Ending(Verdict.DROPPED, is_reply_lost=True)
        return Ending(Verdict.DELIVERED, endpoint.text, format_address(source))


def _is_barred(frontend: Frontend, arrival: _Arrival) -> bool:
    ranges = frontend.offer.source_ranges
    if frontend.kind is not Kind.LOAD_BALANCER or not ranges:
        return False
    # A node that holds the load balancer's address sends from it, and is judged as itself.
    sources = [arrival.source]
    if arrival.source == frontend.address:
        sources.append(arrival.node.primary)
    return not any(source in cidr for source in sources for cidr in ranges)
