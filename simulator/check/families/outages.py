"""What `--without` does to Services."""

from collections.abc import Iterator

from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope
from simulator.reach.outage import Effect, consequences

_FINDINGS = {
    Effect.NO_ENDPOINTS: (
        "outage-no-endpoints",
        Severity.ERROR,
        "Run more replicas, and spread them with topologySpreadConstraints.",
    ),
    Effect.LOCAL_DROP: (
        "outage-local-drops",
        Severity.WARNING,
        "Run an endpoint on every node, or use the policy Cluster.",
    ),
    Effect.REBALANCED: ("outage-rebalanced", Severity.NOTE, ""),
}


def findings(scope: Scope) -> Iterator[Finding]:
    for each in consequences(scope.remainder) if scope.remainder else ():
        if each.service in scope.services:
            code, severity, remedy = _FINDINGS[each.effect]
            yield scope.finding(
                code, severity, ("Service", each.service), each.summary, remedy, port=each.port
            )
