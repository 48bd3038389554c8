"""Says why a connection failed, in the terms of the objects that the user wrote.

The walk has already decided what happens. An object is blamed only if the ending fits it.
"""

from msgspec.structs import replace

from proxy.cluster.objects import EndpointSlice, SliceEndpoint
from proxy.net import Address, family_of, format_address, is_loopback
from proxy.plan.model import FrontendKind
from simulator.inputs.wording import some_of
from simulator.model.addresses import addresses_in, cidrs_in
from simulator.model.outcome import Action, Cause, Outcome, Probe, Verdict
from simulator.running.simulation import Simulation
from simulator.views.directory import Frontend, frontend_of


def explain(simulation: Simulation, probe: Probe, outcome: Outcome) -> str:
    """Empty for a connection that was delivered."""
    if outcome.verdict in (Verdict.DELIVERED, Verdict.UNKNOWN):
        return outcome.reason
    translation = next((hop for hop in outcome.hops if hop.action is Action.DNAT), None)
    if translation and not _is_discard(translation.header.destination):
        reason = _after_translation(outcome, translation.node)
    elif frontend := frontend_of(simulation, probe):
        reason = _at_frontend(simulation, probe, outcome, frontend)
    else:
        reason = _without_frontend(simulation, probe, outcome)
    return reason or _plainly(outcome)


def explained(simulation: Simulation, probe: Probe, outcome: Outcome) -> Outcome:
    return replace(outcome, reason=explain(simulation, probe, outcome))


def _is_discard(address: Address) -> bool:
    """IPVS mode refuses some packets by sending them to an address that it then drops."""
    from proxy.backends.ipvs.chains import DISCARD

    return address in DISCARD.values()


def _plainly(outcome: Outcome) -> str:
    hop = outcome.hops[-2]
    if outcome.cause is Cause.RULE and hop.site:
        origin = f" ({hop.site.origin})" if hop.site.origin else ""
        return f"{outcome.reason} on {hop.node}, in chain {hop.site.chain}: {hop.site.rule}{origin}"
    return outcome.reason


def _after_translation(outcome: Outcome, translator: str) -> str | None:
    has_returned = any(hop.is_reply and hop.node == translator for hop in outcome.hops)
    if outcome.cause is Cause.STRAY_REPLY and not has_returned:
        return (
            f"{translator} did not masquerade the request, so the reply bypasses it and reaches "
            "the client from the endpoint's own address"
        )
    return None


def _without_frontend(simulation: Simulation, probe: Probe, outcome: Outcome) -> str | None:
    address = format_address(probe.address)
    for service_cidr in simulation.cluster.service_cidrs.values():
        if any(probe.address in cidr for cidr in cidrs_in(service_cidr.spec.cidrs)):
            return f"{address} is in ServiceCIDR {service_cidr.key}, but no Service has it"
    if outcome.cause is Cause.NO_LISTENER:
        return f"no Service has NodePort {probe.port}/{probe.protocol.name}, and {outcome.reason}"
    if outcome.verdict is Verdict.UNREACHABLE and not outcome.hops[-1].node:
        return f"no Service, pod or node has the address {address}, so it leaves the cluster"
    return None


def _at_frontend(
    simulation: Simulation, probe: Probe, outcome: Outcome, frontend: Frontend
) -> str | None:
    service = frontend.service
    if service.is_excluded:
        return f"a label on Service {service.key} tells the proxy to leave it alone"
    if frontend.port is None:
        ports = some_of([f"{port.port}/{port.protocol}" for port in service.spec.ports], 10)
        return f"Service {service.key} has no port {probe.port}/{probe.protocol.name}, only {ports}"
    if outcome.cause is Cause.RULE:
        return _refusal(simulation, probe, outcome, frontend)
    address = format_address(probe.address)
    if frontend.kind is FrontendKind.LOAD_BALANCER and any(
        ingress.ip_mode == "Proxy" and probe.address in addresses_in([ingress.ip])
        for ingress in service.status.load_balancer.ingress
    ):
        return f"the ipMode of {address} is Proxy, so nodes leave it to the load balancer"
    if frontend.kind is FrontendKind.NODE_PORT and outcome.cause is Cause.NO_LISTENER:
        if is_loopback(probe.address):
            return "NodePorts answer on loopback only in iptables mode, and only if it allows them"
        return f"the NodePort does not answer on {address}: see --nodeport-addresses and ipFamilies"
    return None


def _refusal(
    simulation: Simulation, probe: Probe, outcome: Outcome, frontend: Frontend
) -> str | None:
    spec, node = frontend.service.spec, outcome.hops[-1].node
    source = outcome.hops[0].header.source
    listed = cidrs_in(spec.load_balancer_source_ranges)
    ranges = [cidr for cidr in listed if cidr.family is family_of(source)]
    is_guarded = frontend.kind is FrontendKind.LOAD_BALANCER and outcome.verdict is Verdict.DROPPED
    if is_guarded and ranges and not any(source in cidr for cidr in ranges):
        allowed = some_of([str(cidr) for cidr in ranges], 5)
        return f"{format_address(source)} is outside loadBalancerSourceRanges ({allowed})"
    endpoints = _endpoints(simulation, probe, frontend)
    nodes = sorted({each.node_name or "no node" for each in endpoints if _is_usable(each)})
    if not nodes:
        is_rejected = outcome.verdict is Verdict.REJECTED
        return _no_endpoints(simulation, probe, frontend) if is_rejected else None
    field, policy = "externalTrafficPolicy", spec.external_traffic_policy
    if frontend.kind is FrontendKind.CLUSTER_IP:
        field, policy = "internalTrafficPolicy", spec.internal_traffic_policy
    if policy == "Local" and node not in nodes:
        return f"{field} is Local and {node} has no ready endpoint (they are on {some_of(nodes)})"
    return None


def _no_endpoints(simulation: Simulation, probe: Probe, frontend: Frontend) -> str:
    assert frontend.port is not None
    subject = f"Service {frontend.label}"
    if unready := len(_endpoints(simulation, probe, frontend)):
        return f"{subject} has no ready endpoint ({unready} not ready)"
    spec = simulation.cluster.documents.get(("Service", frontend.service.key), {}).get("spec", {})
    if not (selector := spec.get("selector")):
        return f"{subject} has no endpoints: it has no selector, and no EndpointSlice lists any"
    if any(each.endpoints for each in _slices(simulation, probe, frontend)):
        targets = {port.get("name", ""): port.get("targetPort") for port in spec["ports"]}
        target = targets[frontend.port.name]
        return f"{subject} has no endpoints: no selected pod has the targetPort {target!r}"
    family = " and has an IPv6 address" if len(probe.address) > 4 else ""
    labels = ",".join(f"{name}={value}" for name, value in selector.items())
    return f"{subject} has no endpoints: no running pod matches {labels}{family}"


def _slices(simulation: Simulation, probe: Probe, frontend: Frontend) -> list[EndpointSlice]:
    return [
        each
        for each in simulation.cluster.slices.values()
        if each.service_key == frontend.service.key
        and each.address_type == family_of(probe.address)
    ]


def _endpoints(simulation: Simulation, probe: Probe, frontend: Frontend) -> list[SliceEndpoint]:
    assert frontend.port is not None
    return [
        endpoint
        for each in _slices(simulation, probe, frontend)
        if any(port.name == frontend.port.name for port in each.ports or ())
        for endpoint in each.endpoints or ()
    ]


def _is_usable(endpoint: SliceEndpoint) -> bool:
    state = endpoint.conditions
    return state.ready is not False or (state.serving is not False and bool(state.terminating))
