"""The other traffic that Services rest on: from other nodes, from balancers, and back to a pod."""

from collections.abc import Iterator
from itertools import filterfalse, islice

from proxy.cluster.node_facts import NodeFacts
from proxy.net import Family, Transport, family_of, format_host_port
from proxy.plan.model import FrontendKind, Source
from simulator.check.finding import Severity
from simulator.doctor import blame
from simulator.doctor.comparison import NO_AFFINITY, unmasqueraded
from simulator.doctor.faults import Fault
from simulator.doctor.look import NODE, Look
from simulator.doctor.overlay import faults_of_overlay
from simulator.doctor.walker import Socket
from simulator.doctor.wanted import Spot, Want

_MOST_HAIRPINS = 20


def faults_of_paths(look: Look) -> Iterator[Fault]:
    for family in look.families:
        yield from _from_other_nodes(look, family)
        yield from _to_the_host_network(look, family)
        yield from _health_checks(look, family)
    yield from faults_of_overlay(look)
    yield from _hairpins(look)
    # It comes last, since it pins clients.
    yield from _affinity(look)


def _from_other_nodes(look: Look, family: Family) -> Iterator[Fault]:
    """Connections that another node has translated to an endpoint here."""
    pods = (
        address
        for address, (node, _) in look.placed.items()
        if family_of(address) is family
        and look.walker.host.route(address)
        and look.is_pod(address, node)
    )
    if not (source := next(pods, None)):
        return
    client = look.client_at(source, "another node's pod", Source.POD)
    for endpoint, want in look.steady.items():
        if endpoint.address in look.own_pods and family_of(endpoint.address) is family:
            to = endpoint.address, endpoint.port
            for cause, severity in blame.obstacles(look.walker, client, want.port.protocol, to):
                example = f"{format_host_port(*to)} from {client.label}"
                # The node's own clients have met the same lack of a route.
                if cause.code != "no-route":
                    yield Fault(cause, severity, want.service.key, example=example)


def _to_the_host_network(look: Look, family: Family) -> Iterator[Fault]:
    """Other nodes call these endpoints from their own addresses, which a firewall may keep out."""
    own = set(look.addresses(family))
    served = [(each, want) for each, want in look.steady.items() if each.address in own]
    nodes = filter(None, (look.other_node(node) for node, _ in look.placed.values()))
    sources = filter(None, (NodeFacts.of(node).ip(family) for node in nodes))
    if not served or not (source := next(filterfalse(look.walker.host.is_local, sources), None)):
        return
    client = look.client_at(source, "another node")
    for endpoint, want in served:
        to = endpoint.address, endpoint.port
        for cause, severity in blame.obstacles(look.walker, client, want.port.protocol, to):
            example = f"{format_host_port(*to)} from {client.label}"
            yield Fault(cause, _at_most_a_warning(severity), want.service.key, example=example)


def _at_most_a_warning(severity: Severity) -> Severity:
    return Severity.WARNING if severity is Severity.ERROR else severity


def _health_checks(look: Look, family: Family) -> Iterator[Fault]:
    client, address = look.outsider(family), look.node_port_address(family)
    for service in look.wanted.plans[family].services.values():
        if service.health_check and client and address:
            to = address, service.health_check.node_port
            for cause, severity in blame.obstacles(look.walker, client, Transport.TCP, to):
                example = f"health check port {to[1]} from outside"
                yield Fault(cause, _at_most_a_warning(severity), service.key, example=example)


def _steady_cluster_ips(look: Look) -> Iterator[tuple[Spot, Socket, Want]]:
    for spot, (want, *later) in look.wanted.versions.items():
        if (
            want
            and not later
            and spot.address
            and spot.port
            and want.frontend.kind is FrontendKind.CLUSTER_IP
        ):
            yield spot, (spot.address, spot.port), want


def _hairpins(look: Look) -> Iterator[Fault]:
    """One rule or element serves each, so a few stand for all."""
    calls = (
        (spot, to, want, endpoint)
        for spot, to, want in _steady_cluster_ips(look)
        for endpoint in want.port.pool(want.frontend.routes.pod.target)
        if endpoint.address in look.own_pods
    )
    for spot, to, want, endpoint in islice(calls, _MOST_HAIRPINS):
        client = look.client_at(endpoint.address, "its own endpoint", Source.POD)
        for way in look.walker.ways(client, spot.protocol, to):
            is_hairpin = way.endpoint == (endpoint.address, endpoint.port)
            if is_hairpin and not way.ending and not way.is_masqueraded:
                yield unmasqueraded(
                    look, way, want.service.key, spot, f"{spot} from {client.label}"
                )


def _affinity(look: Look) -> Iterator[Fault]:
    """Let one connection happen, and see whether the next still has a choice."""
    one, another = (NODE._replace(port=NODE.port + each) for each in (1, 2))
    for spot, to, want in _steady_cluster_ips(look):
        if want.service.affinity_seconds:
            first = next(look.walker.ways(one, spot.protocol, to))
            if first.endpoint and not first.ending:
                first.branch.commit()
                if any(
                    w.endpoint != first.endpoint
                    for w in look.walker.ways(another, spot.protocol, to)
                ):
                    yield Fault(NO_AFFINITY, service=want.service.key, spot=spot, example=str(spot))
