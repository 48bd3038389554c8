"""Who is where: nodes on one link with a router, pods behind their nodes, the rest outside."""

from msgspec import Struct

from proxy.net import Address, Cidr, Transport, family_of
from simulator.network.fabric import Route
from simulator.network.wiring import LOOPBACK, Wiring


class Station(Struct, frozen=True, gc=False):
    """Where packets start and end: a pod on a node, a node itself, or (with neither) outside."""

    node: str = ""
    pod: str = ""


OUTSIDE = Station()


class PortClaim(Struct, frozen=True):
    """A port of a node that one of its pods has taken, by hostPort or by hostNetwork."""

    pod: str
    container_port: int
    # The pod's own addresses. With hostNetwork there are none, and it listens on the node.
    forwards_to: tuple[Address, ...] = ()
    # None is every address of the node.
    host_ip: Address | None = None


class Network(Struct, kw_only=True):
    # The usual name of the interface that a node's pods are behind.
    pod_interface: str
    # Whether any node runs on a dump, and whether its sockets decide what listens there.
    has_real_nodes: bool = False
    trusts_sockets: bool = True
    wiring: dict[str, Wiring] = {}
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
    # The port ranges that they listen on, as endpoints of Services that have such ranges.
    listening_ranges: set[tuple[str, Transport, range]] = set()
    # By node, and then by protocol and port.
    claims: dict[str, dict[tuple[Transport, int], list[PortClaim]]] = {}
    # The pods that the input still lists, though their Node is gone.
    lost_pods: dict[Address, Station] = {}
    # The caveat for each address whose place is only a guess.
    guesses: dict[Address, str] = {}
    # The pods that were put on another node only since nothing shows where they are.
    unplaced: set[Address] = set()

    def claim_on(
        self, node: str, protocol: Transport, address: Address, port: int
    ) -> PortClaim | None:
        claims = self.claims.get(node, {}).get((protocol, port), ())
        return next((each for each in claims if each.host_ip in (None, address)), None)

    def listens(self, node: str, protocol: Transport, address: Address, port: int) -> bool:
        if claim := self.claim_on(node, protocol, address, port):
            return not claim.forwards_to
        return (node, protocol, port) in self.listeners or any(
            (node, protocol) == each[:2] and port in each[2] for each in self.listening_ranges
        )

    def holder_of(self, address: Address) -> str | None:
        """The node that has an address on one of its interfaces."""
        return self.nodes.get(address) or self.gateways.get(address)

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

    def pod_side(self, node: str) -> str:
        """Where a node's pods are, unless its routes say otherwise."""
        return self.wiring[node].pod_side or self.pod_interface

    def route(self, node: str, address: Address) -> str:
        """The interface that leads to an address that isn't the node's own, or "" if none does."""
        return self.interface_for(node, address, self.wiring[node].lookup(address))

    def interface_for(self, node: str, address: Address, route: Route | None) -> str:
        wiring, is_own_pod = self.wiring[node], self.node_of_pod(address) == node
        if route:
            # The default route takes it away from the node, and no one brings it back.
            is_lost = is_own_pod and route.has_gateway and not route.destination.length
            return "" if is_lost or route.interface == LOOPBACK else route.interface
        if family_of(address) in wiring.families:
            return ""
        return self.pod_side(node) if is_own_pod else wiring.uplink

    def entrance(self, node: str, source: Address, is_from_pod: bool) -> str:
        """The interface that a packet comes in by. A real node's is the one that leads back."""
        wiring = self.wiring[node]
        is_routed = wiring.routes and self.holder_of(source) != node
        usual = self.pod_side(node) if is_from_pod else wiring.uplink
        return (is_routed and self.route(node, source)) or usual
