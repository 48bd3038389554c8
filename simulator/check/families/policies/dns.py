"""Egress policies that keep their pods from DNS."""

from collections import defaultdict
from collections.abc import Iterator

from simulator.check.families.policies.guards import Guards
from simulator.check.finding import Finding, Severity
from simulator.inputs.wording import some_of
from simulator.model.cluster import Identity
from simulator.model.pods import Basis
from simulator.policy.dns import Query
from simulator.policy.model import Direction
from simulator.policy.reading import KIND
from simulator.reach.chart import workload_of
from simulator.reach.dns import Queries

_REMEDY = (
    "Allow port 53, over UDP and TCP, to pods with k8s-app=kube-dns in namespaces with "
    "kubernetes.io/metadata.name=kube-system."
)


def findings(guards: Guards) -> Iterator[Finding]:
    """Never an error, since a pod may do without names, and a platform may allow DNS for all."""
    queries = Queries(guards.surveyor, guards.targets)
    failures: dict[tuple[str, Severity], dict[Identity, Query]] = defaultdict(dict)
    for pod in guards.samples:
        query = queries.by(pod)
        if query.refusal and pod.basis is not Basis.ENDPOINT:
            way, policies = query.refusal.passage.direction, query.refusal.policies
            culprit = max(policies, key=lambda each: len(each.rules[way]))
            # A pod that may connect to nothing has no use for names.
            is_sealed = way is Direction.EGRESS and not culprit.rules[way]
            severity = Severity.NOTE if is_sealed or query.caveats else Severity.WARNING
            failures[culprit.key, severity].setdefault(workload_of(pod), query)
    for (key, severity), victims in failures.items():
        first = next(iter(victims.values()))
        names = some_of([" ".join(each) for each in victims])
        message = "; but ".join([f"{names} can't reach DNS: {first.reason}", *first.caveats])
        at = "spec", "egress"
        yield guards.scope.finding(
            "policy-blocks-dns", severity, (KIND, key), message, _REMEDY, at=at
        )
