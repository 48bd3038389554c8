"""The plan for one IP family on one node: where each new connection goes."""

from enum import StrEnum
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, Transport

# Where a frontend of a known protocol is: its address, which a NodePort lacks, and its port.
Place: TypeAlias = tuple[Address | None, int]


class Capabilities(Struct, frozen=True, kw_only=True):
    """Where a proxy mode can't do, or by tradition doesn't do, what the others do."""

    # Whether one frontend can send different sources to different pools.
    pools_by_source: bool = True
    loopback_node_ports: bool = False
    node_ports_on_primary_by_default: bool = False
    # Whether a NodePort can match "any local address" without the addresses being listed.
    wildcard_node_ports: bool = True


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


class Routes(NamedTuple):
    """A route for each class of source. The first class that fits a packet decides.

    REJECT is the target of all three or of none. Without a pod detector, `pod` equals `outside`.
    """

    pod: Route
    node: Route
    outside: Route


class Endpoint(Struct, frozen=True, order=True, gc=False):
    """Besides what its route says, a connection from an endpoint to itself is masqueraded."""

    address: Address
    port: int
    is_local: bool
    # Its slice names no node, so it may be on this one although it doesn't count as local.
    is_unplaced: bool = False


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
    internal_policy_local: bool = False
    external_policy_local: bool = False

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


class Plan(Struct):
    """Updated in place by the planner, between syncs. What it holds is frozen."""

    node: NodePlan
    services: dict[Key, ServicePlan] = {}


class Problem(Struct, frozen=True, order=True):
    """A part of an object that was left out of the plan."""

    kind: str
    key: Key
    field: str
    message: str
    # Lost to another Service, rather than malformed.
    is_conflict: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.key}: {self.field}: {self.message}"
