"""One look at the node: its rules, what the API wants of them, and who might connect."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import chain, islice

from proxy.cluster.node_facts import NodeFacts, listed_ips
from proxy.cluster.objects import Key, Node
from proxy.net import Address, Cidr, Family, family_of, is_loopback, parse_address
from proxy.plan.model import Endpoint, Source
from simulator.doctor.ownership import held_spots, is_proxy_rule
from simulator.doctor.walker import Client, Socket, Walker
from simulator.doctor.wanted import Spot, Want, Wanted
from simulator.dumps.dump import Dump
from simulator.model.outcome import Action

NODE = Client(Source.NODE, "the node")

_STRANGERS = tuple(map(parse_address, ("203.0.113.170", "198.51.100.170", "2001:db8:ffff::aa")))
_MOST_NODES_READ = 8
_MOST_NODE_PORTS_TRIED = 20


class Look:
    def __init__(
        self,
        dump: Dump,
        node: Node,
        wanted: Wanted,
        other_node: Callable[[str], Node | None],
        are_settings_guessed: bool = False,
    ) -> None:
        self.dump, self.node, self.wanted = dump, node, wanted
        self.settings = wanted.settings
        self.are_settings_guessed = are_settings_guessed
        self._read_node = other_node
        self._other_nodes: dict[str, Node | None] = {}
        held = {each.address for each in dump.addresses}
        # Each endpoint that was in use throughout, with one Service port that it serves.
        self.steady = dict(self._steady_endpoints())
        self.own_pods = dict.fromkeys(sorted({e.address for e in self.steady if e.is_local} - held))
        self.walker = Walker(dump, node, wanted.settings, self.own_pods)
        self.held_spots = held_spots(dump.kernel)
        self.families = [
            family
            for family in wanted.plans
            if any(spot.family is family for spot in wanted.versions)
        ]
        self.pod = cache(self._pod)
        self.outsider = cache(self._outsider)
        self.node_port_address = cache(self._node_port_address)

    def socket_of(self, spot: Spot) -> Socket | None:
        address = spot.address or self.node_port_address(spot.family)
        port = spot.port or self._port_in_ranges(spot)
        return (address, port) if address and port else None

    def _port_in_ranges(self, spot: Spot) -> int | None:
        """Ranges give way to a declared port, and don't apply to the node's own addresses."""
        versions = self.wanted.versions
        first, *later = versions[spot]
        if not first or later or spot.address in self.addresses(spot.family):
            return None
        ports = (port for low, high in first.port.ranges for port in range(low, high + 1))
        return next((port for port in ports if spot._replace(port=port) not in versions), None)

    def addresses(self, family: Family) -> list[Address]:
        """The node's own, its primary first. Those of IPVS's device are Services'."""
        held = [each.address for each in self.walker.wiring.addresses]
        primary = self.wanted.node.ip(family)
        return sorted((a for a in held if family_of(a) is family), key=lambda a: a != primary)

    def client_at(self, address: Address, label: str, source: Source = Source.OUTSIDE) -> Client:
        """It comes in by the interface that leads back to it."""
        entrance = self.walker.host.route(address) or self.walker.wiring.uplink
        return Client(source, label, address, entrance)

    def stranger(self, family: Family, but_not_in: Iterable[Cidr] = ()) -> Client | None:
        avoided = [*but_not_in, *self.settings.cluster_cidrs]
        for address in _STRANGERS:
            is_fit = family_of(address) is family and not any(address in c for c in avoided)
            if is_fit and self._is_free(address):
                return self.client_at(address, "outside")
        return None

    def outsider_in(self, cidr: Cidr) -> Client | None:
        address = _unlikely_address(cidr)
        is_pod = any(address in each for each in self.settings.cluster_cidrs)
        is_near = is_pod or self.walker.wiring.pod_interface(address)
        is_fit = self._is_free(address) and not is_near
        return self.client_at(address, "outside") if is_fit else None

    def is_pod(self, address: Address, node: str) -> bool:
        """Whether an endpoint on another node is known not to be on its host network."""
        if ranges := [c for c in self.settings.cluster_cidrs if c.family is family_of(address)]:
            return any(address in each for each in ranges)
        other = self.other_node(node)
        return other is not None and address not in listed_ips(other)

    def other_node(self, name: str) -> Node | None:
        if name not in self._other_nodes and len(self._other_nodes) < _MOST_NODES_READ:
            self._other_nodes[name] = self._read_node(name)
        return self._other_nodes.get(name)

    @cached_property
    def placed(self) -> dict[Address, tuple[str, Key]]:
        """The node and a Service of each steady endpoint whose slice names another node."""
        elsewhere = {each.address for each in self.steady if not each.is_local}
        return {
            address: (endpoint.node_name, service)
            for service in list(self.wanted.slices)
            for address, endpoint in self.wanted.listed(service)
            if endpoint.node_name and address in elsewhere
        }

    def _steady_endpoints(self) -> Iterator[tuple[Endpoint, Want]]:
        for first, *later in self.wanted.versions.values():
            if first and not first.port.ranges:
                for endpoint in set(_endpoints(first)).intersection(*map(_endpoints, later)):
                    yield endpoint, first

    def _pod(self, family: Family) -> Client | None:
        """A real one if any is known, since some plugins open the firewall pod by pod."""
        wiring, fabric = self.walker.wiring, self.dump.fabric
        veths = {name for name, link in fabric.links.items() if link.kind == "veth"}
        routed = (r.destination for r in wiring.routes.values() if r.interface in veths)
        known = [*fabric.peers, *(each.first for each in routed if each.size == 1)]
        # Other containers have such links too.
        ranges = (*self.settings.cluster_cidrs, *NodeFacts.of(self.node).pod_cidrs)
        real = [each for each in known if any(each in cidr for cidr in ranges)]
        # One that is no endpoint never calls itself.
        candidates = sorted([*real, *self.own_pods], key=self.own_pods.__contains__)
        if not fabric.peers:
            candidates += map(_unlikely_address, NodeFacts.of(self.node).pod_cidrs)
        for address in candidates:
            if family_of(address) is family and wiring.pod_interface(address):
                return self.client_at(address, "a pod", Source.POD)
        return None

    def _outsider(self, family: Family) -> Client | None:
        """A neighbour where there can be one, since a firewall may rightly admit no one else."""
        subnets = [
            Cidr.around(each.address, each.prefix_length)
            for each in self.walker.wiring.addresses
            if each.address == self.wanted.node.ip(family)
        ]
        neighbours = (a for a in map(_unlikely_address, subnets) if self._is_free(a))
        if (address := next(neighbours, None)) and address not in self.own_pods:
            return self.client_at(address, "outside")
        return self.stranger(family)

    def _node_port_address(self, family: Family) -> Address | None:
        served = self.wanted.plans[family].node.node_port_addresses
        addresses = self.addresses(family)
        if not self.are_settings_guessed:
            return next((each for each in addresses if served is None or each in served), None)
        return next(chain(filter(self._has_node_ports, addresses), addresses), None)

    def _has_node_ports(self, address: Address) -> bool:
        spots = (s for s in self.held_spots if s.address is None and s.family is family_of(address))
        ways = (next(self.walker.ways(NODE, s.protocol, (address, s.port))) for s in spots)
        sites = (way.rule_for(Action.DNAT) for way in islice(ways, _MOST_NODE_PORTS_TRIED))
        return any(map(is_proxy_rule, filter(None, sites)))

    def _is_free(self, address: Address) -> bool:
        host = self.walker.host
        return bool(host.route(address)) and not (host.is_local(address) or is_loopback(address))


def _endpoints(want: Want | None) -> tuple[Endpoint, ...]:
    return want.port.cluster_pool + want.port.local_pool if want else ()


def _unlikely_address(cidr: Cidr) -> Address:
    """Near the end of a range, where addresses are handed out last."""
    return (int.from_bytes(cidr.first) + max(cidr.size - 3, 0)).to_bytes(len(cidr.first))
