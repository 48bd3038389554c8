"""Finds the pods that a selector was probably meant for."""

from collections.abc import Iterator, Mapping
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import Key
from simulator.check.likeness import is_slip
from simulator.check.pod_sets import PodSet
from simulator.check.scope import Scope
from simulator.model.sourced import FieldPath

# Labels that say what a pod is. Others, such as `role` or `active`, are often set while it runs.
_NAMING = ("app", "name", "k8s-app", "run", "service", "application", "io.kompose.service")
_FIXED = (*_NAMING, "component", "tier", "instance", "release", "part-of", "chart", "heritage")
_SERVICE_ENDINGS = ("svc", "service", "headless")
# So that thousands of broken Services among thousands of workloads still take seconds.
_MOST_CANDIDATES = 300


class NearMiss(Struct, frozen=True):
    pods: PodSet
    difference: str
    remedy: str
    field: FieldPath
    # Hardly anything but a mistake explains it.
    is_convincing: bool
    # A slip of the finger, beside pods that no Service selects. No operator would explain that.
    is_misspelt: bool = False


def labels_text(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def nearest_pods(scope: Scope, key: Key) -> NearMiss | None:
    name = key.partition("/")[2]
    return max(
        (*_in_other_namespaces(scope, key), *_with_other_labels(scope, key)),
        key=lambda near: (
            near.is_convincing,
            near.pods.name == name,
            _declares_targets(scope, key, near.pods),
        ),
        default=None,
    )


def _in_other_namespaces(scope: Scope, key: Key) -> Iterator[NearMiss]:
    service, selector = ("Service", key), scope.specs[key].selector
    for namespace in islice(scope.pod_sets.by_namespace, _MOST_CANDIDATES):
        for pods in scope.pod_sets.select(namespace, selector):
            both = service, pods.identity
            silent = [each for each in both if not scope.written(each, "metadata", "namespace")]
            remedy = "A Service selects only in its own namespace: put both in the same one."
            if silent:
                remedy += f" The {silent[0][0]} names none; if you apply it with -n, pass that."
            is_stated = not silent or _share_a_loose_file(scope, key, pods)
            yield NearMiss(
                pods,
                f"{pods} does, but it is in the namespace {namespace}",
                remedy,
                ("metadata", "namespace"),
                is_stated and _lacks_a_service(scope, pods) and pods.is_understood,
            )


def _share_a_loose_file(scope: Scope, key: Key, pods: PodSet) -> bool:
    one, other = map(scope.cluster.sources.get, (("Service", key), pods.identity))
    return bool(one and other and one.origin == other.origin and not scope.cluster.rendered_by)


def _with_other_labels(scope: Scope, key: Key) -> Iterator[NearMiss]:
    namespace, _, name = key.partition("/")
    selector = scope.specs[key].selector
    for pods in _candidates(scope, namespace, name):
        labels = pods.sample.labels
        wrong = [label for label, value in selector.items() if labels.get(label) != value]
        is_namesake = name in (pods.name, *(f"{pods.name}-{end}" for end in _SERVICE_ENDINGS))
        is_namesake = is_namesake or pods.name in map(selector.get, wrong)
        if not wrong or (len(wrong) > 1 and not is_namesake):
            continue
        label = wrong[0]
        meant = _counterpart(label, selector, labels)
        is_slipped = meant is not None and (
            meant != label or is_slip(selector[label], labels[label])
        )
        fits = _declares_targets(scope, key, pods)
        is_akin = len(selector) > 1 or name.startswith(f"{pods.name}-")
        if not (is_slipped or is_namesake or (is_akin and fits)):
            continue
        is_fixed = all(each.rpartition("/")[2] in _FIXED for each in wrong)
        is_meant = is_slipped or (is_namesake and is_fixed and _lacks_a_service(scope, pods))
        is_convincing = is_meant and (fits or not pods.sample.ports) and pods.is_understood
        is_misspelt = meant is not None and (
            is_slip(label, meant) or is_slip(selector[label], labels[meant])
        )
        near = _near_miss(pods, selector, wrong, is_convincing)
        yield replace(near, is_misspelt=is_misspelt and _lacks_a_service(scope, pods))


def _candidates(scope: Scope, namespace: str, name: str) -> list[PodSet]:
    every = scope.pod_sets.by_namespace.get(namespace, [])
    if len(every) > _MOST_CANDIDATES:
        namesakes = scope.pod_sets.by_key.get(f"{namespace}/{name}", [])
        every = list(dict.fromkeys(namesakes + every[:_MOST_CANDIDATES]))[:_MOST_CANDIDATES]
    return every


def _counterpart(label: str, selector: Mapping[str, str], labels: Mapping[str, str]) -> str | None:
    """The pods' label that the selector's stands for."""
    if label in labels:
        return label
    spare = (name for name in labels if name not in selector and labels[name] == selector[label])
    return next((name for name in spare if _means_the_same(label, name)), None)


def _means_the_same(one: str, other: str) -> bool:
    first, second = (label.rpartition("/")[2] for label in (one, other))
    return is_slip(one, other) or first == second or (first in _NAMING and second in _NAMING)


def _near_miss(
    pods: PodSet, selector: Mapping[str, str], wrong: list[str], is_convincing: bool
) -> NearMiss:
    labels = pods.sample.labels
    asked = labels_text({label: selector[label] for label in wrong})
    counterparts = (_counterpart(label, selector, labels) for label in wrong)
    if instead := labels_text({label: labels[label] for label in counterparts if label}):
        difference = f"{pods} nearly does, with {instead} in place of {asked}"
        remedy = f"Select {instead}, or give the pods {asked}."
    else:
        difference = f"{pods} nearly does, but its pod labels lack {asked}"
        remedy = f"Take {asked} out of the selector, or add it to the pods' own labels."
    return NearMiss(pods, difference, remedy, ("spec", "selector", wrong[0]), is_convincing)


def _declares_targets(scope: Scope, key: Key, pods: PodSet) -> bool:
    return any(pods.port_for(each.target_port, each.protocol) for each in scope.specs[key].ports)


def _lacks_a_service(scope: Scope, pods: PodSet) -> bool:
    return pods.identity not in scope.selectors_of
