"""The way to other nodes' pods: their routes, and the tunnels that those lead into."""

from collections.abc import Iterator
from typing import cast

from proxy.cluster.node_facts import NodeFacts
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Address, Family, Transport, family_of, format_address
from simulator.check.finding import Severity
from simulator.doctor import blame
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import NODE, Look
from simulator.network.fabric import IPIP, VXLAN, Link, Route
from simulator.walk.underlay import Portless

_MOST_PEERS = 50
_OVERLAYS = (VXLAN, IPIP, "geneve", "wireguard")
_RESTORE = "Restart the network plugin's pod on this node, which should make them again."


def faults_of_overlay(look: Look) -> Iterator[Fault]:
    yield from _taken_addresses(look)
    for family in look.families:
        yield from _lost_nodes(look, family)
    for link in look.dump.fabric.links.values():
        if link.kind in (VXLAN, IPIP) and _carries_pods(look, link):
            yield from _blocked_tunnel(look, link)
            yield from _unknown_next_hops(look, link)


def unseen_ways(look: Look) -> Iterator[str]:
    """Where the way to other nodes' pods was taken on trust."""
    if any(any(_left_to_the_default_route(look, family)) for family in look.families):
        yield "The default route leads to other nodes' pods only if the network beyond knows them."
    for name in sorted(set(map(look.walker.host.route, look.placed))):
        if hidden := look.walker.wiring.hidden_workings(name):
            yield f"What {hidden} sends between nodes was not walked, and a firewall may stop it."


def _routes_by(look: Look, link: Link) -> list[Route]:
    return [each for each in look.walker.wiring.routes.values() if each.interface == link.name]


def _is_among_pods(look: Look, address: Address) -> bool:
    ranges = (*look.settings.cluster_cidrs, *NodeFacts.of(look.node).pod_cidrs)
    return any(address in each for each in ranges)


def _carries_pods(look: Look, link: Link) -> bool:
    is_routed = any(_is_among_pods(look, r.destination.first) for r in _routes_by(look, link))
    return is_routed or link.name in map(look.walker.host.route, look.placed)


def _leads_to_others_pods(look: Look, route: Route) -> bool:
    first = route.destination.first
    is_own = look.walker.wiring.pod_interface(first)
    return route.has_gateway and _is_among_pods(look, first) and not is_own


def _taken_addresses(look: Look) -> Iterator[Fault]:
    """IPVS mode gives the node every Service's addresses, even one that is a neighbour's."""
    wiring = look.walker.wiring
    bound = {each.address for each in look.dump.addresses if each.interface == IPVS_DEVICE}
    gateways = (each.gateway for each in wiring.routes.values())
    neighbours = {*gateways, *look.dump.fabric.tunnel_ends.values(), *look.placed}
    taken = (bound & neighbours) - {each.address for each in wiring.addresses}
    what = f"{IPVS_DEVICE} holds another machine's address, which cuts this node off from it"
    cause = Cause("no-route", what, "Give the Service another address, or leave IPVS mode.")
    for spot, (*_, want) in look.wanted.versions.items() if taken else ():
        if want and spot.address in taken:
            yield Fault(cause, service=want.service.key, example=str(spot))


def _lost_nodes(look: Look, family: Family) -> Iterator[Fault]:
    """The default route is right only where the network beyond knows every node's pods."""
    wiring, fabric = look.walker.wiring, look.dump.fabric
    held = (each for each in wiring.addresses if family_of(each.address) is family)
    links = (
        fabric.links.get(each.interface) for each in held if _is_among_pods(look, each.address)
    )
    routes = (each for each in wiring.routes.values() if each.destination.family is family)
    if tunnel := next((link for link in links if link and link.kind in _OVERLAYS), None):
        severity, sign = Severity.ERROR, f"the tunnel {tunnel.name} is there for them"
        sign += "" if tunnel.is_up else ", and is down"
    elif any(_leads_to_others_pods(look, each) for each in routes):
        severity, sign = Severity.WARNING, "other nodes' pods have routes of their own"
    else:
        return
    what = f"some nodes' pods are reached only by the default route, though {sign}"
    for address in _left_to_the_default_route(look, family):
        node, service = look.placed[address]
        # Other tables may hold the routes, as those of WireGuard and of clouds' plugins do.
        if not any(wiring.lookup(address, table) for table in fabric.tables):
            example = f"{format_address(address)} on {node}"
            yield Fault(Cause("no-route", what, _RESTORE), severity, service, example=example)


def _left_to_the_default_route(look: Look, family: Family) -> Iterator[Address]:
    wiring = look.walker.wiring
    for address, (node, _) in look.placed.items():
        # Only the uplink is worth a second look-up.
        if family_of(address) is family and look.walker.host.route(address) == wiring.uplink:
            route = wiring.lookup(address)
            if route and not route.destination.length and look.is_pod(address, node):
                yield address


def _blocked_tunnel(look: Look, link: Link) -> Iterator[Fault]:
    """Its outer packets have no replies: each side sends from a port of its own."""
    if port := link.port or 0:
        protocol, carrier = Transport.UDP, f"UDP port {port}"
        ends = look.dump.fabric.tunnel_ends.items()
        peers = {end for (name, _), end in ends if name == link.name}
    else:
        protocol, carrier = cast(Transport, Portless.IPENCAP), "IP protocol 4"
        peers = {each.gateway for each in _routes_by(look, link) if each.gateway}
    for peer in sorted(peers or filter(None, [link.remote]))[:_MOST_PEERS]:
        own = link.local or look.walker.host.source_for(peer)
        if not own or look.walker.host.is_local(peer):
            continue
        here, there = NODE._replace(address=own), look.client_at(peer, "another node")
        for direction, client, to in (("to", here, peer), ("from", there, own)):
            example = f"{link.name}'s packets {direction} {format_address(peer)} ({carrier})"
            found = blame.obstacles(look.walker, client, protocol, (to, port), with_reply=False)
            yield from (Fault(cause, severity, example=example) for cause, severity in found)


def _unknown_next_hops(look: Look, link: Link) -> Iterator[Fault]:
    """Unless it floods, VXLAN needs a neighbour and an `fdb` entry for each."""
    fabric = look.dump.fabric
    floods = link.remote or (link.name, "00:00:00:00:00:00") in fabric.tunnel_ends
    if link.kind != VXLAN or not link.identifier or floods:
        return
    cause = Cause("no-route", f"{link.name} lacks neighbour or `bridge fdb` entries", _RESTORE)
    for address, (node, service) in look.placed.items():
        if look.walker.host.route(address) == link.name:
            route = look.walker.wiring.lookup(address)
            hardware = fabric.neighbours.get((link.name, (route and route.gateway) or address), "")
            if (link.name, hardware) not in fabric.tunnel_ends:
                yield Fault(cause, service=service, example=f"{format_address(address)} on {node}")
