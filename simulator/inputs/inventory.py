"""Sorts documents into typed objects by kind and key, leaving out the kinds that don't matter."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from proxy.cluster.objects import Key
from simulator.cluster import InputError
from simulator.inputs import schema
from simulator.inputs.decoding import decode
from simulator.inputs.reader import is_scenario
from simulator.inputs.sourced import Sourced
from simulator.inputs.spelling import check_spelling
from simulator.inputs.wording import Assumptions, nearest, quoted

MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
SLICE_CONTROLLER = "endpointslice-controller.k8s.io"
SOURCE_RANGES_ANNOTATION = "service.beta.kubernetes.io/load-balancer-source-ranges"
TOPOLOGY_ANNOTATIONS = (
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
)
LEADER_ANNOTATION = "control-plane.alpha.kubernetes.io/leader"
# Others may hold anything, even a whole manifest with its secrets.
_KEPT_ANNOTATIONS = (SOURCE_RANGES_ANNOTATION, *TOPOLOGY_ANNOTATIONS, LEADER_ANNOTATION)


class Kind(NamedTuple):
    api_version: str
    shape: type[schema.Object]
    is_namespaced: bool = True


KINDS = {
    "Node": Kind("v1", schema.Node, is_namespaced=False),
    "ServiceCIDR": Kind("networking.k8s.io/v1", schema.ServiceCidr, is_namespaced=False),
    "Service": Kind("v1", schema.Service),
    "EndpointSlice": Kind("discovery.k8s.io/v1", schema.EndpointSlice),
    "Endpoints": Kind("v1", schema.Endpoints),
    "Pod": Kind("v1", schema.Pod),
    "Deployment": Kind("apps/v1", schema.Workload),
    "StatefulSet": Kind("apps/v1", schema.Workload),
    "DaemonSet": Kind("apps/v1", schema.Workload),
    "ReplicaSet": Kind("apps/v1", schema.Workload),
    "ReplicationController": Kind("v1", schema.Workload),
    "Job": Kind("batch/v1", schema.Workload),
}
_BUILT_IN_GROUPS = {kind.api_version.rpartition("/")[0] for kind in KINDS.values()} | {"extensions"}


class Inventory:
    """The objects of the input. Later steps complete them in place and add to them."""

    def __init__(self, documents: Iterable[Sourced], namespace: str = "default") -> None:
        self.namespace = namespace
        self.assumptions = Assumptions()
        self.nodes: dict[Key, schema.Node] = {}
        self.service_cidrs: dict[Key, schema.ServiceCidr] = {}
        self.services: dict[Key, schema.Service] = {}
        self.slices: dict[Key, schema.EndpointSlice] = {}
        self.endpoints: dict[Key, schema.Endpoints] = {}
        self.pods: dict[Key, schema.Pod] = {}
        self.workloads: dict[tuple[str, Key], schema.Workload] = {}
        # The Services of a dump that a later document replaces.
        self.replaced_services: dict[Key, schema.Service] = {}
        self.sources: dict[tuple[str, Key], Sourced] = {}
        self._by_kind: dict[str, dict[Key, Any]] = {
            "Node": self.nodes,
            "ServiceCIDR": self.service_cidrs,
            "Service": self.services,
            "EndpointSlice": self.slices,
            "Endpoints": self.endpoints,
            "Pod": self.pods,
        }
        documents = list(documents)
        if documents and all(is_scenario(each.value) for each in documents):
            raise documents[0].error("this is a scenario, which `verify` runs; give manifests")
        for document in documents:
            for kind, source in objects_in(document):
                self._read(kind, source)
        if not self.services:
            self.assumptions.add("Found nothing of this kind in the input", "Service")
        self.has_given_nodes = bool(self.nodes)

    def services_with_slices(self) -> set[Key]:
        """Those whose slices stand in the input, so that none are to be made from a selector."""
        return {each.service_key for each in self.slices.values() if is_from_selector(each)}

    def add(self, new: schema.Object, made_from: schema.Object | None = None) -> None:
        """Take in an object that was made up. Errors about it point at what it was made from."""
        self._by_kind[new.kind][new.key] = new
        if made_from and (source := self.sources.get((made_from.kind, made_from.key))):
            self.sources[new.kind, new.key] = source

    def error(self, about: schema.Object, reason: str, *field: str | int) -> InputError:
        made_up = Sourced(None, "", subject=f"{about.kind} {about.key}")
        return self.sources.get((about.kind, about.key), made_up).error(reason, *field)

    def _read(self, kind: str, source: Sourced) -> None:
        source = replace(source, subject=_subject(kind, source.value, self.namespace))
        if not _was_applied(source.value):
            check_spelling(source, KINDS[kind].shape, self.assumptions)
        new = read_object(kind, source, self.namespace)
        if not new.metadata.name:
            new.metadata.name = self._generated_name(new, source)
        key = new.key
        if earlier := self.sources.get((kind, key)):
            self._note_replacement(new, earlier, source)
        self.sources[kind, key] = source
        if isinstance(new, schema.Workload):
            self.workloads[kind, key] = new
        else:
            self._by_kind[kind][key] = new

    def _generated_name(self, new: schema.Object, source: Sourced) -> str:
        if not new.metadata.generate_name:
            raise source.error("is required", "metadata", "name")
        return f"{new.metadata.generate_name}{len(self.sources)}"

    def _note_replacement(self, new: schema.Object, earlier: Sourced, later: Sourced) -> None:
        if earlier.value == later.value:
            return
        statement = "Where an object is given twice, the later one counts"
        self.assumptions.add(statement, f"{later.subject} in {later.origin}")
        if new.kind == "Service" and self.services[new.key].was_applied:
            self.replaced_services[new.key] = self.services[new.key]


def is_from_selector(endpoint_slice: schema.EndpointSlice) -> bool:
    """Whether it is the slice controller's, or was written by hand to stand for one of those."""
    labels = endpoint_slice.metadata.labels
    return labels.get(MANAGED_BY_LABEL, SLICE_CONTROLLER) == SLICE_CONTROLLER


def read_object(kind: str, source: Sourced, namespace: str = "default") -> schema.Object:
    api_version, shape, is_namespaced = KINDS[kind]
    new = decode(source, shape)
    new.api_version, new.kind = api_version, kind
    metadata = new.metadata
    metadata.namespace = (metadata.namespace or namespace) if is_namespaced else ""
    if annotations := metadata.annotations:
        kept = (name for name in _KEPT_ANNOTATIONS if annotations.get(name) is not None)
        metadata.annotations = {name: str(annotations[name]) for name in kept}
    return new


def objects_in(source: Sourced, implied_kind: str = "") -> Iterator[tuple[str, Sourced]]:
    """The objects of the kinds that matter, out of any lists."""
    value = source.value
    if isinstance(value, list):
        for index, item in enumerate(value):
            if item is not None:
                yield from objects_in(source.child(index), implied_kind)
    elif (kind := _built_in_kind(source, implied_kind)) in KINDS:
        yield kind, source
    elif kind.endswith("List"):
        if value.get("items"):
            yield from objects_in(source.child("items"), kind.removesuffix("List"))
    elif near := _misspelt_kind(kind):
        raise source.error(f"unknown kind {quoted(kind)}; did you mean {near!r}?", "kind")


def _built_in_kind(source: Sourced, implied_kind: str) -> str:
    """Empty for another API group, which may well have a kind named Service."""
    value = source.value
    if not isinstance(value, dict):
        raise source.error(f"expected a Kubernetes object, not {quoted(value)}")
    if not value or is_scenario(value) or not _is_of_built_in_group(source):
        return ""
    kind = value.get("kind") or implied_kind
    if not kind or not isinstance(kind, str):
        near = nearest("kind", map(str, value.keys() - {"kind"}))
        raise source.error(f"the object has no kind{f'; is {near!r} misspelt?' if near else ''}")
    if not kind.isascii():
        raise source.error(f"{kind[:80]!a} holds characters other than ASCII", "kind")
    return kind


def _is_of_built_in_group(source: Sourced) -> bool:
    api_version, kind = (str(source.value.get(name, "")) for name in ("apiVersion", "kind"))
    group = api_version.rpartition("/")[0]
    if group not in _BUILT_IN_GROUPS and kind in KINDS:
        expected = KINDS[kind].api_version
        # The group of a custom resource always has a dot.
        if "." not in group or nearest(api_version, [expected], cutoff=0.85):
            reason = f"{quoted(api_version)} has no {kind}; did you mean {expected!r}?"
            raise source.error(reason, "apiVersion")
    return group in _BUILT_IN_GROUPS


@lru_cache
def _misspelt_kind(kind: str) -> str | None:
    return nearest(kind, KINDS, cutoff=0.85)


def _metadata(value: dict[str, Any]) -> dict[str, Any]:
    metadata = value.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _was_applied(value: dict[str, Any]) -> bool:
    return bool(_metadata(value).get("uid") or _metadata(value).get("resourceVersion"))


def _subject(kind: str, value: dict[str, Any], namespace: str) -> str:
    metadata = _metadata(value)
    if not (name := metadata.get("name")):
        return kind
    prefix = f"{metadata.get('namespace') or namespace}/" if KINDS[kind].is_namespaced else ""
    return f"{kind} {prefix}{name}"[:400]
