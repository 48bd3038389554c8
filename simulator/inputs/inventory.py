"""The input's objects by kind and key, each with the place that it came from."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from proxy.cluster.objects import Key
from simulator.inputs import schema
from simulator.inputs.kinds import KINDS, objects_in, read_object
from simulator.inputs.reader import is_scenario
from simulator.inputs.sourced import Sourced
from simulator.inputs.spelling import check_spelling
from simulator.inputs.wording import Assumptions
from simulator.model.cluster import InputError

MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
SLICE_CONTROLLER = "endpointslice-controller.k8s.io"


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
