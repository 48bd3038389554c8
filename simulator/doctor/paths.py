"""The other traffic that Services rest on: from other nodes, through tunnels, and back to a pod."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from proxy.cluster.node_facts import NodeFacts
from proxy.net import Address, Family, Transport, family_of, format_address, format_host_port
from proxy.plan.model import FrontendKind, Source
from simulator.check.finding import Severity
from simulator.doctor import blame
from simulator.doctor.comparison import NO_AFFINITY, unmasqueraded
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import NODE, Look
from simulator.doctor.walker import Client, Socket
from simulator.doctor.wanted import Spot, Want
from simulator.network.fabric import IPIP, VXLAN, Link, Route

_MOST_HAIRPINS = 20
_MOST_TUNNEL_PEERS = 50
_TUNNELS = (VXLAN, IPIP, "geneve", "wireguard")


def faults_of_paths(look: Look) -> Iterator[Fault]:
    for family in look.families:
        yield from _from_other_nodes(look, family)
        yield from _lost_nodes(look, family)
        yield from _health_checks(look, family)
    for link in look.dump.fabric.links.values():
        if link.kind == VXLAN and link.is_up and link.port:
            yield from _tunnel(look, link, link.port)
    yield from _hairpins(look)
    # It comes last, since it pins clients.
    yield from _affinity(look)


def _obstacles(
    look: Look, client: Client, protocol: Transport, to: Socket, with_replies: bool = True
) -> Iterator[tuple[Cause, Severity]]:
    ways = look.walker.ways(client, protocol, to, with_replies)
    return (blame.obstacle(way) for way in islice(ways, 1) if way.ending)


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
            for cause, severity in _obstacles(look, client, want.port.protocol, to):
                example = f"{format_host_port(*to)} from {client.label}"
                # The node's own clients have met the same lack of a route.
                if cause.code != "no-route":
                    yield Fault(cause, severity, want.service.key, example=example)


def _lost_nodes(look: Look, family: Family) -> Iterator[Fault]:
    """The default route is right only where the network beyond knows every node's pods."""
    wiring, links = look.walker.wiring, look.dump.fabric.links
    by_default: dict[str, list[Address]] = defaultdict(list)
    for address, (node, _) in look.placed.items():
        route = wiring.lookup(address) if family_of(address) is family else None
        if route and route.interface and not route.destination.length:
            by_default[node].append(address)
    routes = [each for each in wiring.routes.values() if _leads_to_others_pods(look, each, family)]
    tunnels = sorted(
        each.interface
        for each in wiring.addresses
        if (link := links.get(each.interface))
        and link.kind in _TUNNELS
        and _is_among_pods(look, each.address, family)
    )
    # Other tables may hold the routes, as those of WireGuard and of clouds' plugins do.
    if not (routes or tunnels) or any(
        each.destination.family is family
        for table in look.dump.fabric.tables.values()
        for each in table
    ):
        return
    sign = (
        f"the tunnel {tunnels[0]} is there for them" if tunnels else "other nodes' pods have routes"
    )
    what = f"some nodes' pods are reached only by the default route, though {sign}"
    cause = Cause("no-route", what, "Restore the routes, which are the network plugin's to make.")
    for node, addresses in by_default.items():
        for address in addresses:
            if look.is_pod(address, node):
                example = f"{format_address(address)} on {node}"
                severity = Severity.ERROR if tunnels else Severity.WARNING
                yield Fault(cause, severity, look.placed[address][1], example=example)


def _is_among_pods(look: Look, address: Address, family: Family) -> bool:
    ranges = (*look.settings.cluster_cidrs, *NodeFacts.of(look.node).pod_cidrs)
    return family_of(address) is family and any(address in each for each in ranges)


def _leads_to_others_pods(look: Look, route: Route, family: Family) -> bool:
    destination = route.destination
    return (
        route.has_gateway
        and destination.length > 0
        and _is_among_pods(look, destination.first, family)
    )


def _health_checks(look: Look, family: Family) -> Iterator[Fault]:
    client, address = look.outsider(family), look.node_port_address(family)
    for service in look.wanted.plans[family].services.values():
        if service.health_check and client and address:
            to = address, service.health_check.node_port
            for cause, severity in _obstacles(look, client, Transport.TCP, to):
                example = f"health check port {to[1]} from outside"
                severity = Severity.WARNING if severity is Severity.ERROR else severity
                yield Fault(cause, severity, service.key, example=example)


def _tunnel(look: Look, link: Link, port: int) -> Iterator[Fault]:
    """Its outer packets, which have no replies: each side sends from a port of its own."""
    ends = look.dump.fabric.tunnel_ends
    carries_pods = any(look.walker.host.route(each) == link.name for each in look.placed)
    holds_pod_address = any(
        each.interface == link.name and _is_among_pods(look, each.address, family_of(each.address))
        for each in look.dump.addresses
    )
    if not (carries_pods or holds_pod_address):
        return
    peers = sorted({end for (name, _), end in ends.items() if name == link.name})
    for peer in peers[:_MOST_TUNNEL_PEERS] or filter(None, [link.remote]):
        label = f"{link.name}'s packets"
        own = link.local or look.walker.host.source_for(peer)
        trips = [(NODE._replace(address=own), (peer, port), f"{label} to")]
        trips += [(look.client_at(peer, label), (own, port), f"{label} from")] if own else []
        for client, to, words in trips:
            for cause, severity in _obstacles(look, client, Transport.UDP, to, with_replies=False):
                example = f"{words} {format_address(peer)}, on UDP port {port}"
                yield Fault(cause, severity, example=example)


def _steady_cluster_ips(look: Look) -> Iterator[tuple[Spot, Socket, Want]]:
    for spot, (want, *later) in look.wanted.versions.items():
        if want and not later and spot.address and want.frontend.kind is FrontendKind.CLUSTER_IP:
            yield spot, (spot.address, spot.port), want


def _hairpins(look: Look) -> Iterator[Fault]:
    """One rule or element serves each, so a few stand for all."""
    own = set(look.own_pods)
    calls = (
        (spot, to, want, endpoint)
        for spot, to, want in _steady_cluster_ips(look)
        for endpoint in want.port.pool(want.frontend.routes.pod.target)
        if endpoint.address in own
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
