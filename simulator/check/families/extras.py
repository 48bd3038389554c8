"""The annotations by which a Service asks this proxy for more than kube-proxy offers."""

from collections.abc import Iterator

from proxy.backends import load_mode
from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, Key, Service
from proxy.net import Family
from proxy.plan.capabilities import Extra
from proxy.plan.planner import Planner
from simulator.check.annotations import IGNORED, Mistake, idle_patterns, misspelt, unhonoured
from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope
from simulator.model.pods import Basis, Pod
from simulator.model.systems import mode_on
from simulator.verify.oracle.catalog import cluster_ips_of

# What the controllers add to a workload's name, in place of the simulator's own ending.
_ENDINGS = {"Deployment": "-5d8c7b6f49-x7k2p", "CronJob": "-29000000-x7k2p"}
_USUAL_ENDING = "-x7k2p"


def findings(scope: Scope) -> Iterator[Finding]:
    annotated = {key: each for key, each in scope.cluster.services.items() if _extras_of(each)}
    planners = _planners(scope, annotated) if annotated.keys() & scope.services else {}
    for key in scope.services:
        written = scope.written(("Service", key), "metadata", "annotations")
        mistakes = list(misspelt(map(str, written) if isinstance(written, dict) else ()))
        if service := annotated.get(key):
            for mode, planner in planners.items():
                mistakes += unhonoured(planner.problems(key), mode)
            mistakes += _of_service(scope, service)
        for each in mistakes:
            at = "metadata", "annotations", str(each.annotation)
            yield scope.finding(
                each.code, each.severity, ("Service", key), str(each), each.remedy, at=at
            )


def _extras_of(service: Service) -> list[Extra]:
    notes = service.metadata.annotations
    return [each for each in Extra if getattr(notes, each.name.lower()) is not None]


def _planners(scope: Scope, services: dict[Key, Service]) -> dict[str, Planner]:
    """One for each mode in use, on a node that has no address of its own."""
    cluster, settings = scope.cluster, scope.settings
    slices = {each.key: each for key in services for each in scope.slices.get(key, ())}
    planners = {}
    for mode in {mode_on(cluster, settings, name) for name in cluster.nodes}:
        planners[mode] = Planner(Family, settings, load_mode(mode).capabilities, NodeFacts(""))
        planners[mode].update(Changes(dict(services), dict(slices)))
    return planners


def _of_service(scope: Scope, service: Service) -> Iterator[Mistake]:
    if service.is_excluded:
        return
    if not cluster_ips_of(service):
        for extra in _extras_of(service):
            message = "the Service has no ClusterIP, so its connections never meet the proxy"
            yield Mistake(IGNORED, Severity.WARNING, extra, message, "Remove it.")
        return
    yield from (mistake for mistake, _ in idle_patterns(service, _pod_names(scope, service.key)))
    for frontend in scope.catalog.ranged:
        node = scope.catalog.sites.node_by_address.get(frontend.address or b"")
        if node and frontend.offer.service is service:
            message = (
                f"its {frontend.kind} is {node}'s address, where {node} applies no range, while "
                f"other nodes take their own connections to those ports of {node}"
            )
            remedy = "Use an address that no node has."
            yield Mistake(IGNORED, Severity.WARNING, Extra.PORT_RANGES, message, remedy)


def _pod_names(scope: Scope, key: Key) -> set[str]:
    """As a cluster would have them. A workload that is scaled to zero counts too."""
    namespace, pods = key.partition("/")[0], scope.cluster.pods
    targets = (each.target_ref for s in scope.slices.get(key, ()) for each in s.endpoints or ())
    listed = {(target and target.name) or "" for target in targets}
    known = [pods[each] for name in listed if (each := f"{namespace}/{name}") in pods]
    known += [each.sample for each in scope.selected.get(key, ()) if each.is_scaled_to_zero]
    return listed - {pod.key.partition("/")[2] for pod in known} | set(map(_real_name, known))


def _real_name(pod: Pod) -> str:
    name = pod.key.partition("/")[2]
    if pod.basis is not Basis.TEMPLATE or not pod.owner:
        return name
    kind, workload = pod.owner[0], pod.owner[1].partition("/")[2]
    if kind == "StatefulSet":
        return f"{name}-0" if name == workload else name
    return workload + _ENDINGS.get(kind, _USUAL_ENDING)
