"""Who is where: nodes on one link with a router, pods behind their nodes, the rest outside."""

from msgspec import Struct

from proxy.net import Address, Cidr, Transport

LOOPBACK = "lo"
UPLINK = "eth0"


class Station(Struct, frozen=True, gc=False):
    """Where packets start and end: a pod on a node, a node itself, or (with neither) outside."""

    node: str = ""
    pod: str = ""


OUTSIDE = Station()


class Network(Struct, kw_only=True):
    pod_interface: str
    # The node that has each address on the shared link.
    nodes: dict[Address, str] = {}
    # The node that has each address on its pods' interface.
    gateways: dict[Address, str] = {}
    pods: dict[Address, Station] = {}
    pod_ranges: dict[Cidr, str] = {}
    # The lengths of those ranges, longest first.
    prefix_lengths: list[int] = []
    # The addresses behind the router that answer.
    outside: set[Address] = set()
    # The ports that processes on each node listen on, at every address.
    listeners: set[tuple[str, Transport, int]] = set()

    def node_for(self, address: Address) -> str | None:
        """The node that the link and the router take an address to."""
        return self.nodes.get(address) or self.node_of_pod(address)

    def node_of_pod(self, address: Address) -> str | None:
        if pod := self.pods.get(address):
            return pod.node
        for length in self.prefix_lengths:
            if length <= 8 * len(address) and (
                node := self.pod_ranges.get(Cidr.around(address, length))
            ):
                return node
        return None
