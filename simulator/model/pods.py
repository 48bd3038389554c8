"""Pods, and the workloads that they come from."""

from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.net import Address
from simulator.model.sourced import FieldPath, Sourced

# An object's kind and key. A custom kind with a built-in one's name is "Kind.group".
Identity: TypeAlias = tuple[str, Key]


class ContainerPort(Struct, frozen=True):
    number: int
    protocol: str = "TCP"
    name: str = ""
    # With hostNetwork it is `number`, as the API server has it.
    host_port: int = 0
    host_ip: str = ""
    container: str = ""
    # Where the pod's source declares it.
    field: FieldPath = ()


class Dns(Struct, frozen=True):
    policy: str = "ClusterFirst"
    nameservers: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    options: dict[str, str] = {}
    # The addresses of each name in `hostAliases`.
    host_aliases: dict[str, tuple[str, ...]] = {}


class Basis(StrEnum):
    """How it is known that there is such a pod."""

    GIVEN = "given"
    TEMPLATE = "template"
    # Only an endpoint shows it, so its labels and ports are no more than its Services imply.
    ENDPOINT = "endpoint"


class Pod(Struct, frozen=True):
    """It answers on every port. An endpoint that is on no node is not a Pod.

    Its addresses may lie outside its node's podCIDRs, as they do with Calico or on AWS.
    """

    key: Key
    node: str
    # One for each family. With `host_network`, they are the node's.
    addresses: tuple[Address, ...]
    host_network: bool = False
    labels: dict[str, str] = {}
    # The topmost that is known: the Deployment, and not its ReplicaSet.
    owner: Identity | None = None
    # Those of its containers, then those of its sidecars.
    ports: tuple[ContainerPort, ...] = ()
    phase: str = "Running"
    ready: bool = True
    terminating: bool = False
    hostname: str = ""
    subdomain: str = ""
    dns: Dns = Dns()
    basis: Basis = Basis.GIVEN
    # The Pod as it was written, or its template. Both have `metadata` and `spec`.
    source: Sourced | None = None

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]


class Workload(Struct, frozen=True):
    kind: str
    key: Key
    # How many pods it asks for at once. None is one on each node.
    replicas: int | None
    # It has the workload's key, and no address.
    template: Pod
    owner: Identity | None = None
    # The controller of an unknown kind may add labels and ports, and make any number of pods.
    is_understood: bool = True
