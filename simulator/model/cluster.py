"""A cluster as the simulator and the lab need it: complete, with every address allocated."""

from typing import Any, TypeAlias

from msgspec import Struct

from proxy.cluster.objects import EndpointSlice, Key, Node, Service, ServiceCidr
from proxy.net import Cidr
from simulator.model.pods import Identity, Pod, Workload
from simulator.model.sourced import InputError, Refusal, Sourced

__all__ = ["Cluster", "Document", "Identity", "InputError", "Other", "Pod", "Workload", "key_of"]

# An API object as it would be written in JSON.
Document: TypeAlias = dict[str, Any]


class Other(Struct, frozen=True):
    """An object of a kind that the proxy has no use for. Nothing in it has been checked."""

    group: str
    kind: str
    key: Key
    source: Sourced

    @property
    def value(self) -> Document:
        document: Document = self.source.value
        return document

    @property
    def namespace(self) -> str:
        return self.key.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


def key_of(name: str, namespace: str = "default") -> Key:
    return name if "/" in name else f"{namespace}/{name}"


class Cluster(Struct, kw_only=True):
    # Where an input holds several clusters: this one's folder, and "kustomize" or "helm".
    name: str = ""
    rendered_by: str = ""
    # An overlay that could not be rendered: it has its resources, and none of its changes.
    is_partial: bool = False
    # The Services of all the input's clusters, each with a file that defines it.
    services_in_input: dict[Key, str] = {}
    # That of the objects, and of the user's names for them, that give none.
    namespace: str = "default"
    # Each has its InternalIPs and podCIDRs.
    nodes: dict[str, Node] = {}
    pods: dict[Key, Pod] = {}
    # Those that wait or have finished.
    idle_pods: dict[Key, Pod] = {}
    workloads: dict[Identity, Workload] = {}
    services: dict[Key, Service] = {}
    slices: dict[Key, EndpointSlice] = {}
    service_cidrs: dict[Key, ServiceCidr] = {}
    # For each family that has one, a range that holds every pod: the default `--cluster-cidr`.
    pod_cidrs: tuple[Cidr, ...] = ()
    # The Nodes, Pods, Services, EndpointSlices and ServiceCIDRs above, as JSON, by kind and key.
    documents: dict[Identity, Document] = {}
    # The file that each of those came from, or that the object it was made from came from.
    origins: dict[Identity, str] = {}
    # What was made up to complete the input, in sentences for the user.
    assumptions: list[str] = []
    # Each object that was given, of any kind, as it was written: what it leaves out was assumed.
    sources: dict[Identity, Sourced] = {}
    # The earlier and the later version of each object that was given twice, differently.
    replaced: list[tuple[Sourced, Sourced]] = []
    others: list[Other] = []
    # What was wrong with the input, if the loader was asked to keep going.
    refused: list[Refusal] = []
    # If nodes have been taken away to see what happens: the cluster with them.
    intact: "Cluster | None" = None

    def of_kind(self, group: str, kind: str) -> list[Other]:
        return [each for each in self.others if each.kind == kind and each.group == group]
