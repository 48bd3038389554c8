"""Lays a cluster out as a network, and gives each node's kernel its interfaces."""

from fakes.kernel import FakeKernel
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Node
from proxy.net import Address, Cidr, Transport, parse_address
from proxy.settings import DetectLocal, Settings
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Cluster
from simulator.walk.host import FORWARDING
from simulator.walk.network import LOOPBACK, UPLINK, Network, Station


def lay_out(cluster: Cluster, settings: Settings) -> Network:
    network = Network(pod_interface=_pod_interface(settings))
    for name, node in cluster.nodes.items():
        network.nodes |= dict.fromkeys(uplink_addresses(node), name)
        network.pod_ranges |= dict.fromkeys(NodeFacts.of(node).pod_cidrs, name)
    network.gateways = {gateway_of(cidr): name for cidr, name in network.pod_ranges.items()}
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
    links.add_interface(pod_interface, map(gateway_of, NodeFacts.of(node).pod_cidrs))
    for name in FORWARDING.values():
        kernel.sysctls.write(name, 1)


def gateway_of(pod_range: Cidr) -> Address:
    """The node's own address among its pods."""
    return pod_range.first[:-1] + bytes([pod_range.first[-1] | 1])


def uplink_addresses(node: Node) -> list[Address]:
    internal = (entry.address for entry in node.status.addresses if entry.type == "InternalIP")
    return list(dict.fromkeys([*NodeFacts.of(node).ips, *addresses_in(internal)]))


def _pod_interface(settings: Settings) -> str:
    if settings.detect_local is DetectLocal.BRIDGE_INTERFACE:
        return settings.pod_interface
    if settings.detect_local is DetectLocal.INTERFACE_NAME_PREFIX:
        return f"{settings.pod_interface}0"[:15]
    return "cni0"


def _add_endpoints(network: Network, endpoint_slice: EndpointSlice) -> None:
    endpoints = endpoint_slice.endpoints or ()
    for address in addresses_in(each.addresses[0] for each in endpoints if each.addresses):
        if address in network.pods:
            continue
        if node := network.nodes.get(address):
            for port in endpoint_slice.ports or ():
                protocol = Transport.__members__.get(port.protocol or "TCP")
                if protocol and port.port:
                    network.listeners.add((node, protocol, port.port))
        elif network.node_of_pod(address) is None:
            network.outside.add(address)
