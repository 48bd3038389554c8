"""Picks out those of `check`'s findings that bear on one connection."""

from collections.abc import Iterable

from proxy.cluster.objects import Key
from simulator.check.engine import NO_ENDPOINT_CAUSES, findings_about
from simulator.check.finding import Finding, worst_first
from simulator.model.outcome import Probe
from simulator.policy.reading import without_policies
from simulator.resolve.owners import Owner
from simulator.running.simulation import Simulation
from simulator.verify.oracle.catalog import Kind, ServedPort

_EXTERNAL = {Kind.LOAD_BALANCER, Kind.EXTERNAL_IP, Kind.NODE_PORT}
# The codes that bear only on some kinds of frontend. A trace goes through no Ingress or Gateway.
_ONLY_AT: dict[str, set[Kind]] = {
    "internal-local-drops": {Kind.CLUSTER_IP},
    "external-local-drops": _EXTERNAL,
    "frontend-collision": _EXTERNAL,
    "skipped-address": _EXTERNAL,
    "policy-blocks-outside": _EXTERNAL,
    "policy-masquerade": _EXTERNAL,
    "outage-rebalanced": _EXTERNAL,
    "policy-blocks-route": set(),
    "source-ranges": {Kind.LOAD_BALANCER},
    "windows-source-ranges": {Kind.LOAD_BALANCER},
    **{code: set() for code in ("route-service", "route-port", "route-grant", "unknown-code")},
}


def findings_on_path(simulation: Simulation, probe: Probe) -> list[Finding]:
    owner = simulation.owners.of(probe)
    port = f"{owner.port.port if owner and owner.port else probe.port}/{probe.protocol.name}"
    services = list(probe.lookup.services if probe.lookup else ())
    found = set(
        findings_of(simulation, [*services, owner.service.key] if owner else services, port)
    )
    rivals = findings_of(simulation, owner.rivals if owner else ())
    found.update(each for each in rivals if each.code == "frontend-collision")
    kind = owner.kind if owner else None
    return sorted((f for f in found if kind in _ONLY_AT.get(f.code, {kind})), key=worst_first)


def findings_of(simulation: Simulation, services: Iterable[Key], port: str = "") -> list[Finding]:
    cluster = simulation.cluster if simulation.plugin else without_policies(simulation.cluster)
    return [
        finding
        for service in dict.fromkeys(services)
        for finding in findings_about(cluster, simulation.settings, service, port)
    ]


def why_no_endpoints(simulation: Simulation, owner: Owner, offer: ServedPort) -> str:
    lack = "no endpoints"
    if unready := len(offer.endpoints):
        lack = f"no ready endpoint ({unready} not ready)"
    port = f"{offer.port.port}/{offer.port.protocol}"
    findings = findings_of(simulation, [owner.service.key], port)
    causes = [each.message for each in findings if each.code in NO_ENDPOINT_CAUSES]
    if not causes and not unready:
        causes = [each.message for each in findings if each.code == "no-endpoints"]
    cause = "".join(f": {each.removeprefix('it has no endpoints, since ')}" for each in causes[:1])
    return f"Service {owner.label} has {lack}{cause}"
