"""The connections that stand for all that might come from outside the cluster."""

from collections.abc import Iterator

from proxy.net import Address, Cidr, Family, is_loopback, is_unicast, parse_address
from simulator.model.cluster import Cluster
from simulator.model.outcome import Probe, Sender
from simulator.policy.model import Block
from simulator.policy.plugin import Plugin
from simulator.reach.targets import Target, endpoints_behind
from simulator.verify.oracle.catalog import Catalog, Frontend, Kind
from simulator.verify.oracle.sites import NodeSite
from simulator.verify.oracle.windows import is_reachable

# From the ranges that are set aside for documentation.
_STRANGERS = [parse_address("203.0.113.9"), parse_address("2001:db8:3::9")]


def outside_clients(
    cluster: Cluster, catalog: Catalog, plugin: Plugin | None, target: Target
) -> list[Address]:
    return clients_among(cluster, catalog, ranges_drawn(plugin, target))


def ranges_drawn(plugin: Plugin | None, target: Target) -> list[Cidr]:
    """Those by which a target's source ranges and policies tell clients apart."""
    ranges = [cidr for each in target.entrances for cidr in each.offer.source_ranges]
    for block in _blocks(plugin, target) if plugin else ():
        ranges += block.cidr, *block.excepted
    return ranges


def clients_among(cluster: Cluster, catalog: Catalog, ranges: list[Cidr]) -> list[Address]:
    """A stranger of each family, and an address on each side of every range's edges."""
    candidates = [*_STRANGERS, *(each for cidr in dict.fromkeys(ranges) for each in _edges(cidr))]
    inner = [*cluster.pod_cidrs, *catalog.service_ranges]
    sites = catalog.sites
    by_ranges: dict[tuple[int, tuple[bool, ...]], Address] = {}
    for address in candidates:
        is_taken = address in sites.node_by_address or address in sites.pod_by_address
        is_inside = is_taken or address in catalog.addresses or any(address in c for c in inner)
        if is_unicast(address) and not is_loopback(address) and not is_inside:
            by_ranges.setdefault((len(address), tuple(address in c for c in ranges)), address)
    return list(by_ranges.values())


def outside_probes(catalog: Catalog, target: Target, client: Address) -> Iterator[Probe]:
    """One through each node that the client's packets may be given to."""
    for frontend in target.entrances:
        if frontend.offer.family.address_size == len(client):
            for node in entry_nodes(catalog, frontend):
                sender, to = Sender(address=client, via=node.name), frontend.address or node.primary
                yield Probe(sender, to, frontend.port, target.protocol)


def entry_nodes(catalog: Catalog, frontend: Frontend) -> list[NodeSite]:
    """Under a Local policy, a load balancer's health checks keep it to nodes with an endpoint."""
    nodes = nodes_in(catalog, frontend.offer.family)
    if not frontend.is_local or not is_balanced(frontend):
        return nodes
    windows = {node.name: node for node in nodes if node.name in catalog.windows_nodes}
    serving = {
        each.node
        for each in frontend.offer.endpoints
        if each.is_ready
        and (each.node not in windows or is_reachable(each, windows[each.node], catalog.sites))
    }
    return [node for node in nodes if node.name in serving] or nodes


def is_balanced(frontend: Frontend) -> bool:
    is_for_balancer = frontend.kind in (Kind.LOAD_BALANCER, Kind.NODE_PORT)
    return is_for_balancer and frontend.offer.service.spec.type == "LoadBalancer"


def nodes_in(catalog: Catalog, family: Family) -> list[NodeSite]:
    return [site for (_, its_family), site in catalog.sites.nodes.items() if its_family is family]


def _blocks(plugin: Plugin, target: Target) -> Iterator[Block]:
    bits = 0
    for endpoint in endpoints_behind(target):
        bits |= plugin.profile(plugin.parties.at(endpoint.address)).ingress.rules
    for rule in plugin.rulebook.rules(bits):
        yield from (peer for peer in rule.peers if isinstance(peer, Block))


def _edges(cidr: Cidr) -> Iterator[Address]:
    first, last, size = int.from_bytes(cidr.first), int.from_bytes(cidr.last), len(cidr.first)
    # A range's first addresses are often a gateway's or a node's, and its last may be no host's.
    for number in (first + cidr.size // 2, first + 1, first, last, last + 1, first - 1):
        if 0 <= number < 1 << 8 * size:
            yield number.to_bytes(size)
