"""A cluster as the simulator and the lab need it: complete, with every address allocated."""

from typing import Any, TypeAlias

from msgspec import Struct

from proxy.cluster.objects import EndpointSlice, Key, Node, Service, ServiceCidr
from proxy.net import Address, Cidr

# An API object as it would be written in JSON.
Document: TypeAlias = dict[str, Any]


class InputError(ValueError):
    """The user's input can't be used. The message names the file, object and field."""


class Pod(Struct, frozen=True):
    """It answers on every port. An endpoint that is on no node is not a Pod.

    Its addresses may lie outside its node's podCIDRs, as they do with Calico or on AWS.
    """

    key: Key
    node: str
    # One for each family. With `host_network`, they are the node's.
    addresses: tuple[Address, ...]
    host_network: bool = False


def key_of(name: str, namespace: str = "default") -> Key:
    return name if "/" in name else f"{namespace}/{name}"


class Cluster(Struct, kw_only=True):
    # That of the objects, and of the user's names for them, that give none.
    namespace: str = "default"
    # Each has its InternalIPs and podCIDRs.
    nodes: dict[str, Node] = {}
    pods: dict[Key, Pod] = {}
    services: dict[Key, Service] = {}
    slices: dict[Key, EndpointSlice] = {}
    service_cidrs: dict[Key, ServiceCidr] = {}
    # For each family that has one, a range that holds every pod: the default `--cluster-cidr`.
    pod_cidrs: tuple[Cidr, ...] = ()
    # The Nodes, Pods, Services, EndpointSlices and ServiceCIDRs above, as JSON, by kind and key.
    documents: dict[tuple[str, Key], Document] = {}
    # The file that each of those came from, or that the object it was made from came from.
    origins: dict[tuple[str, Key], str] = {}
    # What was made up to complete the input, in sentences for the user.
    assumptions: list[str] = []
