"""Finds the objects in a document, and reads each into the type of its kind."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from simulator.inputs import schema
from simulator.inputs.decoding import decode
from simulator.inputs.parsing import is_scenario
from simulator.inputs.wording import nearest, quoted
from simulator.model.sourced import InputError, Sourced

SOURCE_RANGES_ANNOTATION = "service.beta.kubernetes.io/load-balancer-source-ranges"
TOPOLOGY_ANNOTATIONS = (
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
)
LEADER_ANNOTATION = "control-plane.alpha.kubernetes.io/leader"
OWN_ANNOTATION_PREFIX = "kube-proxy-py/"
# Others may hold anything, even a whole manifest with its secrets.
_KEPT_ANNOTATIONS = (
    SOURCE_RANGES_ANNOTATION,
    *TOPOLOGY_ANNOTATIONS,
    LEADER_ANNOTATION,
    "preserve-destination",
    "winProxyOptimization",
)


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
    "CronJob": Kind("batch/v1", schema.CronJob),
}
_BUILT_IN_GROUPS = {kind.api_version.rpartition("/")[0] for kind in KINDS.values()} | {"extensions"}
# A custom kind of one of these names is told from the built-in one by its group.
_RESERVED_NAMES = {*KINDS, "Ingress", "Namespace", "NetworkPolicy"}
# Nothing in an object says that its kind has no namespace, so only the usual ones are known.
_CLUSTER_WIDE = {
    "APIService", "AdminNetworkPolicy", "BaselineAdminNetworkPolicy", "CSIDriver",
    "CiliumClusterwideNetworkPolicy", "ClusterIssuer", "ClusterNetworkPolicy", "ClusterRole",
    "ClusterRoleBinding", "CustomResourceDefinition", "GatewayClass", "GlobalNetworkPolicy",
    "IngressClass", "MutatingWebhookConfiguration", "Namespace", "PersistentVolume",
    "PriorityClass", "RuntimeClass", "StorageClass", "ValidatingWebhookConfiguration",
    *(name for name, kind in KINDS.items() if not kind.is_namespaced),
}  # fmt: skip


def is_namespaced(kind: str) -> bool:
    return kind not in _CLUSTER_WIDE


def group_of(source: Sourced) -> str:
    return str(source.value.get("apiVersion", "")).rpartition("/")[0]


def read_object(kind: str, source: Sourced, namespace: str = "default") -> schema.Object:
    """Of a kind that is not in KINDS, only what names the object is read."""
    if kind in KINDS:
        new = decode(source, KINDS[kind].shape)
        new.api_version = KINDS[kind].api_version
    else:
        new = schema.Object(metadata=_unchecked_metadata(source))
    new.kind = kind
    metadata = new.metadata
    metadata.namespace = (metadata.namespace or namespace) if is_namespaced(kind) else ""
    if annotations := metadata.annotations:
        metadata.annotations = {
            name: str(value)
            for name, value in annotations.items()
            if value is not None
            and (name in _KEPT_ANNOTATIONS or name.startswith(OWN_ANNOTATION_PREFIX))
        }
    return new


def _unchecked_metadata(source: Sourced) -> schema.Metadata:
    try:
        return decode(source.child("metadata"), schema.Metadata)
    except InputError:
        name, namespace = (source.get("metadata", each) or "" for each in ("name", "namespace"))
        return schema.Metadata(name=str(name), namespace=str(namespace))


def _raise(error: InputError) -> None:
    raise error


def objects_in(
    source: Sourced, implied_kind: str = "", on_error: Callable[[InputError], None] = _raise
) -> Iterator[tuple[str, Sourced]]:
    """Each object and its kind, out of any lists."""
    value = source.value
    if isinstance(value, list):
        for index, item in enumerate(value):
            if item is not None:
                yield from objects_in(source.child(index), implied_kind, on_error)
        return
    try:
        kind = _kind_of(source, implied_kind)
    except InputError as error:
        return on_error(error)
    if kind.endswith("List") and "items" in value:
        if value["items"]:
            yield from objects_in(source.child("items"), kind.removesuffix("List"), on_error)
    elif kind in KINDS or (kind and isinstance(value.get("metadata"), dict)):
        yield kind, source


def _kind_of(source: Sourced, implied_kind: str) -> str:
    """Empty for a document that is no object, and needn't be one."""
    value = source.value
    if not isinstance(value, dict):
        raise source.error(f"expected a Kubernetes object, not {quoted(value)}")
    if not value or is_scenario(value):
        return ""
    kind = value.get("kind") or implied_kind
    if not _is_of_built_in_group(source):
        kind = kind if isinstance(kind, str) else ""
        is_borrowed = kind.removesuffix("List") in _RESERVED_NAMES
        return f"{kind}.{group_of(source)}" if is_borrowed else kind
    if not kind or not isinstance(kind, str):
        near = nearest("kind", map(str, value.keys() - {"kind"}))
        raise source.error(f"the object has no kind{f'; is {near!r} misspelt?' if near else ''}")
    if not kind.isascii():
        raise source.error(f"{kind[:80]!a} holds characters other than ASCII", "kind")
    if kind not in KINDS and not kind.endswith("List") and (near := _misspelt_kind(kind)):
        raise source.error(f"unknown kind {quoted(kind)}; did you mean {near!r}?", "kind")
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
