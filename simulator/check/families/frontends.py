"""A Service's addresses and traffic policies."""

from collections.abc import Iterator

from proxy.cluster.objects import Key, Service
from proxy.net import Cidr, family_of, format_host_port
from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope
from simulator.inputs.kinds import SOURCE_RANGES_ANNOTATION
from simulator.inputs.wording import first_of
from simulator.verify.oracle.catalog import Frontend, Kind, cluster_ips_of, parse_service_address
from simulator.verify.oracle.endpoints import any_usable
from simulator.verify.oracle.sites import parsed
from simulator.verify.oracle.traits import TRAITS

_RANGES = ("spec", "loadBalancerSourceRanges")


def findings(scope: Scope) -> Iterator[Finding]:
    for key in scope.services:
        service = scope.cluster.services[key]
        yield from _skipped_addresses(scope, service)
        yield from _open_source_ranges(scope, service)
        for frontend in scope.frontends.get(key, ()):
            yield from _undefined(scope, key, frontend)
            yield from _local_drops(scope, key, frontend)
            yield from _node_address(scope, key, frontend)
    for loser, winner in scope.catalog.collisions:
        if loser.offer.service.key in scope.services:
            yield _collision(scope, loser, winner)


def _balancer_addresses(service: Service) -> list[str]:
    return [entry.ip for entry in service.status.load_balancer.ingress if entry.ip]


def _skipped_addresses(scope: Scope, service: Service) -> Iterator[Finding]:
    families = cluster_ips_of(service)
    for text in (*service.spec.external_ips, *_balancer_addresses(service)) if families else ():
        if not families.keys() & map(family_of, parsed(parse_service_address, [text])):
            yield scope.finding(
                "skipped-address",
                Severity.WARNING,
                ("Service", service.key),
                f"{text} is skipped: it is not a unicast address in one of the Service's families",
                "Correct the address, or add its family to ipFamilies.",
                at=("spec", "externalIPs"),
            )


def _open_source_ranges(scope: Scope, service: Service) -> Iterator[Finding]:
    identity, ranges = ("Service", service.key), service.spec.load_balancer_source_ranges
    annotation = "metadata", "annotations", SOURCE_RANGES_ANNOTATION
    if scope.written(identity, *annotation) is not None and not ranges:
        message = f"the proxy doesn't enforce the annotation {SOURCE_RANGES_ANNOTATION}"
        remedy = "Move the ranges to spec.loadBalancerSourceRanges."
        yield scope.finding(
            "source-ranges", Severity.WARNING, identity, message, remedy, at=annotation
        )
    guarded = {cidr.family for cidr in parsed(Cidr.parse, ranges)}
    balanced = set(map(family_of, parsed(parse_service_address, _balancer_addresses(service))))
    for family in (balanced & cluster_ips_of(service).keys()) - guarded if ranges else ():
        message = f"no source range is {family}, so any {family} client may connect"
        remedy = f"Add an {family} range."
        yield scope.finding(
            "source-ranges", Severity.WARNING, identity, message, remedy, at=_RANGES
        )


def _undefined(scope: Scope, key: Key, frontend: Frontend) -> Iterator[Finding]:
    offer = frontend.offer
    if frontend.kind is Kind.CLUSTER_IP and (reason := scope.catalog.why_undefined(offer)):
        remedy = "List each endpoint once, by a pod's or a host's own address and port: a node "
        remedy += "translates a packet only once, so one Service can't lead to another."
        message, port = f"{offer.name} was not checked: {reason}", _port(frontend)
        service = "Service", key
        yield scope.finding("not-checked", Severity.WARNING, service, message, remedy, port=port)


def _local_drops(scope: Scope, key: Key, frontend: Frontend) -> Iterator[Finding]:
    endpoints = frontend.offer.endpoints
    if not frontend.is_local or not any_usable(endpoints):
        return
    strict = scope.windows_nodes if frontend.offer.asks.local_fallback else scope.cluster.nodes
    served = {each.node for each in endpoints if each.node in strict and any_usable([each])}
    if len(served) == len(strict):
        return
    bare = first_of((node for node in strict if node not in served), len(strict) - len(served), 5)
    is_internal = frontend.kind is Kind.CLUSTER_IP
    policy, traffic = ("internal", "ClusterIP") if is_internal else ("external", "outside")
    message = (
        f"{policy}TrafficPolicy is Local, so {traffic} traffic is dropped where there is no "
        f"ready endpoint: {bare}"
    )
    is_per_node = any(each.identity[0] == "DaemonSet" for each in scope.selected.get(key, ()))
    if not is_internal and scope.specs[key].type == "LoadBalancer":
        severity, remedy = Severity.NOTE, ""
        message += "; the load balancer's health check keeps it away from those nodes"
    else:
        severity = Severity.NOTE if is_per_node else Severity.WARNING
        remedy = "Run an endpoint on every node that clients use, or set the policy to Cluster."
    code, at = f"{policy}-local-drops", ("spec", f"{policy}TrafficPolicy")
    yield scope.finding(code, severity, ("Service", key), message, remedy, at=at)


def _node_address(scope: Scope, key: Key, frontend: Frontend) -> Iterator[Finding]:
    owner = scope.catalog.sites.node_by_address.get(frontend.address or b"")
    if (
        owner
        and TRAITS[scope.settings.mode].binds_service_addresses
        and any(node != owner for node in scope.cluster.nodes)
    ):
        yield scope.finding(
            "node-address-taken",
            Severity.ERROR if ("Node", owner) in scope.cluster.sources else Severity.WARNING,
            ("Service", key),
            f"its {frontend.kind} is {owner}'s address, which IPVS mode gives every node, so they "
            f"can't reach {owner}",
            "Use an address that no node has, or another proxy mode.",
            at=("spec", "externalIPs"),
        )


def _collision(scope: Scope, loser: Frontend, winner: Frontend) -> Finding:
    spot = format_host_port(loser.address, loser.port) if loser.address else loser.port
    one, other = (("Service", each.offer.service.key) for each in (loser, winner))
    return scope.finding(
        "frontend-collision",
        scope.certainty(one, other),
        one,
        f"its {loser.kind} {spot}/{loser.offer.protocol.name} goes to {other[1]}, "
        f"whose {winner.kind} it also is",
        "Give one of the two another address or port.",
        at=("spec", "externalIPs" if loser.kind is Kind.EXTERNAL_IP else "ports"),
        port=_port(loser),
    )


def _port(frontend: Frontend) -> str:
    return (
        "" if frontend.kind is Kind.NODE_PORT else f"{frontend.port}/{frontend.offer.protocol.name}"
    )
