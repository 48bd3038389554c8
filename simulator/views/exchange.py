"""What becomes of one scapy packet: how it reaches the endpoint, and what answer comes back."""

from typing import NamedTuple

from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import ICMPv6DestUnreach, IPv6
from scapy.layers.sctp import SCTP, SCTPChunkAbort, SCTPChunkInit
from scapy.packet import Packet

from proxy.net import Address, Transport, format_address
from simulator.model.addresses import address_or_none
from simulator.model.cluster import InputError
from simulator.model.outcome import Action, Cause, Header, Outcome, Verdict
from simulator.running.simulation import Simulation
from simulator.views.packets import LAYERS, ScapyPacket, build, network_layer, opening


class Exchange(NamedTuple):
    outcome: Outcome
    # Each is None if nothing arrives there.
    at_endpoint: ScapyPacket | None
    at_client: ScapyPacket | None


def connection_of(packet: ScapyPacket) -> tuple[Transport, Header]:
    network = network_layer(packet) if isinstance(packet, Packet) else None
    if network is None:
        raise InputError("the packet must be scapy's, with an IP or IPv6 layer")
    # For a field that was left out, scapy would consult this machine's own routes.
    ends = (network.fields.get(field) for field in ("src", "dst"))
    if not all(isinstance(end, str) and address_or_none(end) for end in ends):
        raise InputError("the packet needs one IP address as its `src`, and one as its `dst`")
    connection = opening(network)
    if connection is None:
        raise InputError("the packet must be a TCP SYN, an SCTP INIT or a UDP datagram")
    ports = connection[1].source_port, connection[1].destination_port
    if not all(isinstance(port, int) and 0 < port < 65536 for port in ports):
        raise InputError("the packet's `sport` and `dport` must each be one port, from 1 to 65535")
    return connection


def exchange(simulation: Simulation, packet: ScapyPacket, outcome: Outcome) -> Exchange:
    protocol, header = connection_of(packet)
    sent = _readdressed(network_layer(packet), protocol, header)
    received = [hop for hop in outcome.hops if hop.action is Action.RECEIVE]
    request = next((hop.header for hop in received if not hop.is_reply), None)
    reply = next((hop.header for hop in received if hop.is_reply), None)
    answer = None
    if outcome.verdict is Verdict.REJECTED:
        answer = _refusal(simulation, sent, outcome)
    elif reply and reply.destination == header.source:
        answer = _answering(sent, build(protocol, reply, is_reply=True))
    return Exchange(
        outcome, request and _readdressed(sent, protocol, request), answer and _finished(answer)
    )


def _readdressed(network: ScapyPacket, protocol: Transport, header: Header) -> ScapyPacket:
    """A copy that keeps the flags, options and payload, as NAT does."""
    packet = network.copy()
    transport = packet[LAYERS[protocol]]
    packet.src, packet.dst = format_address(header.source), format_address(header.destination)
    transport.sport, transport.dport = header.source_port, header.destination_port
    transport.chksum = None
    if isinstance(packet, IP):
        packet.chksum = None
    return _finished(packet)


def _finished(packet: ScapyPacket) -> ScapyPacket:
    """With its lengths and checksums filled in, as a capture would have it."""
    return type(packet)(bytes(packet))


def _answering(request: ScapyPacket, answer: ScapyPacket) -> ScapyPacket:
    if isinstance(answer.payload, LAYERS[Transport.TCP]):
        answer.payload.ack = (request.seq + 1) % 2**32
    elif SCTPChunkInit in request:
        answer[SCTP].tag = request[SCTPChunkInit].init_tag
    return answer


def _refusal(simulation: Simulation, sent: ScapyPacket, outcome: Outcome) -> ScapyPacket:
    """A closed port answers in its own protocol if that can say no. A rule sends an ICMP error."""
    protocol, header = connection_of(sent)
    if outcome.cause is not Cause.NO_LISTENER:
        host = simulation.host(outcome.hops[-1].node)
        is_own = host.is_local(header.destination)
        refuser = None if is_own else host.source_for(header.source)
        return _port_unreachable(sent, refuser or header.destination)
    if protocol is Transport.UDP:
        return _port_unreachable(sent, header.destination)
    answer = build(protocol, header.reversed(), is_reply=True)
    if protocol is Transport.TCP:
        answer.payload.flags, answer.payload.window = "RA", 0
    else:
        answer[SCTP].payload = SCTPChunkAbort()
    return _answering(sent, answer)


def _port_unreachable(sent: ScapyPacket, source: Address) -> ScapyPacket:
    ends = {"src": format_address(source), "dst": sent.src}
    if isinstance(sent, IP):
        return IP(**ends) / ICMP(type="dest-unreach", code="port-unreachable") / sent
    return IPv6(**ends) / ICMPv6DestUnreach(code="Port unreachable") / sent
