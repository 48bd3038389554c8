"""Nodes and pods by address, in the network that the simulator and the lab both model."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from proxy.cluster.objects import Node
from proxy.net import Address, Cidr, Family, family_of, parse_address
from simulator.model.cluster import Cluster

T = TypeVar("T")


def parsed(parse: Callable[[str], T], texts: Iterable[str]) -> list[T]:
    """The entries that can be read, once each."""
    values = []
    for text in texts:
        with suppress(ValueError):
            values.append(parse(text))
    return list(dict.fromkeys(values))


class NodeSite(Struct, frozen=True):
    """A node, in one family."""

    name: str
    zone: str
    primary: Address
    # Another InternalIP, if it has one.
    secondary: Address | None
    pod_range: Cidr | None
    # Its address towards its pods.
    gateway: Address | None


class Sites:
    def __init__(self, cluster: Cluster) -> None:
        self.nodes: dict[tuple[str, Family], NodeSite] = {}
        self.node_by_address: dict[Address, str] = {}
        for name, node in cluster.nodes.items():
            for family in Family:
                self._add(name, node, family)
        self.pod_by_address = {
            address: pod
            for pod in cluster.pods.values()
            if not pod.host_network
            for address in pod.addresses
        }

    def _add(self, name: str, node: Node, family: Family) -> None:
        internal = _addresses(node, "InternalIP", family)
        addresses = internal or _addresses(node, "ExternalIP", family)[:1]
        if not addresses:
            return
        ranges = (cidr for cidr in parsed(Cidr.parse, node.spec.pod_cidrs) if cidr.family is family)
        pod_range = next(ranges, None)
        gateway = nth_address(pod_range, 1) if pod_range else None
        zone = node.metadata.labels.zone or ""
        secondary = addresses[1] if addresses[1:] else None
        self.nodes[name, family] = NodeSite(name, zone, addresses[0], secondary, pod_range, gateway)
        self.node_by_address |= dict.fromkeys([*addresses, *([gateway] if gateway else [])], name)


def nth_address(cidr: Cidr, index: int) -> Address:
    return (int.from_bytes(cidr.first) + index).to_bytes(len(cidr.first))


def _addresses(node: Node, kind: str, family: Family) -> list[Address]:
    texts = (entry.address for entry in node.status.addresses if entry.type == kind)
    return [ip for ip in parsed(parse_address, texts) if family_of(ip) is family]
