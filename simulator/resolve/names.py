"""Reads the names that people give to a connection's two ends."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from proxy.net import (
    Address,
    Family,
    Transport,
    family_of,
    format_address,
    is_loopback,
    is_unicast,
    parse_address,
)
from simulator.inputs.wording import some_of, suggestion
from simulator.model.cluster import Cluster, InputError, key_of
from simulator.model.outcome import Probe, Sender
from simulator.network.model import Network
from simulator.network.topology import uplink_addresses
from simulator.resolve.frontends import FRONTEND_KINDS, frontend, require_proxied, service_port

T = TypeVar("T")

# What the name `outside` stands for.
OUTSIDE_ADDRESSES = ("203.0.113.10", "2001:db8:ffff::10")
SOURCES = "pod/NAMESPACE/NAME, node/NAME, outside or an IP address"
DESTINATIONS = (
    "IP:PORT, [IPv6]:PORT, node/NAME:PORT, or KIND/NAMESPACE/NAME:PORT, "
    "where KIND is svc, lb, external, nodeport or pod"
)


def find(kind: str, name: str, objects: Mapping[str, T]) -> T:
    if name not in objects:
        raise InputError(f"there is no {kind} {name!r}{_suggestion(name, objects)}")
    return objects[name]


def protocol_named(name: str | None) -> Transport | None:
    return find("protocol", name.upper(), Transport.__members__) if name else None


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 6 and 0 < int(text) < 65536):
        raise InputError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def split_port(text: str) -> tuple[str, str]:
    """`HOST:PORT` or `[IPv6]:PORT`. The port is empty if there is none."""
    host, colon, port = text.rpartition(":")
    if not colon or (":" in host and not host.startswith("[")):
        return text, ""
    return host.strip("[]"), port


def resolve_probe(
    cluster: Cluster,
    network: Network,
    source: str,
    destination: str,
    via: str | None = None,
    protocol: str | None = None,
    family: Family | None = None,
) -> Probe:
    """By default, the protocol is the Service port's or TCP, and the family the first shared."""
    addresses, port, transport = _destination(cluster, destination, via, protocol_named(protocol))
    addresses = [each for each in addresses if family in (None, family_of(each))]
    if not addresses:
        raise InputError(f"{destination} has no {family or 'usable'} address")
    own = {len(each): each for each in _addresses_of(cluster, source, "--from", SOURCES)}
    address = next((each for each in addresses if len(each) in own), addresses[0])
    source = format_address(own[len(address)]) if source == "outside" else source
    return Probe(resolve_sender(cluster, network, source, address, via), address, port, transport)


def resolve_sender(
    cluster: Cluster, network: Network, source: str, destination: Address, via: str | None
) -> Sender:
    """An address that is a pod's or a node's stands for that pod or node."""
    kind, _, name = source.partition("/")
    if kind == "pod":
        sender = Sender(pod=key_of(name, cluster.namespace))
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


def _owner(network: Network, address: Address) -> Sender:
    if is_loopback(address) or not is_unicast(address):
        raise InputError(f"{format_address(address)} is no one host's address; use node/NAME")
    if pod := network.pods.get(address):
        return Sender(pod=pod.pod, address=address)
    return Sender(node=network.nodes.get(address) or network.gateways.get(address), address=address)


def _destination(
    cluster: Cluster, text: str, via: str | None, protocol: Transport | None
) -> tuple[Sequence[Address], int, Transport]:
    host, port = split_port(text)
    kind, _, name = host.partition("/")
    if kind not in FRONTEND_KINDS:
        if not port:
            raise InputError(f"--to {text!r} should be {DESTINATIONS}")
        addresses = _addresses_of(cluster, host, "--to", DESTINATIONS)
        return addresses, port_number(port), protocol or Transport.TCP
    service = find("Service", key_of(name, cluster.namespace), cluster.services)
    require_proxied(service)
    chosen = service_port(service, port, protocol)
    if kind == "nodeport" and not via:
        raise InputError(f"say whose NodePort is meant with --via ({some_of(cluster.nodes)})")
    at_node = uplink_addresses(find("node", via, cluster.nodes)) if via else []
    return *frontend(kind, service, chosen, at_node), Transport[chosen.protocol]


def _addresses_of(cluster: Cluster, text: str, flag: str, forms: str) -> Sequence[Address]:
    kind, _, name = text.partition("/")
    addresses: Sequence[Address]
    if kind == "pod":
        addresses = find("pod", key_of(name, cluster.namespace), cluster.pods).addresses
    elif kind == "node":
        addresses = uplink_addresses(find("node", name, cluster.nodes))
    elif text == "outside":
        addresses = list(map(parse_address, OUTSIDE_ADDRESSES))
    else:
        try:
            addresses = [parse_address(text)]
        except ValueError:
            raise InputError(f"{flag} {text!r} should be {forms}") from None
    if not addresses:
        raise InputError(f"{text} has no address")
    return addresses


def _suggestion(name: str, known: Collection[str]) -> str:
    bare = name.rpartition("/")[2]
    # A workload's name begins its pods' names, and the namespace may be the only slip.
    if near := [each for each in known if bare and each.rpartition("/")[2].startswith(bare)]:
        return f"; did you mean {' or '.join(map(repr, near[:3]))}?"
    return suggestion(name, known) or f"; there are: {some_of(known, 8) or 'none'}"
