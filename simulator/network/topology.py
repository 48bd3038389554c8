"""Lays a cluster out as a network."""

from collections.abc import Mapping

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Node
from proxy.net import Address, Cidr, Transport
from proxy.settings import DetectLocal, Settings
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Cluster
from simulator.network.model import Network, Station
from simulator.network.wiring import Wiring


def lay_out(cluster: Cluster, settings: Settings, real: Mapping[str, Wiring] = {}) -> Network:
    """`real` has the wiring of the nodes that were dumped."""
    network = Network(pod_interface=_pod_interface(settings))
    for name, node in cluster.nodes.items():
        network.nodes |= dict.fromkeys(uplink_addresses(node), name)
        network.pod_ranges |= dict.fromkeys(NodeFacts.of(node).pod_cidrs, name)
    network.prefix_lengths = sorted({cidr.length for cidr in network.pod_ranges}, reverse=True)
    for key, pod in cluster.pods.items():
        if not pod.host_network:
            network.pods |= dict.fromkeys(pod.addresses, Station(pod.node, key))
    for name, node in cluster.nodes.items():
        _connect(network, name, node, real.get(name) or Wiring())
    for endpoint_slice in cluster.slices.values():
        _add_endpoints(network, endpoint_slice)
    for service in cluster.services.values():
        if port := service.spec.health_check_node_port:
            network.listeners |= {(name, Transport.TCP, port) for name in cluster.nodes}
    return network


def gateway_of(pod_range: Cidr) -> Address:
    """The node's own address among its pods."""
    return pod_range.first[:-1] + bytes([pod_range.first[-1] | 1])


def uplink_addresses(node: Node) -> list[Address]:
    internal = (entry.address for entry in node.status.addresses if entry.type == "InternalIP")
    return list(dict.fromkeys([*NodeFacts.of(node).ips, *addresses_in(internal)]))


def _connect(network: Network, name: str, node: Node, wiring: Wiring) -> None:
    network.wiring[name] = wiring
    if not wiring.shows_addresses:
        wiring.hold(wiring.uplink, uplink_addresses(node))
        wiring.hold(network.pod_interface, map(gateway_of, NodeFacts.of(node).pod_cidrs))
    for address in (each.address for each in wiring.addresses):
        # A reply must find the node whichever address it masqueraded as, such as a tunnel's.
        if network.node_for(address) is None:
            network.nodes[address] = name
        elif address not in network.nodes and network.node_of_pod(address) == name:
            network.gateways[address] = name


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
