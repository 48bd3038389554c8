"""The input's objects by kind and key, each with the place that it came from."""

import copy
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from proxy.cluster.objects import Key
from simulator.inputs import schema, templates
from simulator.inputs.kinds import KINDS, group_of, is_namespaced, objects_in, read_object
from simulator.inputs.parsing import is_scenario
from simulator.inputs.spelling import check_spelling
from simulator.inputs.strictness import check_as_kubectl
from simulator.inputs.wording import Assumptions
from simulator.model.cluster import Identity, InputError, Other
from simulator.model.sourced import FieldPath, Refusal, Sourced, field_name

MANAGED_BY_LABEL = "endpointslice.kubernetes.io/managed-by"
SLICE_CONTROLLER = "endpointslice-controller.k8s.io"
_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}


class Inventory:
    """The objects of the input. Later steps complete them in place and add to them."""

    def __init__(self, documents: Iterable[Sourced], namespace: str, keep_going: bool) -> None:
        self.namespace = namespace
        self._keep_going = keep_going
        self.refused: list[Refusal] = []
        self.assumptions = Assumptions()
        self.nodes: dict[Key, schema.Node] = {}
        self.service_cidrs: dict[Key, schema.ServiceCidr] = {}
        self.services: dict[Key, schema.Service] = {}
        self.slices: dict[Key, schema.EndpointSlice] = {}
        self.endpoints: dict[Key, schema.Endpoints] = {}
        self.pods: dict[Key, schema.Pod] = {}
        self.idle_pods: dict[Key, schema.Pod] = {}
        self.workloads: dict[Identity, schema.Workload] = {}
        self.templates: dict[Identity, Sourced] = {}
        # The workload that each pod was made from.
        self.makers: dict[Key, Identity] = {}
        self.others: dict[tuple[str, Identity], Other] = {}
        # The Services of a dump that a later document replaces.
        self.replaced_services: dict[Key, schema.Service] = {}
        self.replaced: list[tuple[Sourced, Sourced]] = []
        self.written: dict[Identity, Sourced] = {}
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
            for kind, source in objects_in(document, on_error=self.refuse):
                try:
                    self._read(kind, source)
                except InputError as error:
                    self.refuse(error)
        self._borrow_templates()
        # For a made-up object too: the source of what it was made from.
        self.sources = dict(self.written)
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

    def refuse(self, error: InputError) -> None:
        """Raise it, unless errors are being gathered."""
        if not self._keep_going or not error.refusal:
            raise error from None
        self.refused.append(error.refusal)

    def refuse_clash(self, about: schema.Object, reason: str, *field: str | int) -> None:
        self.refuse(
            InputError(Refusal(self.sources[about.kind, about.key], reason, field, "clash"))
        )

    def remove(self, unwanted: schema.Object) -> None:
        if isinstance(unwanted, schema.Workload):
            del self.workloads[unwanted.kind, unwanted.key]
        else:
            del self._by_kind[unwanted.kind][unwanted.key]

    def owners(self, owned: schema.Object) -> list[Identity]:
        """Its owner, that one's owner and so on, as far as they are known."""
        found: list[Identity] = []
        below: schema.Object | None = owned
        while below and (owner := _owner(below)) and owner not in found:
            found.append(owner)
            below = self.workloads.get(owner)
        if len(found) == 1 and found[0][0] == "ReplicaSet":
            # A dump may lack the ReplicaSet, whose name still tells its owner's.
            for label, kind in _HASH_LABELS.items():
                if suffix := owned.metadata.labels.get(label):
                    return [*found, (kind, found[0][1].removesuffix(f"-{suffix}"))]
        return found

    def top_owner(self, owned: schema.Object) -> Identity | None:
        """The last of its owners that is a workload, or else the last of them."""
        owners = self.owners(owned)
        return next(reversed([each for each in owners if each in self.workloads] or owners), None)

    def _read(self, kind: str, source: Sourced) -> None:
        source = replace(source, subject=_subject(kind, source.value, self.namespace), within=())
        if kind in KINDS and not source.was_applied:
            check_spelling(source, KINDS[kind].shape, self.assumptions)
        new = read_object(kind, source, self.namespace)
        if not new.metadata.name:
            new.metadata.name = self._generated_name(new, source)
        if isinstance(new, schema.CronJob):
            new = new.as_workload()
        if kind in KINDS and not new.was_applied and not source.is_sketch:
            check_as_kubectl(new, source)
            self._note_repeated_keys(source)
        is_judged = kind in KINDS or kind in ("Ingress", "NetworkPolicy") or kind.endswith("Route")
        if is_judged and (earlier := self.written.get((kind, new.key))):
            self._note_replacement(new, earlier, source)
        self.written[kind, new.key] = source
        if isinstance(new, schema.Workload):
            self._add_workload(new, source, templates.usual_path(kind))
        elif kind in KINDS:
            self._by_kind[kind][new.key] = new
        else:
            self._read_other(new, source)

    def _add_workload(self, new: schema.Workload, source: Sourced, template: FieldPath) -> None:
        self.workloads[new.kind, new.key] = new
        self.written[new.kind, new.key] = source
        self.templates[new.kind, new.key] = source.child(*template)

    def _read_other(self, header: schema.Object, source: Sourced) -> None:
        group, kind = group_of(source), header.kind.partition(".")[0]
        self.others[group, (kind, header.key)] = Other(group, kind, header.key, source)
        try:
            for workload, template in templates.custom_workloads(source, header):
                self._add_workload(workload, source, template)
        except InputError:
            if templates.is_understood(source):
                raise
            self.assumptions.add("Could not read the pod template of", source.subject)

    def _borrow_templates(self) -> None:
        """An Argo Rollout may name another workload, whose template it then runs."""
        for identity, workload in list(self.workloads.items()):
            source = self.written[identity]
            if not workload.is_like("Rollout") or not templates.is_understood(source):
                continue
            kind, name = (source.get("spec", "workloadRef", each) for each in ("kind", "name"))
            lender = self.workloads.get((str(kind), f"{workload.metadata.namespace}/{name}"))
            if lender and lender.spec.template:
                workload.spec.template = copy.deepcopy(lender.spec.template)
                self.templates[identity] = self.templates[lender.kind, lender.key]
            if template := workload.spec.template:
                template.metadata.labels |= templates.rollout_labels(source)
            else:
                del self.workloads[identity]
                self.assumptions.add("Found no template, and made no pods, for", source.subject)

    def _generated_name(self, new: schema.Object, source: Sourced) -> str:
        if new.kind in KINDS and not new.metadata.generate_name:
            raise source.error("is required", "metadata", "name")
        return f"{new.metadata.generate_name or 'unnamed-'}{len(self.written)}"

    def _note_repeated_keys(self, source: Sourced) -> None:
        for field in source.repeated:
            if field[: len(source.path)] == source.path:
                name = f"{field_name(field[len(source.path) :])} of {source.subject}"
                self.assumptions.add("Where a key is given twice, the later one counts", name)

    def _note_replacement(self, new: schema.Object, earlier: Sourced, later: Sourced) -> None:
        if earlier.unpacked == later.unpacked:
            return
        self.replaced.append((earlier, later))
        statement = "Where an object is given twice, the later one counts"
        self.assumptions.add(statement, f"{later.subject} in {later.origin}")
        if new.kind == "Service" and self.services[new.key].was_applied:
            self.replaced_services[new.key] = self.services[new.key]


def _owner(owned: schema.Object) -> Identity | None:
    metadata = owned.metadata
    found = (each for each in metadata.owner_references if each.kind != "Node")
    return next(((each.kind, f"{metadata.namespace}/{each.name}") for each in found), None)


def is_from_selector(endpoint_slice: schema.EndpointSlice) -> bool:
    """Whether it is the slice controller's, or was written by hand to stand for one of those."""
    labels = endpoint_slice.metadata.labels
    return labels.get(MANAGED_BY_LABEL, SLICE_CONTROLLER) == SLICE_CONTROLLER


def _metadata(value: dict[str, Any]) -> dict[str, Any]:
    metadata = value.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _subject(kind: str, value: dict[str, Any], namespace: str) -> str:
    metadata = _metadata(value)
    if not (name := metadata.get("name")):
        return kind
    prefix = f"{metadata.get('namespace') or namespace}/" if is_namespaced(kind) else ""
    return f"{kind} {prefix}{name}"[:400]
