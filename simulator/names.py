"""Reads the names that people give to a connection's two ends."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from proxy.cluster.objects import Service, ServicePort
from proxy.net import Address, Transport, format_address, is_loopback, parse_address
from simulator.cluster import Cluster, InputError
from simulator.inputs.wording import some_of, suggestion
from simulator.outcome import Probe, Sender
from simulator.topology import parsed, uplink_addresses
from simulator.walk.network import Network

T = TypeVar("T")

_SOURCES = "pod/NAMESPACE/NAME, node/NAME or an IP address"
_DESTINATIONS = (
    "IP:PORT, [IPv6]:PORT, svc/NAMESPACE/NAME:PORT, pod/NAMESPACE/NAME:PORT or node/NAME:PORT"
)


def find(kind: str, name: str, objects: Mapping[str, T]) -> T:
    if name not in objects:
        raise InputError(f"there is no {kind} {name!r}{_suggestion(name, objects)}")
    return objects[name]


def resolve_probe(
    cluster: Cluster,
    network: Network,
    source: str,
    destination: str,
    via: str | None = None,
    protocol: str | None = None,
) -> Probe:
    """Without a protocol it is that of the Service's port, or else TCP."""
    transport = None
    if protocol is not None:
        transport = find("protocol", protocol.lower(), {each.label: each for each in Transport})
    addresses, port, transport = _destination(cluster, destination, transport)
    sizes = {len(address) for address in _addresses_of(cluster, source, "--from", _SOURCES)}
    address = next((each for each in addresses if len(each) in sizes), addresses[0])
    return Probe(resolve_sender(cluster, network, source, address, via), address, port, transport)


def resolve_sender(
    cluster: Cluster, network: Network, source: str, destination: Address, via: str | None
) -> Sender:
    """An address that is a pod's or a node's stands for that pod or node."""
    kind, _, name = source.partition("/")
    if kind == "pod":
        sender = Sender(pod=_qualified(name))
    elif kind == "node":
        sender = Sender(node=name)
    else:
        sender = _owner(network, parse_address(source))
    if not is_unicast(destination):
        raise InputError(f"{format_address(destination)} is not one host's address")
    if via is not None:
        find("node", via, cluster.nodes)
    if not sender.address or sender.node or network.node_of_pod(sender.address):
        return sender
    if is_loopback(destination):
        raise InputError(f"{format_address(destination)} can be reached only from the node itself")
    if via is None and network.node_for(destination) is None:
        nodes = some_of(cluster.nodes)
        raise InputError(f"{source} is outside the cluster: name its way in with --via ({nodes})")
    return Sender(address=sender.address, via=via)


def is_unicast(address: Address) -> bool:
    return any(address) and address[0] < (224 if len(address) == 4 else 255)


def cluster_ips(service: Service) -> list[Address]:
    return list(parsed(service.spec.cluster_ips or (service.spec.cluster_ip,)))


def _owner(network: Network, address: Address) -> Sender:
    if is_loopback(address) or not is_unicast(address):
        raise InputError(f"{format_address(address)} is no one host's address; use node/NAME")
    if pod := network.pods.get(address):
        return Sender(pod=pod.pod, address=address)
    return Sender(node=network.nodes.get(address) or network.gateways.get(address), address=address)


def _destination(
    cluster: Cluster, text: str, protocol: Transport | None
) -> tuple[Sequence[Address], int, Transport]:
    kind, _, name = text.partition("/")
    if kind in ("svc", "service"):
        name, _, port = name.partition(":")
        service = find("Service", _qualified(name), cluster.services)
        if not (addresses := cluster_ips(service)):
            raise InputError(
                f"Service {service.key} has no ClusterIP, so its traffic never meets the proxy"
            )
        chosen = _service_port(service, port, protocol)
        return addresses, chosen.port, protocol or Transport[chosen.protocol]
    host, _, port = text.rpartition(":")
    is_port = port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536
    is_bracketed = host.startswith("[") and host.endswith("]")
    if not is_port or (":" in host and not is_bracketed):
        raise InputError(f"--to {text!r} should be {_DESTINATIONS}, with a port from 1 to 65535")
    host = host[1:-1] if is_bracketed else host
    return _addresses_of(cluster, host, "--to", _DESTINATIONS), int(port), protocol or Transport.TCP


def _service_port(service: Service, text: str, protocol: Transport | None) -> ServicePort:
    ports = [port for port in service.spec.ports if port.protocol in Transport.__members__]
    named = [port for port in ports if text in ("", port.name, str(port.port))]
    if protocol is not None:
        named = [port for port in named if port.protocol == protocol.name]
    if len({port.port for port in named}) == 1:
        return min(named, key=lambda port: Transport[port.protocol])
    offered = some_of([f"{port.port}/{port.protocol} {port.name}".strip() for port in ports], 10)
    wanted = " ".join(filter(None, [protocol.name if protocol else "", "port", text]))
    trouble = "has several ports, so name one" if named else f"has no {wanted}"
    raise InputError(f"Service {service.key} {trouble}; it has {offered}")


def _addresses_of(cluster: Cluster, text: str, flag: str, forms: str) -> Sequence[Address]:
    kind, _, name = text.partition("/")
    addresses: Sequence[Address]
    if kind == "pod":
        addresses = find("pod", _qualified(name), cluster.pods).addresses
    elif kind == "node":
        addresses = uplink_addresses(find("node", name, cluster.nodes))
    else:
        try:
            addresses = [parse_address(text)]
        except ValueError:
            raise InputError(f"{flag} {text!r} should be {forms}") from None
    if not addresses:
        raise InputError(f"{text} has no address")
    return addresses


def _qualified(name: str) -> str:
    return name if "/" in name else f"default/{name}"


def _suggestion(name: str, known: Collection[str]) -> str:
    bare = name.rpartition("/")[2]
    # A workload's name begins its pods' names, and the namespace may be the only slip.
    if near := [each for each in known if bare and each.rpartition("/")[2].startswith(bare)]:
        return f"; did you mean {' or '.join(map(repr, near[:3]))}?"
    return suggestion(name, known) or f"; there are: {some_of(known, 8) or 'none'}"
