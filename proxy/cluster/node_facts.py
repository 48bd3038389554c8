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
        return cls(node.key, _node_ips(node), zone, _pod_cidrs(node), tuple(host_addresses))

    def ip(self, family: Family) -> Address | None:
        return next((ip for ip in self.ips if family_of(ip) is family), None)


def _node_ips(node: Node) -> tuple[Address, ...]:
    first_of_family: dict[Family, Address] = {}
    for kind in ("InternalIP", "ExternalIP"):
        for entry in node.status.addresses:
            if entry.type == kind:
                with suppress(ValueError):
                    ip = parse_address(entry.address)
                    first_of_family.setdefault(family_of(ip), ip)
    return tuple(first_of_family.values())


def _pod_cidrs(node: Node) -> tuple[Cidr, ...]:
    cidrs = []
    for text in node.spec.pod_cidrs:
        with suppress(ValueError):
            cidrs.append(Cidr.parse(text))
    return tuple(cidrs)
