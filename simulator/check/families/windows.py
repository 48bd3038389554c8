"""What a Service asks for that the cluster's Windows nodes can't give."""

from collections.abc import Iterator
from itertools import product

from proxy.cluster.objects import Service
from proxy.net import Cidr
from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope
from simulator.inputs.wording import some_of
from simulator.model.systems import windows_nodes
from simulator.verify.oracle.catalog import Frontend, Kind
from simulator.verify.oracle.sites import parsed
from simulator.verify.oracle.windows import candidates, is_reachable

_USUAL_AFFINITY_SECONDS = 10800


def findings(scope: Scope) -> Iterator[Finding]:
    if not (nodes := windows_nodes(scope.cluster, scope.settings)):
        return
    for key in scope.services:
        service, frontends = scope.cluster.services[key], scope.frontends.get(key, [])
        if frontends:
            yield from _source_ranges(scope, service, frontends, nodes)
            yield from _affinity_timeout(scope, service)
        for frontend in frontends:
            if frontend.kind is Kind.CLUSTER_IP:
                alike = [each for each in frontends if each.offer is frontend.offer]
                yield from _unused_endpoints(scope, frontend, alike, nodes)


def _source_ranges(
    scope: Scope, service: Service, frontends: list[Frontend], nodes: list[str]
) -> Iterator[Finding]:
    """A range that admits everyone loses nothing, and in ipMode Proxy no node judges ranges."""
    ranges = parsed(Cidr.parse, service.spec.load_balancer_source_ranges)
    guarded = {each.family for each in ranges} - {each.family for each in ranges if not each.length}
    if any(each.kind is Kind.LOAD_BALANCER and each.offer.family in guarded for each in frontends):
        yield scope.finding(
            "windows-source-ranges",
            Severity.WARNING,
            ("Service", service.key),
            "Windows nodes can't enforce loadBalancerSourceRanges, so any client that reaches the "
            f"load balancer's IP through one is let in: {some_of(nodes, 5)}",
            "Have the load balancer enforce the ranges, or keep it from sending to those nodes.",
            at=("spec", "loadBalancerSourceRanges"),
        )


def _affinity_timeout(scope: Scope, service: Service) -> Iterator[Finding]:
    seconds = service.spec.session_affinity_config.client_ip.timeout_seconds
    if service.spec.session_affinity == "ClientIP" and seconds not in (
        None,
        _USUAL_AFFINITY_SECONDS,
    ):
        yield scope.finding(
            "windows-unsupported",
            Severity.NOTE,
            ("Service", service.key),
            "affinity has no timeout on Windows nodes: it lasts until the endpoints change",
            "",
            at=("spec", "sessionAffinityConfig"),
        )


def _unused_endpoints(
    scope: Scope, frontend: Frontend, alike: list[Frontend], nodes: list[str]
) -> Iterator[Finding]:
    """`alike`: all the frontends of its Service port, whose policies may choose other pools."""
    offer, sites = frontend.offer, scope.catalog.sites
    places = filter(None, (sites.nodes.get((name, offer.family)) for name in nodes))
    troubles = {}
    for site, entrance in product(places, {each.kind: each for each in alike}.values()):
        pool = candidates(entrance, site, scope.settings)
        if len(ports := sorted({each.port for each in pool})) > 1:
            listed = some_of([str(each) for each in ports], 5)
            message = f"Windows nodes send to only one of its endpoints' ports ({listed})"
            troubles[message] = "Give every endpoint the same port."
        if not all(is_reachable(each, site, sites) for each in pool):
            message = "a Windows node can't send to an endpoint on its own host network"
            troubles[message] = "Keep an endpoint on another node, or on the pod network."
    for message, remedy in troubles.items():
        yield scope.finding(
            "windows-unsupported",
            Severity.WARNING,
            ("Service", offer.service.key),
            f"{offer.name}: {message}",
            remedy,
            at=("spec", "ports"),
            port=f"{frontend.port}/{offer.protocol.name}",
        )
