"""A cluster's nodes, pods and outside hosts, each in a network namespace."""

import itertools
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from e2e import sandbox
from e2e.lab import hosts
from e2e.lab.echo import EchoServers, open_socket
from e2e.lab.namespace import Namespace
from e2e.lab.router import Router
from e2e.lab.waiting import wait_until
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Node
from proxy.net import Address, Cidr, Family, Transport, family_of, format_address, parse_address
from proxy.plan.annotations import NO_EXTRAS, read_extras
from proxy.plan.capabilities import Extra
from proxy.plan.model import PortRange
from simulator.model.cluster import Cluster, Pod
from simulator.model.outcome import Sender


class Network:
    def __init__(self, cluster: Cluster) -> None:
        sandbox.require()
        self.facts = {name: _facts(node) for name, node in cluster.nodes.items()}
        self.nodes = {name: hosts.new_host(name, forwards=True) for name in cluster.nodes}
        self.pods: dict[str, Namespace] = {}
        self.router = Router([(self.facts[name], host) for name, host in self.nodes.items()])
        self.echo = EchoServers()
        self._owners: dict[Address, Namespace] = {}
        self._ranges: dict[Cidr, Namespace] = {}
        self._leaves: list[Namespace] = []
        self._ports = (f"veth{number}" for number in itertools.count())
        self._wire_nodes()
        self.update(cluster)

    def update(self, cluster: Cluster) -> None:
        """Add the pods and endpoints that are new. Old ones go on answering."""
        for pod in cluster.pods.values():
            self.add_pod(pod)
        self.serve_slices(cluster.slices.values())
        self._behind_ranges = list(_behind_ranges(cluster))

    def add_pod(self, pod: Pod) -> Namespace:
        host = self.nodes[pod.node] if pod.host_network else self._owners.get(pod.addresses[0])
        host = self.pods[pod.key] = host or self._add_to_node(pod.key, pod.node, pod.addresses)
        return host

    def add_range(self, node: str, cidr: Cidr) -> Namespace:
        """One pod that stands for every address of a part of the node's podCIDR."""
        host = self._ranges[cidr] = self._add_to_node(str(cidr), node, [cidr.last])
        host.ip([f"route add local {cidr} dev lo"])
        self.nodes[node].ip([hosts.route(cidr, cidr.last, "cni0")])
        return host

    def host_at(self, address: Address) -> Namespace:
        """Who has the address. If nobody does, a pod or an outside host is made for it."""
        if host := self._owners.get(address) or self._range_at(address):
            return host
        for name, node in self.facts.items():
            if any(address in cidr for cidr in node.pod_cidrs):
                return self._add_to_node(format_address(address), name, [address])
        host = hosts.new_host(format_address(address))
        self.router.attach(next(self._ports), host, address)
        self._bring_up(host, [address], [hosts.ROUTER[family_of(address)]])
        return host

    def host_of(self, sender: Sender) -> Namespace:
        if sender.pod:
            return self.pods[sender.pod]
        if sender.node:
            return self.nodes[sender.node]
        if not sender.address:
            raise ValueError("an outside client needs an address")
        return self.host_at(sender.address)

    def is_node_address(self, address: Address) -> bool:
        return any(address in node.host_addresses for node in self.facts.values())

    def serve(self, address: Address, port: int, protocol: Transport = Transport.TCP) -> None:
        """Run an echo server there."""
        host = self.host_at(address)
        addresses = [bytes(len(address))] if self._range_at(address) else [address]
        if host in self.nodes.values():
            # As in the simulator, a node's server has the port on all of its addresses.
            addresses = [bytes(family.address_size) for family in Family]
        for each in addresses:
            self.echo.listen(host, each, port, protocol)

    def serve_slices(self, slices: Iterable[EndpointSlice]) -> None:
        for each in slices:
            for endpoint, port in itertools.product(each.endpoints or (), each.ports or ()):
                # Tests feed proxies malformed slices too.
                with suppress(ValueError, IndexError, KeyError):
                    protocol = Transport[port.protocol or "TCP"]
                    if port.port and _is_supported(protocol):
                        self.serve(parse_address(endpoint.addresses[0]), port.port, protocol)

    def serve_if_pod(self, address: Address, port: int, protocol: Transport) -> None:
        """Pods and outside hosts answer on every port, by listening just before they are asked."""
        if self._owners.get(address) in self._leaves:
            self.serve(address, port, protocol)
        # So do endpoints within their Service's port ranges.
        for endpoint, its_protocol, (first, last) in self._behind_ranges:
            if its_protocol is protocol and first <= port <= last:
                self.serve(endpoint, port, protocol)

    def close(self) -> None:
        self.echo.close()
        self.router.close()
        for host in (*self._leaves, *self.nodes.values()):
            host.close()

    def _range_at(self, address: Address) -> Namespace | None:
        return next((host for cidr, host in self._ranges.items() if address in cidr), None)

    def _wire_nodes(self) -> None:
        for name, host in self.nodes.items():
            node = self.facts[name]
            others = [other for other in self.facts.values() if other is not node]
            host.ip(itertools.chain(hosts.node_interfaces(node), *map(hosts.routes_to, others)))
            for address in (*node.host_addresses, *map(hosts.gateway_of, node.pod_cidrs)):
                self._owners[address] = host
            wait_for_links(host, [hosts.ROUTER[family_of(ip)] for ip in node.ips])

    def _add_to_node(self, name: str, node: str, addresses: Sequence[Address]) -> Namespace:
        cidrs = [c for c in self.facts[node].pod_cidrs if any(a in c for a in addresses)]
        if len(cidrs) < len(addresses):
            raise ValueError(f"the lab needs {name}'s addresses to lie in {node}'s podCIDRs")
        host = hosts.new_host(name)
        self.nodes[node].ip([hosts.plug(next(self._ports), "cni0", host)])
        self._bring_up(host, addresses, [hosts.gateway_of(cidr) for cidr in cidrs])
        return host

    def _bring_up(
        self, host: Namespace, addresses: Sequence[Address], gateways: Sequence[Address]
    ) -> None:
        host.ip(hosts.uplink(addresses, gateways))
        self._leaves.append(host)
        self._owners |= dict.fromkeys(addresses, host)
        wait_for_links(host, gateways)


def _behind_ranges(cluster: Cluster) -> Iterator[tuple[Address, Transport, PortRange]]:
    for each in cluster.slices.values():
        service = cluster.services.get(each.service_key or "")
        extras = read_extras(service, frozenset(Extra), []) if service else NO_EXTRAS
        for endpoint, ranged in itertools.product(each.endpoints or (), extras.port_ranges):
            yield parse_address(endpoint.addresses[0]), *ranged


def _facts(node: Node) -> NodeFacts:
    facts = NodeFacts.of(node)
    internal = [parse_address(a.address) for a in node.status.addresses if a.type == "InternalIP"]
    return replace(facts, host_addresses=tuple(dict.fromkeys([*facts.ips, *internal])))


def _is_supported(protocol: Transport) -> bool:
    if protocol is Transport.SCTP:
        try:
            socket.socket(socket.AF_INET, socket.SOCK_STREAM, protocol).close()
        except OSError:
            return False
    return True


def wait_for_links(host: Namespace, gateways: Iterable[Address]) -> None:
    """A new link loses packets for a moment. Wait until each gateway's closed port answers."""
    host.set_sysctls({f"{family}/neigh/eth0/retrans_time_ms": 20 for family in ("ipv4", "ipv6")})
    for gateway in gateways:
        with open_socket(host, family_of(gateway), Transport.UDP) as knocker:
            knocker.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            wait_until(lambda: _is_refused(knocker, gateway), f"{host.name}'s link")  # noqa: B023
    host.set_sysctls({f"{family}/neigh/eth0/retrans_time_ms": 1000 for family in ("ipv4", "ipv6")})


def _is_refused(knocker: socket.socket, gateway: Address) -> bool:
    try:
        knocker.connect((format_address(gateway), 9))
        knocker.send(b"?")
        knocker.recv(1)
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
