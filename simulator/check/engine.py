"""Runs every family of findings over a cluster."""

from collections.abc import Callable, Iterable

from proxy.cluster.objects import Key
from proxy.settings import Settings
from simulator.check.backends import ROUTE_KINDS
from simulator.check.families import (
    aliases,
    duplicates,
    endpoints,
    extras,
    frontends,
    outages,
    policies,
    ports,
    refusals,
    routes,
    selectors,
    windows,
)
from simulator.check.finding import Finding, worst_first
from simulator.check.scope import Scope
from simulator.model.cluster import Cluster

FAMILIES: list[Callable[[Scope], Iterable[Finding]]] = [
    refusals.findings,
    duplicates.findings,
    selectors.findings,
    ports.findings,
    endpoints.findings,
    aliases.findings,
    routes.findings,
    frontends.findings,
    windows.findings,
    extras.findings,
    policies.findings,
    outages.findings,
]
# Besides workloads, and the kinds that the proxy reads.
JUDGED_KINDS = {"Ingress", "Namespace", "NetworkPolicy", "ReferenceGrant", *ROUTE_KINDS}

# These tell why a port has no endpoints.
NO_ENDPOINT_CAUSES = {
    "selector-matches-nothing",
    "scaled-to-zero",
    "pods-not-ready",
    "named-port",
    "port-protocol",
    "endpoints-port",
    "outage-no-endpoints",
}


def findings_in(cluster: Cluster, settings: Settings) -> list[Finding]:
    """The worst first. Nothing is suppressed yet."""
    return findings_of_scope(Scope(cluster, settings))


def findings_about(
    cluster: Cluster, settings: Settings, service: Key, port: str = ""
) -> list[Finding]:
    """Those that bear on one Service, or on one of its ports, such as "80/TCP"."""
    return [
        finding
        for finding in findings_of_scope(Scope(cluster, settings, [service]))
        if finding.service == service and (not port or finding.port in ("", port))
    ]


def findings_of_scope(scope: Scope) -> list[Finding]:
    found = {finding for family in FAMILIES for finding in family(scope)}
    explained = {(each.service, each.port) for each in found if each.code in NO_ENDPOINT_CAUSES}
    telling = (
        each
        for each in found
        if each.code != "no-endpoints"
        or explained.isdisjoint({(each.service, ""), (each.service, each.port)})
    )
    return sorted(telling, key=worst_first)
