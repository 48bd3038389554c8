"""Finds the pod templates of a workload, whatever its kind, and reads it into one shape."""

from collections.abc import Iterator
from typing import Any

from simulator.inputs import schema
from simulator.inputs.decoding import decode
from simulator.model.sourced import FieldPath, Sourced

_USUAL: FieldPath = ("spec", "template")
# Custom kinds whose controllers are known to make pods as the template has them.
_UNDERSTOOD = {
    ("argoproj.io", "Rollout"),
    ("apps.openshift.io", "DeploymentConfig"),
    ("apps.kruise.io", "CloneSet"),
    ("apps.kruise.io", "DaemonSet"),
    ("apps.kruise.io", "StatefulSet"),
}
# Any deeper, and a template is more likely the pattern of a policy, or what a generator makes.
_DEEPEST = 5


def usual_path(kind: str) -> FieldPath:
    """Where a built-in kind has its template."""
    return ("spec", "jobTemplate", *_USUAL) if kind == "CronJob" else _USUAL


def is_understood(source: Sourced) -> bool:
    group = str(source.get("apiVersion")).rpartition("/")[0]
    return "." not in group or (group, source.get("kind")) in _UNDERSTOOD


def custom_workloads(
    source: Sourced, header: schema.Object
) -> Iterator[tuple[schema.Workload, FieldPath]]:
    """One for each pod template in an object of a kind that has no schema here."""
    paths = list(_template_paths(source.get("spec"), ("spec",)))
    if is_understood(source) and source.get("spec", "workloadRef"):
        paths = [_USUAL]
    for index, path in enumerate(paths):
        metadata = schema.Metadata(
            name=f"{header.metadata.name}-{index + 1}" if index else header.metadata.name,
            namespace=header.metadata.namespace,
            uid=header.metadata.uid,
            resource_version=header.metadata.resource_version,
            owner_references=header.metadata.owner_references,
        )
        spec = _custom_spec(source, path)
        yield schema.Workload(kind=header.kind, metadata=metadata, spec=spec), path


def _custom_spec(source: Sourced, path: FieldPath) -> schema.WorkloadSpec:
    # The other fields of an unknown kind may mean anything, so none is refused.
    replicas, service = (source.get(*path[:-1], name) for name in ("replicas", "serviceName"))
    return schema.WorkloadSpec(
        replicas=replicas if type(replicas) is int and replicas >= 0 else None,
        service_name=service if isinstance(service, str) else "",
        template=decode(source.child(*path), schema.Pod) if source.get(*path) else None,
    )


def _template_paths(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    if not isinstance(value, dict | list) or len(path) > _DEEPEST:
        return
    if "template" in str(path[-1]).lower() and _is_pod_template(value):
        yield path
        return
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _template_paths(inner, (*path, step))


def _is_pod_template(value: Any) -> bool:
    """Without an image, it only adjusts a pod that an operator describes."""
    spec = value.get("spec") if isinstance(value, dict) else None
    containers = spec.get("containers") if isinstance(spec, dict) else None
    return isinstance(containers, list) and any(
        isinstance(each, dict) and "image" in each for each in containers
    )


def rollout_labels(source: Sourced) -> schema.Labels:
    """Those that Argo Rollouts adds to the pods of the version that is in service."""
    for field in (("canary", "stableMetadata"), ("blueGreen", "activeMetadata")):
        if isinstance(labels := source.get("spec", "strategy", *field, "labels"), dict):
            return {name: str(value) for name, value in labels.items()}
    return {}
