"""Says why a connection failed, in the terms of the objects that the user wrote.

The walk has already decided what happens. An object is blamed only if the ending fits it.
"""

from msgspec.structs import replace

from proxy.net import Address, Transport, family_of, format_address, format_host_port, is_loopback
from proxy.plan.localhost import relay_address
from proxy.settings import Settings
from simulator.inputs.wording import quoted, some_of
from simulator.model.addresses import addresses_in, cidrs_in
from simulator.model.outcome import Action, Cause, Outcome, Probe, Verdict
from simulator.resolve.owners import Owner
from simulator.running.simulation import Simulation
from simulator.verify.oracle.catalog import Kind, ServedPort
from simulator.verify.oracle.endpoints import any_usable
from simulator.views.caveats import caveats_about, declared_ports
from simulator.views.findings import why_no_endpoints
from simulator.views.windows import why_untranslated


def explain(simulation: Simulation, probe: Probe, outcome: Outcome) -> str:
    """Empty for a connection that was delivered."""
    is_lost = outcome.hops[-1].header.destination in simulation.network.lost_pods
    is_told = is_lost or outcome.cause is Cause.POLICY
    if is_told or outcome.verdict in (Verdict.DELIVERED, Verdict.UNKNOWN):
        return outcome.reason
    if outcome.hops[-1].tunnel or outcome.cause is Cause.SETTING:
        return _plainly(outcome)
    # A name may have had several addresses to choose from.
    probe = replace(probe, address=outcome.hops[0].header.destination)
    translation = next((hop for hop in outcome.hops if hop.action is Action.DNAT), None)
    if translation and not _is_discard(translation.header.destination):
        reason = _after_translation(simulation, probe, outcome, translation.node)
    elif owner := simulation.owners.of(probe):
        reason = _at_frontend(simulation, probe, outcome, owner)
    else:
        reason = _without_frontend(simulation, probe, outcome)
    return reason or _plainly(outcome)


def explained(simulation: Simulation, probe: Probe, outcome: Outcome) -> Outcome:
    caveats = (*outcome.caveats, *caveats_about(simulation, probe.protocol, outcome))
    return replace(outcome, reason=explain(simulation, probe, outcome), caveats=caveats)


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


def _after_translation(
    simulation: Simulation, probe: Probe, outcome: Outcome, translator: str
) -> str | None:
    has_returned = any(hop.is_reply and hop.node == translator for hop in outcome.hops)
    if outcome.cause is Cause.STRAY_REPLY and not has_returned:
        return (
            f"{translator} did not masquerade the request, so the reply bypasses it and reaches "
            "the client from the endpoint's own address"
        )
    _, _, address, port = outcome.hops[-1].header
    if outcome.cause is Cause.NO_LISTENER and outcome.hops[-1].node == translator:
        owner = simulation.owners.of(replace(probe, address=address, port=port))
        what = f"{owner.kind} of Service {owner.label}" if owner else "hostPort of a pod"
        return (
            f"the endpoint {format_host_port(address, port)} is the {what} on {translator} itself, "
            "and a node translates a packet only once"
        )
    return None


def _without_frontend(simulation: Simulation, probe: Probe, outcome: Outcome) -> str | None:
    address = format_address(probe.address)
    for service_cidr in simulation.cluster.service_cidrs.values():
        if any(probe.address in cidr for cidr in cidrs_in(service_cidr.spec.cidrs)):
            return f"{address} is in ServiceCIDR {service_cidr.key}, but no Service has it"
    if other_ports := _ports_in_rules(simulation, probe, outcome):
        return (
            other_ports
            if outcome.cause is not Cause.RULE
            else f"{other_ports}; {_plainly(outcome)}"
        )
    if outcome.cause is Cause.NO_LISTENER:
        node, spot = outcome.hops[-1].node, f"{probe.port}/{probe.protocol.name}"
        lack = "no rule translates" if simulation.network.wiring[node].is_real else "no Service has"
        sharers = [
            f"pod {pod.key} has hostNetwork there, and declares {declared_ports(pod)}"
            for pod in simulation.cluster.pods.values()
            if pod.host_network and pod.node == node
        ]
        return "; ".join([f"{lack} NodePort {spot}, and {outcome.reason}", *sharers[:3]])
    if outcome.verdict is Verdict.UNREACHABLE and not outcome.hops[-1].node:
        return f"no Service, pod or node has the address {address}, so it leaves the cluster"
    return None


def _ports_in_rules(simulation: Simulation, probe: Probe, outcome: Outcome) -> str:
    """A dump's rules may have the address on other ports."""
    node = next((hop.node for hop in outcome.hops if hop.node), "")
    if not (node and simulation.network.wiring[node].is_real):
        return ""
    from simulator.dumps.services import frontends_in

    listed = frontends_in(simulation.host(node).kernel)
    own = [each for each in listed if each.address == probe.address]
    ports = [f"{each.port}/{each.protocol.name}" for each in own]
    if not own or f"{probe.port}/{probe.protocol.name}" in ports:
        return ""
    owner = f"Service {own[0].service}" if own[0].service else "IPVS"
    return f"no rule translates it, since {owner} has this address on {some_of(ports, 10)} only"


def _at_frontend(
    simulation: Simulation, probe: Probe, outcome: Outcome, owner: Owner
) -> str | None:
    service = owner.service
    if service.is_excluded:
        return f"a label on Service {service.key} tells the proxy to leave it alone"
    if owner.port is None:
        ports = some_of([f"{port.port}/{port.protocol}" for port in service.spec.ports], 10)
        if ranges := service.metadata.annotations.port_ranges:
            ports += f" (its port-ranges, {quoted(ranges)}, don't apply to this connection)"
        return f"Service {service.key} has no port {probe.port}/{probe.protocol.name}, only {ports}"
    if owner.offer and (why := why_untranslated(simulation, probe, outcome, owner, owner.offer)):
        return why
    if outcome.cause is Cause.RULE and owner.offer:
        return _refusal(simulation, outcome, owner, owner.offer)
    address = format_address(probe.address)
    if owner.kind is Kind.LOAD_BALANCER and any(
        ingress.ip_mode == "Proxy" and probe.address in addresses_in([ingress.ip])
        for ingress in service.status.load_balancer.ingress
    ):
        return f"the ipMode of {address} is Proxy, so nodes leave it to the load balancer"
    if owner.kind is Kind.NODE_PORT and outcome.cause is Cause.NO_LISTENER:
        if is_loopback(probe.address):
            return _why_not_on_loopback(simulation.settings, probe)
        return f"the NodePort does not answer on {address}: see --nodeport-addresses and ipFamilies"
    return None


def _why_not_on_loopback(settings: Settings, probe: Probe) -> str:
    if probe.address != relay_address(family_of(probe.address), settings):
        return (
            "NodePorts answer on loopback only in iptables mode, if it allows them, or in nftables "
            "mode with --nodeport-addresses=localhost and its feature gate"
        )
    if probe.protocol is not Transport.TCP:
        return "nftables mode relays only TCP from localhost"
    return "the proxy doesn't listen on localhost for a NodePort with no endpoint that it may use"


def _refusal(
    simulation: Simulation, outcome: Outcome, owner: Owner, offer: ServedPort
) -> str | None:
    spec, node = owner.service.spec, outcome.hops[-1].node
    source, ranges = outcome.hops[0].header.source, offer.source_ranges
    is_guarded = owner.kind is Kind.LOAD_BALANCER and outcome.verdict is Verdict.DROPPED
    if is_guarded and ranges and not any(source in cidr for cidr in ranges):
        allowed = some_of([str(cidr) for cidr in ranges], 5)
        return f"{format_address(source)} is outside loadBalancerSourceRanges ({allowed})"
    nodes = sorted({each.node or "no node" for each in offer.endpoints if any_usable([each])})
    if not nodes:
        return (
            why_no_endpoints(simulation, owner, offer)
            if outcome.verdict is Verdict.REJECTED
            else None
        )
    field, policy = "externalTrafficPolicy", spec.external_traffic_policy
    if owner.kind is Kind.CLUSTER_IP:
        field, policy = "internalTrafficPolicy", spec.internal_traffic_policy
    if policy == "Local" and node not in nodes:
        return f"{field} is Local and {node} has no ready endpoint (they are on {some_of(nodes)})"
    return None
