"""Lays a cluster out as a network."""

from collections.abc import Container, Mapping

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import EndpointSlice, Node, Service
from proxy.net import Address, Cidr, Transport
from proxy.plan.annotations import NO_EXTRAS, read_extras
from proxy.plan.capabilities import Extra
from proxy.settings import DetectLocal, Settings
from simulator.model.addresses import address_or_none, addresses_in
from simulator.model.cluster import Cluster, Pod
from simulator.model.pods import Basis
from simulator.network.model import Network, PortClaim, Station
from simulator.network.wiring import Wiring


def lay_out(
    cluster: Cluster, settings: Settings, real: Mapping[str, Wiring] = {}, rules_only: bool = False
) -> Network:
    """`real` has the wiring of the nodes that were dumped.

    With `rules_only`, every endpoint answers and no pod takes a node's port, so that only the
    proxy's rules decide.
    """
    network = Network(
        pod_interface=pod_interface(settings),
        has_real_nodes=bool(real),
        trusts_sockets=not rules_only,
    )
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
        _add_endpoints(
            network, endpoint_slice, cluster.services.get(endpoint_slice.service_key or "")
        )
    if not rules_only:
        _free_node_ports(network, cluster)
        _settle_pods(network, cluster, real)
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
        wiring.hold(network.pod_side(name), map(gateway_of, NodeFacts.of(node).pod_cidrs))
    for address in (each.address for each in wiring.addresses):
        # A reply must find the node whichever address it masqueraded as, such as a tunnel's.
        if network.node_for(address) is None:
            network.nodes[address] = name
        elif address not in network.nodes and network.node_of_pod(address) == name:
            network.gateways[address] = name


def pod_interface(settings: Settings) -> str:
    if settings.detect_local is DetectLocal.BRIDGE_INTERFACE:
        return settings.pod_interface
    if settings.detect_local is DetectLocal.INTERFACE_NAME_PREFIX:
        return f"{settings.pod_interface}0"[:15]
    return "cni0"


def _add_endpoints(
    network: Network, endpoint_slice: EndpointSlice, service: Service | None
) -> None:
    endpoints = endpoint_slice.endpoints or ()
    for address in addresses_in(each.addresses[0] for each in endpoints if each.addresses):
        if address in network.pods:
            continue
        if node := network.nodes.get(address):
            for port in endpoint_slice.ports or ():
                protocol = Transport.__members__.get(port.protocol or "TCP")
                if protocol and port.port:
                    network.listeners.add((node, protocol, port.port))
            extras = read_extras(service, frozenset(Extra), []) if service else NO_EXTRAS
            for protocol, (first, last) in extras.port_ranges:
                network.listening_ranges.add((node, protocol, range(first, last + 1)))
        elif network.node_of_pod(address) is None:
            network.outside.add(address)


def _free_node_ports(network: Network, cluster: Cluster) -> None:
    """An endpoint that is a NodePort shows no program listening there."""
    taken = {
        (port.protocol, port.node_port)
        for service in cluster.services.values()
        for port in service.spec.ports
    }
    network.listeners = {each for each in network.listeners if (each[1].name, each[2]) not in taken}


def _settle_pods(network: Network, cluster: Cluster, dumped: Container[str]) -> None:
    deleted = {name for name in _deleted_nodes(cluster) if name not in dumped}
    for pod in cluster.pods.values():
        if pod.node in deleted and pod.basis is not Basis.TEMPLATE:
            network.lost_pods |= dict.fromkeys(pod.addresses, Station(pod.node, pod.key))
        # A dump has the network plugin's own rules for hostPorts.
        elif pod.host_network or pod.node not in dumped:
            _claim_ports(network, pod)


def _deleted_nodes(cluster: Cluster) -> list[str]:
    """Those that pods name and an export of the Nodes lacks. One Node alone is no such export."""
    given = [source for (kind, _), source in cluster.sources.items() if kind == "Node"]
    is_export = any(
        each.get("metadata", "uid") or each.get("metadata", "resourceVersion") for each in given
    )
    if not is_export or (len(given) == 1 and "items" not in given[0].path):
        return []
    return [name for name in cluster.nodes if ("Node", name) not in cluster.sources]


def _claim_ports(network: Network, pod: Pod) -> None:
    for port in pod.ports:
        if port.host_port and (protocol := Transport.__members__.get(port.protocol)):
            host_ip = address_or_none(port.host_ip)
            claim = PortClaim(pod.key, port.number)
            if not pod.host_network:
                bound = host_ip if host_ip and any(host_ip) else None
                claim = PortClaim(pod.key, port.number, pod.addresses, bound)
            claims = network.claims.setdefault(pod.node, {})
            claims.setdefault((protocol, port.host_port), []).append(claim)
