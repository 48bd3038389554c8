"""A connection's request and reply across the network, along every branch."""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from proxy.net import Address, Transport, format_address, format_host_port, is_loopback
from simulator.inputs.wording import some_of
from simulator.model.outcome import Action, Cause, Header, Hop, Outcome, Verdict, assumption
from simulator.network.model import OUTSIDE, Network, Station
from simulator.network.sysctls import BRIDGE_NETFILTER
from simulator.network.wiring import LOOPBACK
from simulator.walk.branch import Branch
from simulator.walk.doubts import Walked, every_way, explore
from simulator.walk.listening import is_awaited
from simulator.walk.packet import Ended, Packet
from simulator.walk.stack import Stack
from simulator.walk.underlay import Crossing

_MAX_LINKS = 64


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
    # The client's user and group, as far as they are known.
    owner: tuple[int | None, int | None] = (None, None)
    # Whether it is more data on a TCP connection that is open.
    is_established: bool = False

    def branches(self) -> list[Walked]:
        return explore(self._walk_in_doubt)

    def every_way(self) -> list[Outcome]:
        return [outcome for _, outcome in every_way(self._walk)]

    def _walk_in_doubt(self, branch: Branch) -> Outcome:
        outcome = self._walk(branch)
        caveats = [*branch.caveats, *self._gaps_in_dumps(outcome)]
        return replace(outcome, caveats=(*outcome.caveats, *caveats)) if caveats else outcome

    def _gaps_in_dumps(self, outcome: Outcome) -> list[str]:
        if not self.network.has_real_nodes:
            return []
        guesses = self.network.guesses
        caveats = [guesses[each] for each in _addresses(outcome) if each in guesses]
        if outcome.verdict is Verdict.DELIVERED:
            nodes = dict.fromkeys(hop.node for hop in outcome.hops if hop.node)
            if unseen := [node for node in nodes if not self.network.wiring[node].is_real]:
                claim = f"the firewall and routes of {some_of(unseen)} let it through"
                caveats.append(assumption(claim, "another --dump"))
        return caveats

    def _walk(self, branch: Branch) -> Outcome:
        packet = Packet(branch, self.protocol, self.header, is_opening=not self.is_established)
        packet.owner, packet.is_midstream = self.owner, self.is_established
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
                packet.owner = self.owner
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
        packet.is_entrance_guessed = True
        return self.stack(node).receive(packet, interface)

    def _follow(self, packet: Packet, interface: str | None) -> Station:
        for _ in range(_MAX_LINKS):
            if interface is None:
                return Station(packet.host.name)
            if interface == LOOPBACK:
                interface = self.stack(packet.host.name).loop_back(packet)
            elif (node := self.network.node_for(packet.header.destination)) == packet.host.name:
                return self._pod(packet)
            elif node is None:
                return self._outside(packet)
            elif self.network.has_real_nodes:
                interface = Crossing(packet, interface, node, self.stack).arrive()
            else:
                interface = self._enter(packet, node)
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
        if not packet.is_reply and (absence := packet.host.wiring.absence_of(destination)):
            packet.assume(f"pod {pod.pod} exists, though {absence}", "")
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
        if is_node and not is_awaited(packet):
            reason = f"nothing on {server.node} listens on {self.protocol.name} port {port}"
            if self.network.has_real_nodes and self.protocol is Transport.TCP:
                self._send_reset(packet, server, reason)
            _note(packet, Action.END, server)
            raise Ended(Verdict.REJECTED, Cause.NO_LISTENER, reason)

    def _send_reset(self, request: Packet, server: Station, why: str) -> None:
        """A real network may lose it, and leave the client waiting."""
        hops, reset = request.branch.hops, request.header.reversed()
        count = len(hops)
        try:
            self._carry(Packet(request.branch, self.protocol, reset, True, False), server)
        except Ended as ending:
            verdict, cause, reason = ending.args
            verdict = verdict if verdict is Verdict.UNKNOWN else Verdict.DROPPED
            raise Ended(verdict, cause, f"{why}, and the reset is lost: {reason}") from None
        del hops[count:]

    def _expect(self, packet: Packet, end: Station, wanted: Station, header: Header) -> None:
        if end != wanted or packet.header != header:
            _note(packet, Action.END, end)
            reason = f"it arrives as {packet.header}, where {header} is awaited"
            for hop in (each for each in packet.branch.hops if each.action is Action.BRIDGE):
                reason = (
                    f"{BRIDGE_NETFILTER[packet.family]} is 0 on {hop.node}, so it crosses "
                    f"{hop.place} without being translated back"
                )
                raise Ended(Verdict.DROPPED, Cause.SETTING, reason)
            if packet.header.source in self.network.unplaced:
                reason = (
                    f"the dump doesn't show which node has {format_address(packet.header.source)}, "
                    "and from any other the reply would bypass this one (`ip route` would tell)"
                )
                raise Ended(Verdict.UNKNOWN, Cause.STRAY_REPLY, reason)
            raise Ended(Verdict.DROPPED, Cause.STRAY_REPLY, reason)


def _addresses(outcome: Outcome) -> Iterable[Address]:
    return dict.fromkeys(each for hop in outcome.hops for each in hop.header[::2])


def _note(packet: Packet, action: Action, station: Station) -> None:
    node = "" if station.pod else station.node
    packet.branch.hops.append(
        Hop(action, packet.header, packet.is_reply, node, "", None, station.pod)
    )


def _failure(packet: Packet, verdict: Verdict, cause: Cause, reason: str) -> Outcome:
    if packet.is_reply and verdict is not Verdict.UNKNOWN:
        # Whatever becomes of a reply, the client only waits in vain.
        verdict, reason = Verdict.DROPPED, f"the reply is lost: {reason}"
    elif not (packet.is_reply or packet.is_opening or packet.is_midstream):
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
