"""The plan for one IP family on one node: where each new connection goes."""

from collections import Counter
from enum import StrEnum
from fractions import Fraction
from functools import cache
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, Transport

# Where a frontend of a known protocol is: its address, which a NodePort lacks, and its port.
Place: TypeAlias = tuple[Address | None, int]

# A client's address hashes to one of this many numbers.
HASHES = 1 << 16
# They lie in this many blocks, and few blocks are divided between endpoints.
HASH_BLOCKS = 512


class Outcome(StrEnum):
    """What the rules did with a connection, as `--service-metrics` counts it."""

    FORWARDED = "forwarded"
    NO_ENDPOINTS = "no_endpoints"
    NO_LOCAL_ENDPOINT = "no_local_endpoint"
    SOURCE_NOT_ALLOWED = "source_not_allowed"


class FrontendKind(StrEnum):
    """In order of precedence, should two frontends claim the same address and port."""

    CLUSTER_IP = "ClusterIP"
    LOAD_BALANCER = "LoadBalancer"
    EXTERNAL_IP = "externalIP"
    NODE_PORT = "NodePort"


class Target(StrEnum):
    """A pool of endpoints, which is never empty, or a refusal."""

    CLUSTER = "cluster"
    LOCAL = "local"
    DROP = "drop"
    REJECT = "reject"


class Route(NamedTuple):
    target: Target
    masquerade: bool = False
    reason: str = ""


class Source(StrEnum):
    POD = "pod"
    NODE = "node"
    OUTSIDE = "outside"


class Case(NamedTuple):
    source: Source
    target: Target
    masquerade: bool


class Routes(NamedTuple):
    """A route for each class of source. The first class that fits a packet decides.

    REJECT is the target of all three or of none. Without a pod detector, `pod` equals `outside`.
    """

    pod: Route
    node: Route
    outside: Route

    @property
    def is_refusal(self) -> bool:
        return self.outside.target is Target.REJECT

    def leads_to(self, target: Target) -> bool:
        return target in (self.pod.target, self.node.target, self.outside.target)

    def cases(self) -> tuple[Case, ...]:
        """The fewest tests that sort packets, in order. The last, OUTSIDE, takes all the rest."""
        return _cases(self)

    def masqueraded(self) -> frozenset[Source]:
        return _masqueraded(self)

    def dropped(self) -> frozenset[Source]:
        """Nobody, outsiders alone (which pods count as if they aren't detected), or everybody."""
        return _dropped(self)


@cache
def _masqueraded(routes: Routes) -> frozenset[Source]:
    return frozenset(each.source for each in _every_case(routes) if each.masquerade)


@cache
def _dropped(routes: Routes) -> frozenset[Source]:
    return frozenset(each.source for each in _every_case(routes) if each.target is Target.DROP)


def _every_case(routes: Routes) -> tuple[Case, ...]:
    return tuple(
        Case(source, route.target, route.masquerade)
        for source, route in zip(Source, routes, strict=True)
    )


@cache
def _cases(routes: Routes) -> tuple[Case, ...]:
    pod, node, outside = _every_case(routes)
    if node[1:] != outside[1:]:
        # The node may send from an address in the pods' range, and then it counts as a pod.
        return pod, node, outside
    return (outside,) if pod[1:] == outside[1:] else (pod, outside)


class Endpoint(Struct, frozen=True, order=True, gc=False):
    address: Address
    # 0 behind port ranges, where a connection keeps its port.
    port: int
    is_local: bool
    # Its slice names no node, so it may be on this one although it doesn't count as local.
    is_unplaced: bool = False

    @property
    def may_be_here(self) -> bool:
        return self.is_local or self.is_unplaced


class Group(NamedTuple):
    """Endpoints that share evenly `weight` out of all their pool's groups' weights."""

    weight: int
    endpoints: tuple[Endpoint, ...]


class Run(Struct, frozen=True, gc=False):
    """The hashes from the end of the run before, up to but without `end`."""

    end: int
    endpoint: Endpoint


class Spread(Struct, frozen=True, gc=False):
    """How a pool's connections are shared out, where an annotation says that."""

    groups: tuple[Group, ...]
    # If there are any, they cover all HASHES, and a client's address decides in place of chance.
    runs: tuple[Run, ...] = ()

    def shares(self) -> dict[Endpoint, Fraction]:
        """Of all connections, or under a hash of all clients' addresses."""
        if self.runs:
            hashes: Counter[Endpoint] = Counter()
            starts = [0, *(each.end for each in self.runs)]
            for start, run in zip(starts, self.runs, strict=False):
                hashes[run.endpoint] += run.end - start
            return {each: Fraction(count, HASHES) for each, count in hashes.items()}
        total = sum(group.weight for group in self.groups)
        return {
            each: Fraction(weight, total * len(endpoints))
            for weight, endpoints in self.groups
            for each in endpoints
        }


class Frontend(Struct, frozen=True, gc=False):
    """No two frontends of a plan share an address, protocol and port."""

    kind: FrontendKind
    # None for a NodePort, which loses to any frontend that names the packet's address.
    address: Address | None
    # 0 for all of its PortPlan's `ranges`. It loses to any frontend that names the packet's port,
    # and takes nothing that is sent to an address of the node's own.
    port: int
    routes: Routes
    # If there are any, other sources are dropped before all else. They don't overlap.
    allowed_sources: tuple[Cidr, ...] = ()


class PortRange(NamedTuple):
    first: int
    last: int


class PortPlan(Struct, frozen=True, gc=False):
    name: str
    protocol: Transport
    frontends: tuple[Frontend, ...]
    # Sorted within each group of its spread, and empty unless a route leads there.
    cluster_pool: tuple[Endpoint, ...] = ()
    local_pool: tuple[Endpoint, ...] = ()
    # For UDP, or if it `closes_connections`: every endpoint that may keep its flows, whether or
    # not it gets new ones.
    serving: tuple[Endpoint, ...] = ()
    # Whatever its route says, a connection from one of these to itself is masqueraded. Its
    # answer would otherwise never leave the pod, and so never be translated back.
    hairpins: tuple[Endpoint, ...] = ()
    # None where every endpoint is as likely as the next.
    cluster_spread: Spread | None = None
    local_spread: Spread | None = None
    ranges: tuple[PortRange, ...] = ()
    # Whether a TCP connection is reset once its endpoint is no longer among `serving`.
    closes_connections: bool = False

    def takes(self, port: int) -> bool:
        """Whether a packet to this port, which one of its frontends has matched, is its own."""
        return not self.ranges or any(first <= port <= last for first, last in self.ranges)

    def spread(self, target: Target) -> Spread | None:
        return self.cluster_spread if target is Target.CLUSTER else self.local_spread

    def pool(self, target: Target) -> tuple[Endpoint, ...]:
        if target is Target.CLUSTER:
            return self.cluster_pool
        return self.local_pool if target is Target.LOCAL else ()


class HealthCheck(Struct, frozen=True, gc=False):
    node_port: int
    ready_local_addresses: int


class ServicePlan(Struct, frozen=True, gc=False):
    key: Key
    cluster_ip: Address
    ports: tuple[PortPlan, ...]
    # How long a client stays with its endpoint after its latest connection; 0 for no affinity.
    affinity_seconds: int = 0
    health_check: HealthCheck | None = None
    has_local_policy: bool = False
    # Only where the mode `balances_only`: whether endpoints see a load balancer's IP as the
    # destination, and whether a frontend may be altered in place.
    preserves_destination: bool = False
    may_modify: bool = True
    # Only if it asks to close connections: the slices that its endpoints come from.
    slices: tuple[Key, ...] = ()

    def label(self, port: PortPlan) -> str:
        """A Service port's name as upstream writes it: "namespace/name:port"."""
        return f"{self.key}:{port.name}" if port.name else self.key


class PodInterface(Struct, frozen=True):
    name: str
    is_prefix: bool


class NodePlan(Struct, frozen=True, kw_only=True):
    """The part of a plan that belongs to no Service."""

    family: Family
    masquerade_mark: int
    # Pod traffic comes from this range, or arrives on this interface. None: nothing is a pod's.
    pods: Cidr | PodInterface | None = None
    # The addresses that NodePorts answer on. None: every local address.
    node_port_addresses: tuple[Address, ...] | None = None
    # Without this, "every local address" leaves out loopback.
    loopback_node_ports: bool = False
    service_cidrs: tuple[Cidr, ...] = ()
    counts_connections: bool = False
    # Only where the mode `balances_only`.
    node_ip: Address | None = None


class Plan(Struct):
    """Updated in place by the planner, between syncs. What it holds is frozen."""

    node: NodePlan
    services: dict[Key, ServicePlan] = {}
