"""The kinds that matter: finds their objects in a document, and reads each into its type."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from simulator.inputs import schema
from simulator.inputs.decoding import decode
from simulator.inputs.reader import is_scenario
from simulator.inputs.sourced import Sourced
from simulator.inputs.wording import nearest, quoted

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
