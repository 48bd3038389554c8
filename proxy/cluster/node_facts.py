"""What the rules depend on about the node that they are for."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from proxy.cluster.objects import Node
from proxy.net import Address, Cidr, Family, family_of, parse_address


class NodeFacts(Struct, frozen=True):
    name: str
    # At most one of each family, the primary first.
    ips: tuple[Address, ...] = ()
    zone: str = ""
    pod_cidrs: tuple[Cidr, ...] = ()
    # The addresses of the host's interfaces, which the kernel knows and the Node doesn't.
    host_addresses: tuple[Address, ...] = ()

    @classmethod
    def of(cls, node: Node, host_addresses: Iterable[Address] = ()) -> "NodeFacts":
        zone = node.metadata.labels.zone or ""
        ips = first_of_each_family(listed_ips(node))
        return cls(node.key, ips, zone, _pod_cidrs(node), tuple(host_addresses))

    def ip(self, family: Family) -> Address | None:
        return next((ip for ip in self.ips if family_of(ip) is family), None)


def listed_ips(node: Node) -> list[Address]:
    """All of them, the internal ones first."""
    ips = []
    for kind in ("InternalIP", "ExternalIP"):
        for entry in node.status.addresses:
            if entry.type == kind:
                with suppress(ValueError):
                    ips.append(parse_address(entry.address))
    return ips


def first_of_each_family(ips: Iterable[Address]) -> tuple[Address, ...]:
    first: dict[Family, Address] = {}
    for ip in ips:
        first.setdefault(family_of(ip), ip)
    return tuple(first.values())


def _pod_cidrs(node: Node) -> tuple[Cidr, ...]:
    cidrs = []
    for text in node.spec.pod_cidrs:
        with suppress(ValueError):
            cidrs.append(Cidr.parse(text))
    return tuple(cidrs)
