"""Services that select no pod, or none that is ready."""

from collections import Counter
from collections.abc import Iterator

from proxy.cluster.objects import Key
from simulator.check.finding import Finding, Severity
from simulator.check.near_misses import labels_text, nearest_pods
from simulator.check.pod_sets import PodSet
from simulator.check.scope import Scope
from simulator.inputs.wording import some_of
from simulator.model.pods import Basis, Pod
from simulator.model.sourced import FieldPath

_SELECTOR = ("spec", "selector")


def findings(scope: Scope) -> Iterator[Finding]:
    for key in scope.services:
        if key not in scope.selected or key in scope.with_endpoints:
            continue
        if pod_sets := scope.selected[key]:
            yield from _without_ready_pods(scope, key, pod_sets)
        elif not scope.selects_a_refused_object(key):
            yield _matching_nothing(scope, key)


def _matching_nothing(scope: Scope, key: Key) -> Finding:
    namespace, _, name = key.partition("/")
    service, spec = ("Service", key), scope.specs[key]
    message = f"no pod in {namespace} matches the selector {labels_text(spec.selector)}"
    if spec.is_headless:
        message += ", so its name doesn't resolve"
    supplier = scope.suppliers.named_in(namespace, [name, *spec.selector.values()])
    near = nearest_pods(scope, key)
    at: FieldPath = _SELECTOR
    if near and (near.is_convincing or not supplier):
        message, remedy, at = f"{message}; {near.difference}", near.remedy, near.field
        is_shown = near.is_convincing and (near.is_misspelt or not supplier)
        severity = scope.certainty(service, near.pods.identity) if is_shown else Severity.WARNING
    elif supplier:
        severity, remedy = Severity.NOTE, ""
        message += f"; {supplier.kind} {supplier.key} probably makes them"
    elif namespace == "kube-system" and not scope.is_live(service):
        severity, remedy = Severity.NOTE, ""
        message += "; they are probably the cluster's own"
    else:
        severity = Severity.WARNING
        remedy = "Correct the selector, or add the pods' manifests to the input."
    return scope.finding("selector-matches-nothing", severity, service, message, remedy, at=at)


def _without_ready_pods(scope: Scope, key: Key, pod_sets: list[PodSet]) -> Iterator[Finding]:
    service, names = ("Service", key), some_of([str(each) for each in pod_sets])
    pods = [pod for each in pod_sets if not each.is_scaled_to_zero for pod in each.pods]
    if not pods:
        message = f"it has no endpoints, since {names} is scaled to zero"
        yield scope.finding("scaled-to-zero", Severity.NOTE, service, message, at=_SELECTOR)
    elif not any(pod.addresses and pod.ready for pod in pods):
        states = Counter(map(_state, pods))
        summary = ", ".join(f"{count} {state}" for state, count in states.items())
        are_real = all(pod.basis is Basis.GIVEN for pod in pods)
        yield scope.finding(
            "pods-not-ready",
            Severity.ERROR if are_real else Severity.WARNING,
            service,
            f"the selector is right, but no pod of {names} is ready: {summary}",
            f"Ask why: kubectl describe pod -n {pods[0].namespace} {pods[0].name}"
            if are_real
            else "Check the nodeSelector and the tolerations against the nodes.",
            at=_SELECTOR,
        )


def _state(pod: Pod) -> str:
    if pod.basis is Basis.TEMPLATE:
        return "not running on any node"
    if pod.terminating:
        return "terminating"
    return "running but not ready" if pod.addresses and pod.phase == "Running" else "Pending"
