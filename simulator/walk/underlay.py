"""The way from one node to the next where either is real: a link, a gateway or a tunnel."""

import zlib
from collections.abc import Callable
from enum import IntEnum
from typing import NoReturn, cast

from msgspec.structs import replace

from proxy.net import Address, Transport, format_address
from simulator.model.outcome import Action, Cause, Header, Verdict
from simulator.network.fabric import VXLAN, Link, Route
from simulator.network.wiring import LOOPBACK
from simulator.walk.host import Host
from simulator.walk.packet import Ended, Packet
from simulator.walk.stack import Stack

_FLOODED = "00:00:00:00:00:00"
_SOURCE_PORTS = range(32768, 61000)


class Portless(IntEnum):
    """It stands in for a Transport, as far as a walk needs one."""

    IPENCAP = 4

    @property
    def label(self) -> str:
        return self.name.lower()


class Crossing:
    """One packet's way on from the node that it has just left by `interface`."""

    def __init__(
        self, packet: Packet, interface: str, goal: str, stack: Callable[[str], Stack]
    ) -> None:
        """`goal` is the node that has its destination."""
        self._packet = packet
        self._interface = interface
        self._goal = goal
        self._stack = stack
        self._sender = packet.host
        self._network = packet.host.network

    def arrive(self) -> str | None:
        """As `Stack.receive`, on the next node."""
        packet, wiring = self._packet, self._sender.wiring
        is_routed = packet.family in wiring.families
        if is_routed and (tunnel := wiring.tunnel(self._interface)):
            return self._send_through(tunnel)
        node = self._next_node() if is_routed else self._goal
        packet.is_entrance_guessed = not is_routed
        # Without the sender's routes, it is taken to come by the way that leads back to it.
        own = self._sender.masquerade_address(self._interface, packet.header.source)
        is_for_node = packet.header.destination in self._network.wiring[node].primary_addresses()
        source = own if own and (is_routed or is_for_node) else packet.header.source
        entrance = self._network.entrance(node, source, is_from_pod=False)
        if not is_routed and (tunnel := self._network.wiring[node].tunnel(entrance)):
            return self._receive_through(tunnel, self._stack(node))
        return self._stack(node).receive(packet, entrance)

    def _next_node(self) -> str:
        route, nodes = self._packet.route, self._network.nodes
        if route is None or self._packet.header.destination in nodes:
            return self._goal
        if route.gateway and nodes.get(route.gateway) not in (None, self._sender.name):
            return nodes[route.gateway]
        if not route.destination.length:
            self._trust_default_route()
        return self._goal

    def _trust_default_route(self) -> None:
        """Only some networks, such as a cloud's, know which node has which pods."""
        packet, network, node = self._packet, self._network, self._sender.name
        has_own_ways = self._sender.wiring.has_overlay or any(
            route.gateway in network.nodes
            for wiring in network.wiring.values()
            for route in wiring.routes.values()
            if route.destination.length
        )
        claim = f"the network beyond {node} {'has no' if has_own_ways else 'has'} routes to pods"
        if packet.guess(claim, "") == has_own_ways:
            reason = (
                f"{node} has no route to {format_address(packet.header.destination)} on "
                f"{self._goal}, so its default route takes it away by {self._interface}"
            )
            packet.end(Verdict.UNREACHABLE, Cause.NO_ROUTE, reason)

    def _send_through(self, tunnel: Link) -> str | None:
        packet, sender = self._packet, self._sender
        end = self._far_end(sender, tunnel, packet.route, packet.header.destination, self._goal)
        source = tunnel.local or sender.source_for(end)
        if source is None or len(source) != len(end):
            self._lose(f"{sender.name} has no address to send {tunnel.name}'s packets from")
        peer = self._stack(self._node_at(end))
        outer = self._carry(tunnel, source, end, self._stack(sender.name), peer)
        return self._unwrap(tunnel, outer, peer)

    def _receive_through(self, tunnel: Link, peer: Stack) -> str | None:
        source = self._packet.header.source
        route = peer.host.wiring.lookup(source)
        start = self._far_end(peer.host, tunnel, route, source, self._sender.name, is_needed=False)
        end = tunnel.local or peer.host.source_for(start)
        outer = self._carry(tunnel, start, end, None, peer) if end else None
        return peer.receive(self._packet, tunnel.name, outer.mark if outer else 0)

    def _far_end(
        self,
        host: Host,
        tunnel: Link,
        route: Route | None,
        inner: Address,
        node: str,
        is_needed: bool = True,
    ) -> Address:
        """Where a host sends the packets that carry those for `inner`, which is on `node`."""
        fabric, next_hop = host.wiring.fabric, (route and route.gateway) or inner
        if tunnel.kind != VXLAN:
            return tunnel.remote or next_hop
        hardware = fabric.neighbours.get((tunnel.name, next_hop), "")
        if end := fabric.tunnel_ends.get((tunnel.name, hardware)):
            return end
        is_flooded = tunnel.remote or (tunnel.name, _FLOODED) in fabric.tunnel_ends
        if is_needed and fabric.is_complete and tunnel.identifier and not is_flooded:
            entry = f"`bridge fdb` entry for {hardware}" if hardware else "neighbour entry"
            self._lose(
                f"{tunnel.name} on {host.name} has no {entry}, "
                f"and so no way to its next hop {format_address(next_hop)}"
            )
        known = self._network.wiring[node].primary_addresses()
        # A node that nothing shows is taken to be next to this one.
        near = (each[:-1] + bytes([each[-1] ^ 1]) for each in host.wiring.primary_addresses())
        return next(iter(known), None) or next(near, next_hop)

    def _node_at(self, end: Address) -> str:
        node = self._network.holder_of(end)
        if node is None and not self._network.wiring[self._goal].addresses:
            return self._goal
        if node is None or node == self._sender.name:
            self._lose(
                f"{self._interface} on {self._sender.name} sends it to {format_address(end)}, "
                "which is no other node's address"
            )
        return node

    def _carry(
        self, tunnel: Link, start: Address, end: Address, sender: Stack | None, peer: Stack
    ) -> Packet:
        """Walk the outer packet through the rules of whichever nodes are real."""
        inner, branch = self._packet, self._packet.branch
        outer, what = _wrapped(inner, tunnel, start, end)
        first_hop, unanswered = len(branch.hops), branch.unanswered
        try:
            if sender and sender.send(outer, inner.mark) == LOOPBACK:
                outer.end(Verdict.DROPPED, Cause.NO_ROUTE, "it is translated back to its sender")
            if peer.host.wiring.is_real:
                entrance = self._network.entrance(peer.host.name, outer.header.source, False)
                if peer.receive(outer, entrance) is not None:
                    outer.end(Verdict.DROPPED, Cause.NO_ROUTE, "it is translated and sent on")
            else:
                outer.mark = 0
        except Ended as ending:
            verdict, cause, reason = ending.args
            # A refusal goes to the tunnel, and the client hears nothing.
            verdict = verdict if verdict is Verdict.UNKNOWN else Verdict.DROPPED
            raise Ended(verdict, cause, f"it travels in {what}, and {reason}") from None
        finally:
            branch.hops[first_hop:] = [
                replace(hop, tunnel=tunnel.name) for hop in branch.hops[first_hop:]
            ]
            branch.unanswered = unanswered
        return outer

    def _unwrap(self, tunnel: Link, outer: Packet, peer: Stack) -> str | None:
        packet, wiring, node = self._packet, peer.host.wiring, peer.host.name
        other = wiring.counterpart_of(tunnel)
        if other is None and wiring.fabric.is_complete:
            wanted = f" with id {tunnel.identifier} and port {tunnel.port}" if tunnel.port else ""
            self._lose(f"{node} has no {tunnel.kind} interface that is up{wanted}")
        next_hop = (packet.route and packet.route.gateway) or packet.header.destination
        believed = self._sender.wiring.fabric.neighbours.get((tunnel.name, next_hop))
        if other and other.hardware and believed not in (None, other.hardware):
            self._lose(
                f"{self._sender.name} addresses it to {believed}, but {other.name} on {node} "
                f"has {other.hardware}"
            )
        packet.is_entrance_guessed = other is None
        return peer.receive(packet, other.name if other else wiring.uplink, outer.mark)

    def _lose(self, reason: str) -> NoReturn:
        self._packet.note(Action.END)
        raise Ended(Verdict.DROPPED, Cause.NO_ROUTE, reason)


def _wrapped(inner: Packet, tunnel: Link, start: Address, end: Address) -> tuple[Packet, str]:
    """The outer packet, and its description."""
    to = format_address(end)
    if tunnel.port:
        port = _SOURCE_PORTS[zlib.crc32(str(inner.header).encode()) % len(_SOURCE_PORTS)]
        protocol, header = Transport.UDP, Header(start, port, end, tunnel.port)
        what = f"VXLAN to UDP port {tunnel.port} of {to}"
    else:
        protocol, header = cast(Transport, Portless.IPENCAP), Header(start, 0, end, 0)
        what = f"IPIP (IP protocol 4) to {to}"
    outer = Packet(inner.branch, protocol, header, inner.is_reply)
    outer.is_entrance_guessed = True
    return outer, what
