"""A connection's request and reply across the network, along every branch."""

from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from proxy.net import Transport, format_address, format_host_port, is_loopback
from simulator.model.cluster import InputError
from simulator.model.outcome import Action, Cause, Header, Hop, Outcome, Verdict
from simulator.network.model import OUTSIDE, Network, Station
from simulator.network.wiring import LOOPBACK
from simulator.walk.branch import Branch
from simulator.walk.packet import Ended, Packet

_MAX_LINKS = 64
_MAX_BRANCHES = 100_000


class Stack(Protocol):
    """A node's IP stack, whatever its system.

    Each method returns the interface that the packet leaves by, or None if it is for one of the
    node's own sockets.
    """

    def send(self, packet: Packet) -> str: ...

    def receive(self, packet: Packet, interface: str) -> str | None: ...

    def loop_back(self, packet: Packet) -> str | None: ...


class Journey(Struct, frozen=True):
    network: Network
    stack: Callable[[str], Stack]
    client: Station
    protocol: Transport
    header: Header
    # The node that the router gives an outside client's packets to, unless they are for another.
    via: str | None = None
    # The name that the destination was made up for, if it was.
    outside_name: str = ""
    # Given a request that a node has received: the connection that its proxy opens in turn, if any.
    relay: Callable[[Packet], Header | None] | None = None

    def branches(self) -> Iterator[tuple[Branch, Outcome]]:
        branch: Branch | None = Branch()
        for _ in range(_MAX_BRANCHES):
            if branch is None:
                return
            yield branch, self._walk(branch)
            branch = branch.following()
        raise InputError(f"the rules' random choices give over {_MAX_BRANCHES:,} ways to follow")

    def _walk(self, branch: Branch) -> Outcome:
        packet = Packet(branch, self.protocol, self.header)
        try:
            server = self._carry(packet, self.client)
            seen = packet.header
            if self.relay and server.node and not server.pod and (onward := self.relay(packet)):
                outcome = replace(self, header=onward, relay=None)._walk(branch)
                return replace(outcome, masqueraded=True if outcome.destination else None)
            self._accept(packet, server)
            is_datagram = self.protocol is Transport.UDP
            packet = Packet(branch, self.protocol, seen.reversed(), True, is_datagram)
            self._expect(packet, self._carry(packet, server), self.client, self.header.reversed())
            # A node that missed the reply takes the rest of the handshake to be invalid.
            if branch.unanswered and not is_datagram:
                packet = Packet(branch, self.protocol, self.header, is_opening=False)
                self._expect(packet, self._carry(packet, self.client), server, seen)
        except Ended as ending:
            return _failure(packet, *ending.args)
        return Outcome(
            verdict=Verdict.DELIVERED,
            probability=branch.probability,
            destination=format_host_port(seen.destination, seen.destination_port),
            source=format_address(seen.source),
            masqueraded=seen.source != self.header.source,
            hops=tuple(branch.hops),
        )

    def _carry(self, packet: Packet, start: Station) -> Station:
        """Take a packet from a socket to where it is received."""
        _note(packet, Action.SEND, start)
        destination = packet.header.destination
        if start is OUTSIDE:
            end = self._cross_router(packet)
        elif not start.pod:
            end = self._follow(packet, self.stack(start.node).send(packet))
        elif is_loopback(destination) or self.network.pods.get(destination) == start:
            end = start
        else:
            end = self._follow(packet, self._enter(packet, start.node, is_from_pod=True))
        _note(packet, Action.RECEIVE, end)
        return end

    def _cross_router(self, packet: Packet) -> Station:
        destination = packet.header.destination
        via = None if packet.is_reply else self.via
        node = self.network.nodes.get(destination) or via or self.network.node_for(destination)
        if node is None:
            return self._outside(packet)
        return self._follow(packet, self._enter(packet, node))

    def _enter(self, packet: Packet, node: str, is_from_pod: bool = False) -> str | None:
        interface = self.network.entrance(node, packet.header.source, is_from_pod)
        return self.stack(node).receive(packet, interface)

    def _follow(self, packet: Packet, interface: str | None) -> Station:
        for _ in range(_MAX_LINKS):
            if interface is None:
                return Station(packet.host.name)
            if interface == LOOPBACK:
                interface = self.stack(packet.host.name).loop_back(packet)
            elif (node := self.network.node_for(packet.header.destination)) == packet.host.name:
                return self._pod(packet)
            elif node:
                interface = self._enter(packet, node)
            else:
                return self._outside(packet)
        packet.note(Action.END)
        raise Ended(Verdict.DROPPED, Cause.NO_ROUTE, "it goes round in circles")

    def _pod(self, packet: Packet) -> Station:
        source, _, destination, _ = packet.header
        pod = self.network.pods.get(destination)
        if pod is None and self.client.pod and destination == self.header.source:
            pod = self.client
        if pod is None:
            reason = f"no pod on {packet.host.name} has the address {format_address(destination)}"
            packet.end(Verdict.UNREACHABLE, Cause.NO_ROUTE, reason)
        if source == destination:
            reason = "the pod is sent a packet from its own address"
            packet.end(Verdict.DROPPED, Cause.MARTIAN, reason)
        return pod

    def _outside(self, packet: Packet) -> Station:
        destination = packet.header.destination
        is_client = self.client is OUTSIDE and destination == self.header.source
        if not is_client and destination not in self.network.outside:
            _note(packet, Action.END, OUTSIDE)
            if self.outside_name:
                reason = f"it leaves the cluster for {self.outside_name}, which isn't simulated"
                raise Ended(Verdict.UNKNOWN, Cause.NO_ROUTE, reason)
            reason = f"nothing outside the cluster has the address {format_address(destination)}"
            raise Ended(Verdict.UNREACHABLE, Cause.NO_ROUTE, reason)
        return OUTSIDE

    def _accept(self, packet: Packet, server: Station) -> None:
        address, port = packet.header[2:]
        if lost := self.network.lost_pods.get(address):
            _note(packet, Action.END, server)
            reason = f"pod {lost.pod} was on {lost.node}, which is no longer among the Nodes"
            raise Ended(Verdict.UNREACHABLE, Cause.NO_ROUTE, reason)
        is_node = server.node and not server.pod
        if is_node and not self.network.listens(server.node, self.protocol, address, port):
            _note(packet, Action.END, server)
            reason = f"nothing on {server.node} listens on {self.protocol.name} port {port}"
            raise Ended(Verdict.REJECTED, Cause.NO_LISTENER, reason)

    def _expect(self, packet: Packet, end: Station, wanted: Station, header: Header) -> None:
        if end != wanted or packet.header != header:
            _note(packet, Action.END, end)
            reason = f"it arrives as {packet.header}, where {header} is awaited"
            raise Ended(Verdict.DROPPED, Cause.STRAY_REPLY, reason)


def _note(packet: Packet, action: Action, station: Station) -> None:
    node = "" if station.pod else station.node
    packet.branch.hops.append(
        Hop(action, packet.header, packet.is_reply, node, "", None, station.pod)
    )


def _failure(packet: Packet, verdict: Verdict, cause: Cause, reason: str) -> Outcome:
    if packet.is_reply and verdict is not Verdict.UNKNOWN:
        # Whatever becomes of a reply, the client only waits in vain.
        verdict, reason = Verdict.DROPPED, f"the reply is lost: {reason}"
    elif not packet.is_reply and not packet.is_opening:
        reason = f"the reply took another way back, so the next packet is invalid: {reason}"
    if verdict is Verdict.REJECTED and _is_from_a_namesake(packet):
        verdict, cause = Verdict.DROPPED, Cause.MARTIAN
        reason += f", but the refusal stays on {packet.host.name}, which has the sender's address"
    branch = packet.branch
    return Outcome(
        verdict=verdict,
        probability=branch.probability,
        cause=cause,
        reason=reason,
        hops=tuple(branch.hops),
    )


def _is_from_a_namesake(packet: Packet) -> bool:
    """IPv6, unlike IPv4, lets in a packet that comes from one of the node's own addresses."""
    return packet.in_interface not in ("", LOOPBACK) and packet.host.is_local(packet.header.source)
