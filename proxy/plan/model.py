"""The plan for one IP family on one node: where each new connection goes."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, Transport

# Where a frontend of a known protocol is: its address, which a NodePort lacks, and its port.
Place: TypeAlias = tuple[Address | None, int]


class Feature(StrEnum):
    """What a Service may ask for, and a mode may be unable to give."""

    AFFINITY = "session affinity"
    SOURCE_RANGES = "loadBalancerSourceRanges"
    SCTP = "SCTP"
    AFFINITY_TIMEOUT = "timeout for session affinity"
    MIXED_PORTS = "pools of endpoints with different ports"
    DIRECT_RETURN = "direct server return"


class Capabilities(Struct, frozen=True, kw_only=True):
    """Where a proxy mode can't do, or by tradition doesn't do, what the others do."""

    # Whether one frontend can send different sources to different pools.
    pools_by_source: bool = True
    loopback_node_ports: bool = False
    node_ports_on_primary_by_default: bool = False
    # Whether a NodePort can match "any local address" without the addresses being listed.
    wildcard_node_ports: bool = True
    # If not, an endpoint on another node is a hairpin only where it has a reason to come here.
    hairpins_for_all: bool = True
    # Whether a frontend treats all sources alike, and lets a packet pass that it can't place.
    balances_only: bool = False
    # A Service that asks for one of these is served without it, and reported.
    refuses: frozenset[Feature] = frozenset()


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
    port: int
    is_local: bool
    # Its slice names no node, so it may be on this one although it doesn't count as local.
    is_unplaced: bool = False

    @property
    def may_be_here(self) -> bool:
        return self.is_local or self.is_unplaced


class Frontend(Struct, frozen=True, gc=False):
    """No two frontends of a plan share an address, protocol and port."""

    kind: FrontendKind
    # None for a NodePort, which loses to any frontend that names the packet's address.
    address: Address | None
    port: int
    routes: Routes
    # If there are any, other sources are dropped before all else. They don't overlap.
    allowed_sources: tuple[Cidr, ...] = ()


class PortPlan(Struct, frozen=True, gc=False):
    name: str
    protocol: Transport
    frontends: tuple[Frontend, ...]
    # Sorted, and empty unless a route leads there.
    cluster_pool: tuple[Endpoint, ...] = ()
    local_pool: tuple[Endpoint, ...] = ()
    # UDP only: every endpoint that may keep its flows, whether or not it gets new ones.
    serving: tuple[Endpoint, ...] = ()
    # Whatever its route says, a connection from one of these to itself is masqueraded. Its
    # answer would otherwise never leave the pod, and so never be translated back.
    hairpins: tuple[Endpoint, ...] = ()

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
    # Only where the mode `balances_only`.
    node_ip: Address | None = None


class Plan(Struct):
    """Updated in place by the planner, between syncs. What it holds is frozen."""

    node: NodePlan
    services: dict[Key, ServicePlan] = {}


# The reasons of the Events that a Problem may call for.
ADDRESS_CONFLICT = "AddressConflict"
AFFINITY_FULL = "AffinityFull"
RULES_REFUSED = "RulesRefused"
UNSUPPORTED = "UnsupportedFeature"


class Problem(Struct, frozen=True, order=True):
    """A part of an object that this node doesn't honour."""

    kind: str
    key: Key
    field: str
    message: str
    # The reason of the Event that tells the object's owner, if one is posted.
    event: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.key}: {self.field}: {self.message}"
