"""Lays a cluster out as a network, and gives each node's kernel its interfaces."""

from collections.abc import Iterator
from contextlib import suppress

from fakes.kernel import FakeKernel
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Node
from proxy.net import Address, Transport, parse_address
from proxy.settings import DetectLocal, Settings
from simulator.cluster import Cluster
from simulator.walk.host import FORWARDING, LOOPBACK, UPLINK
from simulator.walk.network import Network, Station


def lay_out(cluster: Cluster, settings: Settings) -> Network:
    network = Network(pod_interface=_pod_interface(settings))
    for name, node in cluster.nodes.items():
        network.nodes |= dict.fromkeys(uplink_addresses(node), name)
        network.pod_ranges |= dict.fromkeys(NodeFacts.of(node).pod_cidrs, name)
    network.prefix_lengths = sorted({cidr.length for cidr in network.pod_ranges}, reverse=True)
    for key, pod in cluster.pods.items():
        if not pod.host_network:
            network.pods |= dict.fromkeys(pod.addresses, Station(pod.node, key))
    for endpoint_slice in cluster.slices.values():
        _add_endpoints(network, endpoint_slice)
    for service in cluster.services.values():
        if port := service.spec.health_check_node_port:
            network.listeners |= {(name, Transport.TCP, port) for name in cluster.nodes}
    return network


def set_up_interfaces(kernel: FakeKernel, node: Node, pod_interface: str) -> None:
    """Do what the host's own configuration and its network plugin would."""
    links = kernel.links
    links.add_interface(LOOPBACK, map(parse_address, ("127.0.0.1", "::1")))
    links.add_interface(UPLINK, uplink_addresses(node))
    ranges = [cidr.first for cidr in NodeFacts.of(node).pod_cidrs]
    links.add_interface(pod_interface, [first[:-1] + bytes([first[-1] | 1]) for first in ranges])
    for name in FORWARDING.values():
        kernel.sysctls.write(name, 1)


def uplink_addresses(node: Node) -> list[Address]:
    addresses = list(NodeFacts.of(node).ips)
    for entry in node.status.addresses:
        if entry.type == "InternalIP":
            with suppress(ValueError):
                addresses.append(parse_address(entry.address))
    return list(dict.fromkeys(addresses))


def endpoint_addresses(endpoint_slice: EndpointSlice) -> Iterator[Address]:
    for endpoint in endpoint_slice.endpoints or ():
        with suppress(ValueError, IndexError):
            yield parse_address(endpoint.addresses[0])


def _pod_interface(settings: Settings) -> str:
    if settings.detect_local is DetectLocal.BRIDGE_INTERFACE:
        return settings.pod_interface
    if settings.detect_local is DetectLocal.INTERFACE_NAME_PREFIX:
        return f"{settings.pod_interface}0"[:15]
    return "cni0"


def _add_endpoints(network: Network, endpoint_slice: EndpointSlice) -> None:
    for address in endpoint_addresses(endpoint_slice):
        if address in network.pods:
            continue
        if node := network.nodes.get(address):
            for port in endpoint_slice.ports or ():
                protocol = Transport.__members__.get(port.protocol or "TCP")
                if protocol and port.port:
                    network.listeners.add((node, protocol, port.port))
        elif network.node_of_pod(address) is None:
            network.outside.add(address)
